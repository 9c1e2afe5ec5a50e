"""What people trip over in other programs. Each fault has a number, and `pytest -m fault` runs all of their tests."""

import json
import re
import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import ROOT, SHARED, model, needs_shared

import darknet

FILES = "obj.data m.cfg m.weights"
TRAIN = "detector train obj.data m.cfg -seed 1 -workers 0 -device cpu"


def test_every_fault_has_a_test():
    sources = (path.read_text("utf-8") for path in (ROOT / "tests").rglob("*.py"))
    marks = (re.findall(r"mark\.fault\(([\d, ]+)\)", source) for source in sources)
    assert {int(number) for own in marks for mark in own for number in mark.split(",")} == set(range(1, 28))


@pytest.mark.fault(7)
@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_byte_order_mark_in_every_text_file(cli, encoding):
    clean = cli(f"detector map {FILES}").out
    for path in [*Path().glob("**/*.txt"), *map(Path, ["obj.data", "obj.names", "m.cfg"])]:
        path.write_text(path.read_text(), encoding)
    assert cli(f"detector map {FILES}").out == clean


@pytest.mark.fault(8)
@pytest.mark.usefixtures("project")
def test_labels_in_a_sibling_folder(cli):
    commands = [f"detector map {FILES}", "detector calc_anchors obj.data -num_of_clusters 1 -width 32 -height 32"]
    clean = [cli(command).out for command in commands]
    shutil.copytree("d", "images", ignore=shutil.ignore_patterns("*.txt"))
    Path("list.txt").write_text(Path("list.txt").read_text().replace("d/", "images/"))
    for command in commands:
        assert re.search(r"would be images.a.txt or .*labels.a.txt", cli(command, fails=True).err)
    shutil.copytree("d", "labels", ignore=shutil.ignore_patterns("*.png"))
    assert [cli(command).out for command in commands] == clean


@pytest.mark.fault(9)
@pytest.mark.usefixtures("project")
def test_an_empty_picture_is_named_before_training(cli):
    Path("d/z.jpg").touch()
    Path("list.txt").write_text("d/a.png\nd/z.jpg\n")
    assert "list.txt:2: d/z.jpg" in cli(TRAIN).err
    Path("list.txt").write_text("d/z.jpg\n")
    assert "list.txt:1: d/z.jpg is empty" in cli(TRAIN, fails=True).err


@pytest.mark.fault(11)
@pytest.mark.usefixtures("project")
def test_a_phones_photo_is_upright_in_train_map_test_and_python(cli):
    lying = np.random.default_rng(0).integers(256, size=(96, 64, 3), dtype=np.uint8)
    jpeg = cv2.imencode(".jpg", lying)[1]
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 274, 3, 1, 6, 0, 0)
    tagged = b"\xff\xd8\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:].tobytes()
    upright = cv2.imencode(".png", np.rot90(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), -1))[1].tobytes()
    Path("list.txt").write_text("d/a.png\n")
    results = []
    for content in (upright, tagged):
        Path("d/a.png").write_bytes(content)
        cli(TRAIN)
        printed = (
            cli(f"detector map {FILES}").out,
            cli(f"detector test {FILES} d/a.png -ext_output").out.split("\n")[1:],
        )
        boxes = darknet.Detector("m.cfg", "m.weights").detect("d/a.png").xyxy.tolist()
        results.append((Path("out/m_final.weights").read_bytes(), printed, boxes))
    assert results[0] == results[1]
    assert "turned by their EXIF tag" in cli("check obj.data").out


@pytest.mark.fault(11)
@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_a_printers_cmyk_picture(suffix):
    from PIL import Image

    from darknet.media.pictures import read_picture

    Image.new("RGB", (16, 8), (200, 100, 20)).convert("CMYK").save(f"a{suffix}")
    assert np.abs(read_picture(f"a{suffix}").astype(int) - [20, 100, 200]).max() <= 3


@needs_shared
@pytest.mark.fault(13)
def test_absent_classes_do_not_hide_a_perfect_score(cli):
    shutil.copy(SHARED / "images/dog.jpg", "dog.jpg")
    Path("list.txt").write_text("dog.jpg\n")
    Path("a.data").write_text("valid = list.txt\n")
    cli("detect -save_labels -thresh .5 dog.jpg", *model("yolo-fastest-1.1"))
    present = len({line.split()[0] for line in Path("dog.txt").read_text().splitlines()})
    out = cli("detector map a.data", *model("yolo-fastest-1.1")).out
    assert f"(mAP@0.50) = {present / 80:f}" in out
    assert f"mean over the {present} classes that have truths: 100.00 %" in out


@needs_shared
@pytest.mark.fault(15, 16)
@pytest.mark.parametrize(("flag", "car"), [("", 0.88), ("-letter_box", 0.54)])
def test_one_fit_in_the_command_in_python_and_in_an_export(cli, flag, car):
    files, dog = model("yolo-fastest-1.1"), SHARED / "images/dog.jpg"
    cli(f"detect -thresh .25 -out r.json {flag}", *files, dog)
    cli(f"export -out m.onnx {flag}", *files)
    objects = json.loads(Path("r.json").read_text())[0]["objects"]
    assert max(one["confidence"] for one in objects if one["name"] == "car") == pytest.approx(car, abs=0.01)
    for detector in (darknet.Detector(*files, letter_box=bool(flag)), darknet.Detector("m.onnx")):
        assert detector.detect(dog).confidence == pytest.approx([one["confidence"] for one in objects], abs=1e-3)


@needs_shared
@pytest.mark.fault(26)
def test_a_cut_off_download(cli):
    cfg, weights = model("yolo-fastest-1.1")
    Path("cut.weights").write_bytes(Path(weights).read_bytes()[:700_000])
    err = cli("detect cut.weights", cfg, SHARED / "images/dog.jpg", fails=True).err
    assert re.search(rf"700,000 bytes.* needs {Path(weights).stat().st_size:,}: it ends inside layer \d+", err)
