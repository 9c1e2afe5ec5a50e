"""A class is its name, whatever its number in a model or a data set."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, SHARED, model, needs_shared
from video_support import with_spots, write_spot_finder

import darknet
from darknet.formats.class_names import positions_in
from darknet.formats.data_folder import open_data
from darknet.media.pictures import write_picture

MODEL = "spots.cfg spots.weights"


def write_set(folder, names, count=2):
    """Pictures with a green spot and a red one, labelled as far as `names` has those."""
    for index in range(count):
        spots = {"green": (5 + index, 5), "red": (15 + len(folder) % 5, 10)}
        write_picture(Path(f"{folder}/{index}.png"), with_spots([spots["green"]], [spots["red"]]))
        known = {names.index(name): cell for name, cell in spots.items() if name in names}
        rows = (f"{label} {(x + 0.5) / 24} {(y + 0.5) / 16} 0.25 0.375\n" for label, (x, y) in known.items())
        Path(f"{folder}/{index}.txt").write_text("".join(rows))
    Path(f"{folder}/classes.txt").write_text("\n".join(names))
    Path(f"{folder}.data").write_text(f"train = {folder}\nvalid = {folder}\nnames = {folder}/classes.txt\n")


def scores(out):
    return {name: float(ap) for name, ap in re.findall(r"name = (\w+), ap = ([\d.]+)%", out)}


@pytest.fixture(autouse=True)
def _model():
    write_spot_finder()


def test_spellings():
    assert positions_in(["tvmonitor", "Cell_Phone", "cat", "dog"], ["cell phone", "cat", "tv"]) == [2, 0, 1, None]
    assert positions_in(["A", "a"], ["a", "A"]) == [1, 0]


@pytest.mark.parametrize("form", ["cfg", "m.dkengine", "m.onnx"])
@pytest.mark.parametrize(
    "names", [["red", "green"], ["red"], ["blue", "red", "green"], ["green", "red", "blue"], ["green"]]
)
def test_map_matches_by_name(cli, names, form):
    write_set("set", names)
    if form != "cfg":
        cli(f"export {MODEL} -out {form}")
    out = cli(f"detector map set.data {MODEL if form == 'cfg' else form}").out
    assert scores(out) == {name: 0 if name == "blue" else 100 for name in names}


def test_a_set_with_wholly_other_names_needs_them_spelled_out(cli):
    write_set("set", ["red", "green"])
    Path("set/classes.txt").write_text("rot\ngruen\n")
    assert "no class name in common" in cli(f"detector map set.data {MODEL}", fails=True).err
    Path("own.names").write_text("gruen\nrot\n")
    assert scores(cli(f"detector map set.data {MODEL} -names own.names").out) == {"rot": 100, "gruen": 100}
    Path("set/classes.txt").write_text("")
    assert "names file is empty" in cli(f"detector map set.data {MODEL}", fails=True).err


def test_detections_keep_their_names_and_saved_labels_get_the_sets_numbers(cli):
    write_set("set", ["red", "green"])
    write_picture(Path("new.png"), with_spots([(5, 5)]))
    assert "green: 100%" in cli(f"detector test set.data {MODEL} new.png -save_labels").out
    assert Path("new.txt").read_text().startswith("1 ")


@pytest.mark.parametrize("flags", ["", "-fit"])
def test_training_starts_each_class_from_the_weights_of_its_name(cli, flags):
    write_set("set", ["red", "green"], 5)
    cli(f"detector train set.data {MODEL} {flags} -max_batches 1 -lr 1e-9 -workers 0")
    detector = darknet.Detector("runs/train/exp/spots.cfg", "runs/train/exp/spots_final.weights")
    found = detector.detect(with_spots([(5, 5)]), 0.5)
    assert (found.class_name.tolist(), found.class_id.tolist()) == (["green"], [1])
    Path("set/classes.txt").write_text("green\nred\n")
    assert "has another number" in cli("detector train -resume -max_batches 2", fails=True).err


def test_several_sets_in_one_folder_are_joined_by_name(cli):
    write_set("all/a", ["green", "red"], 5)
    write_set("all/bb", ["red", "blue", "green"], 5)
    for path in Path("all").glob("*.data"):
        path.unlink()
    with pytest.warns(darknet.DarknetWarning, match="held out"):
        assert open_data(Path("all")).listed_names() == ["green", "red", "blue"]
    assert scores(cli(f"detector map all {MODEL}").out) == {"green": 100, "red": 100, "blue": 0}


def test_roboflows_root_category_is_no_class(cli):
    write_picture(Path("rf/a.png"), with_spots())
    categories = [("things", "none"), ("cat", "things"), ("dog", "things")]
    content = {
        "images": [{"id": 0, "file_name": "a.png", "width": 96, "height": 64}],
        "categories": [{"id": n, "name": name, "supercategory": group} for n, (name, group) in enumerate(categories)],
        "annotations": [{"id": 0, "image_id": 0, "category_id": 2, "bbox": [1, 1, 20, 20]}],
    }
    Path("rf/_annotations.coco.json").write_text(json.dumps(content))
    cli("dataset convert rf/_annotations.coco.json -out out")
    assert Path("out/obj.names").read_text() == "cat\ndog\n"
    assert Path("out/labels/a.txt").read_text().startswith("1 ")


def test_a_classifier_is_scored_by_name(cli, build):
    net = build("[net] width=8 height=8 channels=3 [avgpool] [connected] output=2 activation=linear [softmax]")
    net.layers[1].weights.data = torch.tensor([[9.0, 0, 0], [0, 9, 0]])
    net.save_weights("net.weights")
    Path("net.names").write_text("red\ngreen\n")
    write_picture(Path("set/valid/green/a.png"), np.full((8, 8, 3), (0, 255, 0), np.uint8))
    write_picture(Path("set/valid/red/a.png"), np.full((8, 8, 3), (0, 0, 255), np.uint8))
    shutil.copytree("set/valid", "set/train")
    assert "top 1: 1.000000" in cli("classifier valid set net.cfg net.weights").out.splitlines()[-1]


def test_weights_in_a_backup_folder_and_their_average_keep_their_runs_names(cli):
    write_set("set", ["red", "green"], 5)
    cli(f"detector train set.data {MODEL} -max_batches 1 -lr 1e-9 -workers 0")
    Path("spots.names").unlink()
    cli("average spots.cfg mean.weights backup/spots_final.weights backup/spots_final.weights")
    write_set("other", ["green", "red"])
    for weights in ("backup/spots_final.weights", "mean.weights"):
        assert scores(cli(f"detector map other.data spots.cfg {weights}").out) == {"green": 100, "red": 100}


@needs_shared
def test_official_weights_have_cocos_names_in_cocos_order(cli):
    names = (ROOT / "cfg/coco.names").read_text().splitlines()
    shutil.copy(SHARED / "images/dog.jpg", "dog.jpg")
    Path("x.data").write_text("names = x.names\n")
    for listed, expected in ((sorted(names), "dog"), ([name.replace("dog", "Hund") for name in names], "Hund")):
        Path("x.names").write_text("\n".join(listed))
        assert f"\n{expected}: " in cli("detector test x.data yolov4-tiny dog.jpg", model("yolov4-tiny")[1]).out


def test_merged_sets_that_disagree_are_refused_in_a_data_file(cli):
    write_set("all/a", ["green", "red"])
    write_set("all/bb", ["red", "green"])
    Path("x.data").write_text("valid = all\nnames = spots.names\n")
    assert "number the class green differently" in cli(f"detector map x.data {MODEL}", fails=True).err


def test_several_exports_in_one_folder_keep_their_validation_sets():
    for folder in ("a/train", "a/valid", "bb/train", "bb/valid"):
        write_set(f"all/{folder}", ["green", "red"], 1)
    assert [picture.path.parts[1:3] for picture in open_data("all").pictures("valid")] == [
        ("a", "valid"),
        ("bb", "valid"),
    ]
