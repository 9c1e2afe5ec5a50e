"""What `detect` takes, and what can be done with its result."""

import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from support import without_torch

import darknet
from darknet.media.drawing import draw_boxes, draw_sheet

Image = pytest.importorskip("PIL.Image")
pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def detector(project):
    return darknet.Detector("m.cfg", "m.weights", "obj.names", "cpu")


def two_boxes():
    xywh = np.array([[0.5, 0.5, 0.5, 0.25], [0, 1, 0.25, 0.5]], "f")
    return darknet.Detections(
        xywh,
        np.array([1, 0]),
        confidence=np.array([0.75, 0.5], "f"),
        box_id=np.arange(2),
        size=(96, 64),
        names=["a", "b"],
    )


def forms_of(path):
    bgr = cv2.imread(path)
    rgb = torch.from_numpy(bgr[:, :, ::-1].copy()).permute(2, 0, 1)
    turned, tag = io.BytesIO(), Image.Exif()
    tag[274] = 6
    Image.open(path).rotate(90, expand=True).save(turned, "png", exif=tag)
    images = Image.open(path), Image.open(path).convert("RGBA"), Image.open(turned)
    return [Path(path), bgr, Path(path).read_bytes(), *images, rgb, rgb / 255, (rgb / 255)[None].requires_grad_()]


def test_every_form_of_a_picture_gives_the_same(detector, build):
    classifier = darknet.Classifier(build("[net] width=8 height=8 channels=3 [connected] output=3 [softmax]"))
    expected = detector.detect("d/b.png")
    assert len(expected) > 0
    assert expected != detector.detect("d/a.png")
    for form in forms_of("d/b.png"):
        assert detector.detect(form) == expected
        assert np.array_equal(classifier.predict(form), classifier.predict("d/b.png"))


@pytest.mark.parametrize(
    ("picture", "options", "message"),
    [
        ("d/a.png", {"thresh": 25}, "thresh is a fraction from 0 to 1"),
        ("d/a.png", {"nms": float("nan")}, "nms is a fraction"),
        ("d/a.png", {"thresh": "0.5"}, "thresh is a fraction"),
        ("d/a.png", {"classes": ["gren"]}, "no class gren; did you mean green"),
        ("d/a.png", {"classes": [2]}, "no class 2"),
        ("d/a.png", {"classes": ["0" * 20 + "2"]}, "no class 00"),
        ("d/a.png", {"classes": ["0" * 5000]}, "no class 00"),
        (b"no picture", {}, "cannot decode"),
        (torch.full((3, 8, 8), 200.0), {}, "from 0 to 1, not from 200"),
        (torch.zeros(8, 8, 3), {}, r"is \(3, height, width\)"),
        (7, {}, "not int"),
    ],
)
def test_mistakes_are_named(detector, picture, options, message):
    with pytest.raises(darknet.DarknetError, match=message):
        detector.detect(picture, **options)


@pytest.mark.parametrize("options", [{"size": 0}, {"size": (1, 2, 3)}, {"size": 6.5}, {"tile": 3}, {"tile": -1}])
def test_sizes_out_of_range(options):
    with pytest.raises(darknet.DarknetError, match="is a side in pixels"):
        darknet.Detector("m.cfg", "m.weights", **options)


@pytest.mark.parametrize("classes", ["red", ["RED"], [1], np.array([1]), 1])
def test_classes_keeps_only_those(detector, classes):
    everything = detector.detect("d/a.png", 0.01)
    assert set(everything.class_name) == {"green", "red"}
    assert detector.detect("d/a.png", 0.01, classes=classes) == everything[everything.class_name == "red"]


def test_size_is_as_if_the_cfg_said_so(detector):
    Path("wide.cfg").write_text(Path("m.cfg").read_text().replace("width=32", "width=64"))
    expected = darknet.Detector("wide.cfg", "m.weights", device="cpu").detect("d/a.png")
    darknet.export_engine(detector.model.network(), "m.dkengine")
    for source in (detector.model.network(), "m.dkengine"):
        assert darknet.Detector(source, size=(64, 32)).detect("d/a.png") == expected != detector.detect("d/a.png")


