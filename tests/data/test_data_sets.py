"""`check` and `dataset convert`."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import SHARED, needs_shared
from training_support import TRAIN

from darknet.data.box_set import read_box_set
from darknet.formats.data_file import DataFile
from darknet.media.pictures import read_picture, write_picture

pytestmark = pytest.mark.usefixtures("project")
VOC = "<annotation><filename>{}</filename><size><width>{}</width><height>64</height></size>{}</annotation>"
OBJECT = (
    "<object><name>{}</name><difficult>{}</difficult>"
    "<bndbox><xmin>{}</xmin><ymin>16</ymin><xmax>72</xmax><ymax>48</ymax></bndbox></object>"
)


def boxes_of(path):
    data = DataFile(path)
    samples = [sample for key in ("train", "valid") if key in data for sample in read_box_set(data, key, None)]
    return {sample.picture.path.stem: sample.objects.to_rows() for sample in samples}


def test_a_clean_project_has_no_findings_and_gets_a_sheet(cli):
    Path("list.txt").write_text("d/a.png\nd/b.png\n")
    Path("valid.txt").write_text("d/c.png\nd/d.png\n")
    Path("obj.data").write_text("train = list.txt\nvalid = valid.txt\nnames = obj.names\nbackup = new/er\n")
    assert "0 errors, 0 warnings" in cli("check obj.data m.cfg m.weights").out
    assert (read_picture("runs/check/labels.jpg").std() > 10, Path("new").exists()) == (True, False)


def test_every_fault_is_reported_in_one_go(cli):
    noise = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    write_picture(Path("d/e.jpg"), noise)
    whole = Path("d/e.jpg").read_bytes()
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"
    Path("d/turned.jpg").write_bytes(whole[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2, "big") + exif + whole[2:])
    Path("d/e.jpg").write_bytes(whole[:-900])
    shutil.copy("d/a.png", "d/twin.png")
    Path("d/twin.txt").write_text("0 .5 .5 .5 .5\n")
    Path("d/a.txt").write_text("0 .5 .5 .02 .02\n0 .5 .5 .02 .02\n7 .5 .5 .1 .1\n0 .5 .5 0 0\n")
    Path("list.txt").write_text("d/a.png\nd/gone.png\nd/e.jpg\nd/turned.jpg\n")
    Path("valid.txt").write_text("d/twin.png\n")
    Path("obj.data").write_text("train = list.txt\nvalid = valid.txt\nnames = obj.names\nbackup = m.cfg/out\n")
    Path("bad.cfg").write_text(Path("m.cfg").read_text().replace("filters=7", "filters=255"))
    out = cli("check obj.data bad.cfg", fails=True).out
    expected = [
        "list.txt:2: d/gone.png",
        "list.txt:3: d/e.jpg",
        "EXIF",
        "a.txt:2",
        "a.txt:3",
        "a.txt:4",
        "no label file",
    ]
    expected += [
        "d/twin.png is d/a.png",
        "nothing to train on",
        "under 3 pixels",
        "match only 0%",
        "set filters=7",
        "obj.data:4",
    ]
    assert [text for text in expected if text not in out] == []
    Path("m.weights").write_bytes(Path("m.weights").read_bytes()[:-4])
    assert "m.weights: the file has" in cli("check obj.data m.cfg m.weights", fails=True).out


def test_the_quick_part_runs_before_a_training(cli):
    for name in "abcd":
        Path(f"d/{name}.txt").write_text("0 .5 .5 .02 .02\n")
    said = cli(f"{TRAIN} -map").err
    assert [
        text
        for text in ("in the training set too", "nothing to train on", "under 3 pixels", "match only")
        if text not in said
    ] == []


def test_a_classifiers_folders(cli, build):
    for name in ("train/cat", "train/dog", "valid/cat", "valid/dog"):
        shutil.copytree("d", f"pets/{name}")
    Path("pets/train/dog/z.jpg").write_bytes(b"")
    build("[net] width=4 height=4 channels=3 [avgpool] [softmax]")
    out = cli("check pets net.cfg", fails=True).out
    assert [text for text in ("z.jpg", "has 3 outputs", "in the training set too") if text not in out] == []


@pytest.mark.parametrize("keys", ["labels = obj.names\nnames = obj.names", "labels = obj.names", ""])
def test_without_a_cfg_pictures_with_label_files_are_a_detectors(cli, keys):
    Path("d/b.txt").write_text("1 .5 .5 .5 .5\n1 .5 .5 0 0\n")
    Path("obj.data").write_text(f"classes = 2\ntrain = list.txt\n{keys}\n")
    assert "b.txt:2" in cli("check obj.data").out


@pytest.mark.parametrize("keys", ["labels = obj.names\nnames = obj.names", "labels = obj.names", ""])
def test_without_a_cfg_pictures_without_label_files_are_a_classifiers(cli, keys):
    for name in ("green", "red"):
        shutil.copytree("d", f"set/{name}", ignore=shutil.ignore_patterns("*.txt"))
    Path("obj.data").write_text(f"train = set\n{keys}\n")
    assert re.search(r"green +4\s+red +4", cli("check obj.data").out)


def test_a_detector_that_has_lost_its_label_files_is_told_so(cli):
    for path in Path("d").glob("*.txt"):
        path.unlink()
    assert "have no label file" in cli("check obj.data", fails=True).out


@pytest.mark.usefixtures("project")
def test_pictures_that_are_missing_from_both_sets_are_one_error(cli):
    Path("list.txt").write_text("d/a.png\nd/b.png\nd/gone.png\n")
    Path("valid.txt").write_text("d/c.png\nd/lost.png\n")
    Path("obj.data").write_text("classes = 2\ntrain = list.txt\nvalid = valid.txt\n")
    out = cli("check obj.data", fails=True).out
    assert (out.count("are not found"), "gone.png" in out, "lost.png" in out) == (1, True, True)


@needs_shared
def test_the_two_boxes_of_no_size_in_bccd(cli):
    out = cli("check", SHARED / "datasets/bccd/bccd.data").out
    assert ("BloodImage_00343.txt:4" in out, "BloodImage_00338.txt:13" in out) == (True, True)
    assert "0 errors, 1 warnings" in out  # one is in each set


@pytest.fixture
def voc(project):
    Path("set/Annotations").mkdir(parents=True)
    shutil.copytree("d", "set/JPEGImages")
    for index, name in enumerate("abcd"):
        objects = OBJECT.format(["zèbre", "a &amp; b"][index % 2], 0, "24,0") + OBJECT.format(
            "zèbre", index % 2, 72 - 62 * (index % 2)
        )
        Path(f"set/Annotations/{name}.xml").write_text(
            VOC.format("stale.png", 96 * (index > 0), objects), "utf-16" if index else "utf-8"
        )


@pytest.mark.usefixtures("voc")
def test_voc_to_darknet_to_coco_and_back(cli):
    said = cli("dataset convert set/Annotations -out one -split .25").err
    assert ("difficult or crowd (2)" in said, "no area inside their picture (2)" in said) == (True, True)
    assert {name: own.tolist() for name, own in boxes_of("one/obj.data").items()} == {
        name: [[0.5] * 4 + [1 - index % 2]] for index, name in enumerate("abcd")
    }
    assert Path("one/obj.names").read_text("utf-8") == "a & b\nzèbre\n"
    splits = [
        cli(f"dataset convert set/Annotations -out s{n} -split .25 -seed {seed}")
        and tuple(Path(line).name for line in Path(f"s{n}/valid.txt").read_text().splitlines())
        for n, seed in enumerate((0, 0, 1, 2, 3))
    ]
    assert splits[0] == splits[1]
    assert len(set(splits)) > 1
    cli("dataset convert one/obj.data -out coco")
    assert json.loads(Path("coco/train.json").read_text())["annotations"][0]["bbox"] == [24, 16, 48, 32]
    cli("dataset convert coco/train.json -images one/images -out two -split 0")
    assert len(again := boxes_of("two/obj.data")) == len(Path("one/train.txt").read_text().splitlines())
    assert all(np.array_equal(own, boxes_of("one/obj.data")[name]) for name, own in again.items())


@pytest.mark.usefixtures("voc")
def test_labels_are_never_replaced_unasked_and_faults_are_named(cli):
    Path("one/labels").mkdir(parents=True)
    Path("one/labels/c.txt").write_text("mine")
    assert "c.txt: this file exists" in cli("dataset convert set/Annotations -out one", fails=True).err
    assert [path.name for path in Path("one").rglob("*")] == ["labels", "c.txt"]
    cli("dataset convert set/Annotations -out one -overwrite")
    Path("three.names").write_text("x\ny\nz\n")
    assert (
        "no object is of the classes"
        in cli("dataset convert set/Annotations -out two -names three.names", fails=True).err
    )
    assert (
        "their folder with -images"
        in cli("dataset convert set/Annotations -out two -images one/labels", fails=True).err
    )
    for text, message in (
        ("<annotation>\n<a>", "a.xml:2: this is not valid XML"),
        (VOC.format("", 9, OBJECT.format("x", 0, "left")), "not a number"),
    ):
        Path("set/Annotations/a.xml").write_text(text)
        assert message in cli("dataset convert set/Annotations -out two", fails=True).err


@needs_shared
@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize(
    ("source", "data", "names"),
    [("bccd/voc-sample", "bccd/bccd.data", "bccd/bccd.names"), ("coco-val/instances.json", "coco-val/coco.data", None)],
)
def test_real_samples_give_their_published_labels(cli, source, data, names):
    folder = SHARED / "datasets"
    cli("dataset convert -out set", folder / source, *(["-names", folder / names] if names else []))
    ours, theirs = boxes_of("set/obj.data"), boxes_of(folder / data)
    common = set(ours) & set(theirs)
    assert len(common) > 5
    assert all(np.allclose(np.sort(ours[name], 0), np.sort(theirs[name], 0), atol=1e-4) for name in common)


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
@pytest.mark.usefixtures("voc")
def test_a_picture_that_two_paths_lead_to_is_converted(cli):
    Path("set/images").symlink_to("JPEGImages")
    cli("dataset convert set/Annotations -out one -split 0")
    assert len(list(Path("one/images").iterdir())) == 4
