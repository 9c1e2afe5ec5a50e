"""The ONNX export's flags in pairs, over each kind of head and of NMS; and metadata that does not fit its model."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from support import SHARED, model, needs_shared, randomise

import darknet

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.usefixtures("quiet")
BODY = """[net] width=32 height=32 channels=3 [conv] filters=8 size=3 stride=4 pad=1 activation=leaky
[conv] filters=16 size=3 pad=1 activation=leaky"""
ANCHORS = "classes=2 num=1 anchors=9,7"
HEADS = {
    "two yolo": f"[conv] filters=7 activation=linear [yolo] {ANCHORS} [route] layers=1 [conv] filters=7 stride=2 "
    f"activation=linear [yolo] {ANCHORS}",
    "greedy": f"[conv] filters=7 activation=linear [yolo] {ANCHORS} nms_kind=greedynms scale_x_y=1.05",
    "diou": f"[conv] filters=7 [yolo] {ANCHORS} nms_kind=diounms new_coords=1 best_class=1 clip_boxes=1",
    "gaussian": f"[conv] filters=11 activation=linear [Gaussian_yolo] {ANCHORS}",
    "region": "[conv] filters=7 activation=linear [region] classes=2 num=1 anchors=2,2 softmax=1",
    "grid": "[connected] output=28 activation=logistic [detection] classes=2 side=2 num=1 coords=4",
}
FLAGS = ["dynamic", "raw", "nms", "preprocess", "half", "int8", "letter_box"]
EXCLUSIVE = [{"raw", "nms"}, {"half", "int8"}]
# These four sets hold every pair that may go together, and the manual's own three flags.
SETS = [{*FLAGS} - {one, other} for one in EXCLUSIVE[0] for other in EXCLUSIVE[1]]
PAIRS = [{*pair} for pair in combinations(FLAGS, 2) if {*pair} not in EXCLUSIVE]
PICTURE = np.random.default_rng(0).integers(256, size=(50, 41, 3), dtype=np.uint8)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.sweep(every=3)
def test_the_flags_in_pairs_and_all_together(build, head):
    net = randomise(build(f"{BODY} {HEADS[head]}"))
    for flags in (*PAIRS, *SETS):
        options = {flag: [PICTURE] if flag == "int8" else True for flag in flags}
        darknet.export_onnx(net, "m.onnx", thresh=0.05, **options)
        expected = darknet.Detector(net, letter_box=options.get("letter_box")).detect(PICTURE, 0.05)
        found = darknet.Detector("m.onnx").detect(PICTURE, 0.05)
        assert found.confidence[0] == pytest.approx(expected.confidence[0], abs=0.02), flags
        assert len(found) == pytest.approx(len(expected), rel=0.2), flags


@needs_shared
def test_the_manuals_line_on_a_real_model(cli):
    cli(
        "export -out m.onnx -preprocess -nms -int8 -size 256",
        *model("yolov4-tiny"),
        picture := SHARED / "images/dog.jpg",
    )
    assert "dog: " in cli("detect m.onnx -dont_save", picture).out


def test_metadata_that_does_not_fit_is_refused(build):
    darknet.export_onnx(randomise(build(f"{BODY} {HEADS['greedy']}")), "m.onnx")
    exported = onnx.load("m.onnx")
    entries = {entry.key: entry.value for entry in exported.metadata_props if entry.key != "checksum"}
    changes = [("darknet_torch", {"raw": True}), ("darknet_torch", {"selection": {"thresh": 0, "nms": 0, "most": 1}})]
    changes += [
        ("stages", change) for change in ({"classes": 9}, {"classes": -1}, {"states": {"s": [1]}}, {"states": 3})
    ]
    texts = [{key: json.dumps(json.loads(entries[key]) | change)} for key, change in changes]
    for change in (*texts, {"names": "[" * 100_000}, {"stages": "[" * 100_000}):
        onnx.helper.set_model_props(exported, entries | change)
        Path("bad.onnx").write_bytes(exported.SerializeToString())
        with pytest.raises(darknet.DarknetError, match="lacks our metadata, or it is damaged"):
            darknet.Detector("bad.onnx")