@pytest.mark.parametrize("kernels", ["", "torch"])
def test_detect_many_keeps_the_order_up_to_a_bad_picture(monkeypatch, kernels):
    monkeypatch.setenv("DARKNET_KERNELS", kernels)
    detector = darknet.Detector("m.cfg", "m.weights", device="cpu")
    paths = [f"d/{name}.png" for name in "abcdcbadbca"]
    results = detector.detect_many(iter([*paths, "absent.png", *paths]))
    for path in paths:
        assert next(results).confidence == pytest.approx(detector.detect(path).confidence, abs=1e-5)
    with pytest.raises(darknet.DarknetError, match="absent"):
        next(results)
    assert len(list(detector.detect_many("d"))) == 4
    with pytest.raises(darknet.DarknetError, match="several pictures"):
        detector.detect_many(cv2.imread("d/a.png"))


def test_rows_crops_and_words():
    found, pixels = two_boxes(), cv2.imread("d/a.png")
    row = {"class_id": 1, "class_name": "b", "confidence": 0.75, "left": 24, "top": 24, "right": 72, "bottom": 40}
    assert json.loads(json.dumps(found.to_dicts()))[0] == row
    assert [crop.tolist() for crop in found.crops(pixels)] == [pixels[24:40, 24:72].tolist(), pixels[48:, :12].tolist()]
    assert repr(found) == "<Detections in 96x64 pixels: 1 b, 1 a>"
    nothing = found[:0]
    assert (nothing.to_dicts(), nothing.crops(pixels), len(nothing[nothing.class_name == "a"])) == ([], [], 0)
    assert np.array_equal(nothing.plot(pixels), pixels)
    changed = (found[:1].plot(pixels, labels=False, line_width=1) != pixels).any(2)
    assert (changed.sum(), changed[24, 24:73].all()) == (2 * (48 + 16), True)


def test_supervision_gets_pixels_and_names(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", SimpleNamespace(Detections=SimpleNamespace))
    given = two_boxes().to_supervision()
    assert (given.xyxy[0].tolist(), given.data["class_name"].tolist()) == ([24, 24, 72, 40], ["b", "a"])
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(darknet.DarknetError, match="pip install supervision"):
        two_boxes().to_supervision()


def test_it_all_works_without_torch(detector):
    darknet.export_engine(detector.model.network(), "m.dkengine", names="obj.names")
    script = """import darknet, PIL.Image
picture = PIL.Image.open("d/a.png")
(found,) = darknet.Detector("m.dkengine", size=64, tile=48).detect_many([picture], classes="red")
print(found.to_dicts(), found.plot(picture).shape, len(found.crops(picture)))"""
    found = darknet.Detector(detector.model.network(), names="obj.names", size=64, tile=48).detect(
        "d/a.png", classes="red"
    )
    assert without_torch(script).strip() == f"{found.to_dicts()} (64, 96, 3) {len(found)}"


def test_labels_never_cover_small_objects():
    corners = [(x, y) for x in range(100, 400, 24) for y in range(100, 300, 24)]
    boxes = [(np.array([x, y, x + 20, y + 20]), 0, "vehicle 90%") for x, y in corners]
    blank = np.zeros((2000, 3000, 3), np.uint8)
    drawn = draw_boxes(blank, boxes)
    assert not any(drawn[y + 2 : y + 19, x + 2 : x + 19].any() for x, y in corners)
    assert drawn[:99].any()  # but those that have room are there


@pytest.mark.parametrize("count", [1, 3, 5, 16])
def test_a_sheet_has_no_empty_space(count):
    pictures = [np.zeros((90, 160 if index % 2 else 70, 3), np.uint8) for index in range(count)]
    assert (draw_sheet(pictures) == 255).mean() < 0.03
