"""Other people's cfgs, weights and data sets."""

import json
import re
from dataclasses import asdict

import pytest
import torch
from support import ROOT, SHARED, model, needs_shared

import darknet
from darknet.toolbox.summary import summarise
from tools.stock_cfgs import STOCK

pytestmark = pytest.mark.usefixtures("quiet")
EXPECTED = json.loads((SHARED / "cfgs/expected.json").read_text())["cfgs"] if SHARED.is_dir() else {}
OFFICIAL = {
    **{name: f"cfgs/pjreddie/{name}.cfg" for name in STOCK if name.startswith(("yolov2", "yolov3", "darknet"))},
    **{name: f"cfgs/alexeyab/{name}.cfg" for name in STOCK if name.startswith(("yolov4", "yolov7"))},
    "cifar": "cfgs/pjreddie/cifar.cfg",
    "rnn": "cfgs/pjreddie/rnn.cfg",
    "yolo-fastest-1.1": "models/yolo-fastest-1.1/yolo-fastest-1.1.cfg",
}


def outline(path, dialect=None):
    """The network without memory for its weights."""
    with torch.device("meta"):
        return darknet.parse_network_cfg(path, dialect)


@needs_shared
@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.sweep(every=5)
def test_cfgs_give_the_shapes_of_the_c_parsers(name):
    path, entry = SHARED / "cfgs" / name, EXPECTED[name]
    readings = [(entry["parser"], entry), ("pjreddie", entry.get("pjreddie", {}))]
    dialect, reading = next((pair for pair in readings if pair[1].get("loads")), (None, None))
    if reading is None and not entry.get("must_load"):
        with pytest.raises(darknet.DarknetError, match=rf"{re.escape(path.name)}:\d+: "):
            outline(path)
        return
    assert outline(path).layers
    if reading:
        net = outline(path, dialect)
        assert net.weights_size() == reading["weights_bytes"]
        for layer, (kind, *_, outputs) in zip(net.layers, reading["layers"], strict=True):
            assert kind in ("cost", "contrastive") or layer.outputs == outputs


@pytest.mark.parametrize("name", STOCK)
def test_stock_cfgs_are_the_generated_ones_and_load_without_a_warning(name, recwarn):
    assert (ROOT / "cfg" / f"{name}.cfg").read_text() == STOCK[name]()
    assert outline(name).layers
    assert not recwarn.list


def essence(layer):
    options = asdict(layer.opt)
    for key in ("layers", "from_", "pad", "padding"):  # compared in their resolved form
        options.pop(key, None)
    return layer.kind, layer.sources, layer.out_shape, getattr(layer, "padding", None), options


@needs_shared
@pytest.mark.parametrize("name", OFFICIAL)
def test_stock_cfgs_equal_the_official_ones_layer_for_layer(name):
    own = outline(name)
    official = outline(SHARED / OFFICIAL[name], "pjreddie" if name == "rnn" else None)
    assert (own.dialect, own.input_shape) == (official.dialect, official.input_shape)
    assert own.options.letter_box == official.options.letter_box
    assert [essence(layer) for layer in own.layers] == [essence(layer) for layer in official.layers]


@pytest.mark.parametrize(("name", "bflops"), [("yolov4-tiny", 6.910), ("yolo-fastest-1.1", 0.252)])
def test_operations_are_counted_as_the_c_prints_them(name, bflops):
    assert round(sum(row.flops for row in summarise(outline(name))) / 1e9, 3) == bflops


@needs_shared
def test_map_of_yolo_fastest_is_the_c_programs(cli):
    out = cli("detector map", SHARED / "datasets/coco-val/coco.data", *model("yolo-fastest-1.1")).out
    assert float(re.search(r"\(mAP@0.50\) = (\S+),", out)[1]) == pytest.approx(0.2885, abs=0.001)


@needs_shared
@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("yolo-fastest-1.1_body", "person.jpg", "body"),
        ("mobilenetv2-yolov3-nano-voc", "eagle.jpg", "bird"),
        ("yolo-lite-voc", "eagle.jpg", "bird"),
        ("yoloface-500k-v2", "person.jpg", "Face"),
    ],
)
def test_published_detectors_find_the_obvious(name, picture, expected):
    detector = darknet.Detector(*model(name))
    assert detector.names[detector.detect(SHARED / "images" / picture).class_id[0]] == expected


@needs_shared
def test_the_published_classifier_knows_an_eagle(cli):
    out = cli("classify -dialect pjreddie", *model("tiny-darknet"), SHARED / "images/eagle.jpg").out
    assert out.splitlines()[1].startswith("bald eagle: ")
