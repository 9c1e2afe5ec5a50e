"""Data sets as labelling tools leave them, and what `dataset convert` makes of awkward ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import DETECTOR, cfg_text

import darknet
from darknet.formats.data_folder import open_data
from darknet.media.pictures import read_picture, write_picture

NAMES, YAML_NAMES = "green\nred\n", "names:\n  0: green\n  1: red\n"


def put(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


def labelled(pictures, labels=None, numbers=range(10), stem="p{}"):
    """Returns the pictures' names."""
    for n in numbers:
        write_picture(Path(pictures, f"{stem.format(n)}.png"), np.full((32, 48, 3), 9 * n, np.uint8))
        put(Path(labels or pictures, f"{stem.format(n)}.txt"), f"{n % 2} 0.5 0.5 0.5 0.5\n")
    return [f"{stem.format(n)}.png" for n in numbers]


def label_img():
    labelled("set")
    put("set/classes.txt", NAMES)


def label_studio_in_a_wrapper():
    labelled("set/project/images", "set/project/labels")
    put("set/project/classes.txt", NAMES)
    put("set/__MACOSX/project/images/._p1.png", "")


def roboflow_darknet():
    for part, numbers in (("train", range(8)), ("valid", range(8, 10)), ("test", range(10, 13))):
        labelled(f"set/{part}", numbers=numbers, stem="p{}_png.rf.0a")
        put(f"set/{part}/_darknet.labels", NAMES)
    put("set/README.roboflow.txt", "10 images")


def roboflow_yolov5():
    for part, numbers in (("train", range(8)), ("valid", range(8, 10))):
        labelled(f"set/{part}/images", f"set/{part}/labels", numbers)
    put("set/data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [green, red]\n")


def roboflow_with_one_set():
    labelled("set/train/images", "set/train/labels")
    put("set/data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [green, red]\n")


def cvat_darknet():
    put("set/train.txt", "".join(f"data/obj_train_data/{name}\n" for name in labelled("set/obj_train_data")))
    put("set/obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n")
    put("set/obj.names", NAMES)


def cvat_ultralytics():
    names = labelled("set/images/Train", "set/labels/Train")
    put("set/Train.txt", "".join(f"data/images/Train/{name}\n" for name in names))
    put("set/data.yaml", f"Train: Train.txt\npath: .\n{YAML_NAMES}")


LAYOUTS = [label_img, label_studio_in_a_wrapper, roboflow_darknet, roboflow_yolov5, roboflow_with_one_set]
LAYOUTS += [cvat_darknet, cvat_ultralytics]


@pytest.mark.parametrize(("layout", "data"), [*((layout, "set") for layout in LAYOUTS), (cvat_darknet, "set/obj.data")])
@pytest.mark.usefixtures("quiet")
@pytest.mark.sweep(every=2)
def test_an_export_is_a_data_set_as_it_is_unpacked(cli, layout, data):
    layout()
    put("m.cfg", cfg_text(DETECTOR))
    checked = cli(f"check {data} m.cfg").out
    is_split_by_us = layout not in (roboflow_darknet, roboflow_yolov5)
    assert ("green" in checked, "of its 10 pictures are held out" in checked) == (True, is_split_by_us)
    train, valid = ({picture.path.name for picture in open_data(data).pictures(key)} for key in ("train", "valid"))
    assert (len(train | valid), 0 < len(valid) < 5, train & valid) == (10, True, set())
    cli(f"detector train {data} m.cfg -map -name run")
    report = cli(f"detector map {data} m.cfg runs/train/run/m_best.weights").out
    assert (f"unique_truth_count = {len(valid)} " in report, "name = red" in report) == (True, True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_none_is_taken_for_a_classifiers(cli, layout):
    layout()
    put("c.cfg", cfg_text("[net] width=8 height=8 channels=3 max_batches=1 [connected] output=3 [softmax]"))
    assert "a detector's data set" in cli("classifier train set c.cfg -fit", fails=True).err


def test_labels_in_an_unknown_format_are_refused_with_the_known_ones(cli):
    for part in ("train", "valid"):
        write_picture(Path(f"set/{part}/a.png"), np.zeros((8, 8, 3), np.uint8))
        put(f"set/{part}/_annotations.coco.json", "{}")
    assert "export the labels in one of those formats" in cli("check set", fails=True).out


@pytest.mark.usefixtures("quiet")
def test_the_split_keeps_variants_together_and_survives_a_move():
    for variant in "abc":
        labelled("set", stem=f"p{{}}_jpg.rf.{variant}")
    valid = sorted(picture.path.name for picture in open_data("set").pictures("valid"))
    assert (len(valid), len({name.partition("_")[0] for name in valid})) == (6, 2)
    assert sorted(picture.path.name for picture in open_data(shutil.move("set", "moved")).pictures("valid")) == valid


def test_what_is_left_out_is_reported_and_hidden_folders_are_not(cli):
    label_img()
    labelled("set/.ipynb_checkpoints", stem="copy{}")
    for name in ("phone.HEIC", "phone.txt", "deleted.txt"):
        put(f"set/{name}", "0 0.5 0.5 0.1 0.1\n")
    put("m.cfg", cfg_text(DETECTOR))
    for text in (cli("check set").out, cli("detector train set m.cfg").err):
        assert [word in text for word in ("phone.HEIC", "deleted.txt", "copy", "classes.txt")] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("prefix", "advice"),
    [
        ("build/darknet/x64/data/obj/", "take build/darknet/x64/ off the front"),
        ("/content/drive/My Drive/obj/", "put data/ in place of /content/drive/My Drive/"),
        ("C:\\Users\\me\\photos\\", "put data/obj/ in place of C:/Users/me/photos/"),
        ("obj/", "put data/ in front"),
    ],
)
def test_a_stale_prefix_gets_the_right_suggestion(cli, prefix, advice):
    put("train.txt", "".join(f"{prefix}{name}\n" for name in labelled("data/obj")))
    labelled("a_decoy", numbers=[0])
    put("obj.data", "train = train.txt\n")
    put("m.cfg", cfg_text(DETECTOR))
    for text in (cli("check obj.data", fails=True).out, cli("detector train obj.data m.cfg", fails=True).err):
        assert f"did you mean data/obj/p0.png? In train.txt, {advice}" in text


def test_yaml_merges_keys_as_yaml_does():
    labelled("a")
    labelled("b")
    one, two = "one: &one {train: a, val: a}", "two: &two {train: b, nc: 7, <<: *two}"
    put("d.yaml", f"{one}\n{two}\nn: &n {{0: x, 1: y}}\nval: b\n<<: [*one, *two]\nnames: {{<<: *n, 1: z}}\n")
    data = open_data("d.yaml")
    assert [data.text(key) for key in ("train", "valid", "classes")] == ["a", "b", "7"]
    assert data.names() == ["x", "z"]


def test_aliases_take_no_memory_until_they_are_read():
    import tracemalloc

    put("d.yaml", f"a: &a [{'x,' * 3000}]\n" + "".join(f"k{n}: *a\n" for n in range(3000)) + "names: *a\n")
    tracemalloc.start()
    names, peak = open_data("d.yaml").names(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(names), peak < 20e6) == (3000, True)


def write_coco(picture="a.png", name="cat", box=(6, 4, 12, 8), **image):
    images = [{"id": n, "file_name": picture, "width": 48, "height": 32} | image for n in (1, 2)]
    boxes = [{"image_id": n, "category_id": 1, "bbox": box} for n in (1, 2)]
    put("in/c.json", json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": name}]}))


@pytest.mark.parametrize(
    ("out", "change"),
    [
        *((out, {}) for out in ("o #1", "it's ; here", 'a "b" // c', " padded ")),
        *(("o", {"width": width}) for width in ("0", -5, float("nan"), float("inf"), None)),
        *(("o", {"name": name}) for name in ("cat \ud83d", "two\nlines", "", "\0")),
        *(("o", {"picture": picture}) for picture in ("line\nbreak.png", "# a.png", "é ü.png")),
    ],
)
def test_what_is_converted_can_be_read_back(cli, out, change):
    write_picture(Path("in", change.get("picture", "a.png")), np.zeros((32, 48, 3), np.uint8))
    write_coco(**change)
    cli("dataset convert in/c.json -split 0.5 -out", out)
    cli("dataset convert -out back.json", Path(out, "obj.data"))
    back = json.loads(Path("back.json").read_text())
    assert ([one["bbox"] for one in back["annotations"]], len(back["categories"])) == ([[6, 4, 12, 8]], 1)


def test_an_interrupted_conversion_can_be_run_again(cli):
    write_picture(Path("in/a.png"), np.zeros((32, 48, 3), np.uint8))
    write_coco()
    cli("dataset convert in/c.json -out o")
    Path("o/obj.data").unlink()
    cli("dataset convert in/c.json -out o")
    put("o/labels/a.txt", "0 0.5 0.5 1 1\n")
    assert "pass -overwrite" in cli("dataset convert in/c.json -out o", fails=True).err


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_drawn_before_the_exif_rotation_are_turned_or_doubted(cli, orientation):
    pixels, exif = np.zeros((32, 48, 3), np.uint8), Image.Exif()
    pixels[4:12, 6:18], exif[274] = 255, orientation
    write_coco("a.jpg")
    Image.fromarray(pixels).save("in/a.jpg", exif=exif)
    assert "EXIF" in cli("dataset convert in/c.json -out o").err
    _, x, y, w, h = np.loadtxt("o/labels/a.txt")
    rows, columns = (bright := read_picture("o/images/a.jpg")[:, :, 0] > 128).nonzero()
    found = [(columns.mean() + 0.5) / bright.shape[1], (rows.mean() + 0.5) / len(bright), bright.mean()]
    assert np.allclose([x, y, w * h], found, atol=0.01) == (orientation >= 5)  # only then does the size tell


def test_anchors_follow_the_letterbox(cli):
    labelled("set")
    put("m.cfg", cfg_text(DETECTOR.replace("=32", "=96")))
    put("boxed.cfg", cfg_text(DETECTOR.replace("=32", "=96").replace("[net]", "[net] letter_box=1")))
    forms = {"m.cfg": 48, "boxed.cfg": 32, "m.cfg -letter_box": 32, "-width 96 -height 96 -letter_box": 32}
    for words, height in forms.items():
        assert cli(f"detector calc_anchors set -num_of_clusters 1 {words}").out.endswith(f" 48, {height}\n")
    assert cli("detector calc_anchors set", fails=True).status == 2


def test_check_fails_where_training_would(cli):
    label_img()
    for cfg in (DETECTOR.replace("channels=3", "channels=2"), DETECTOR.replace(" max_batches=6", "")):
        put("m.cfg", cfg_text(cfg))
        with pytest.raises(darknet.DarknetError) as refusal, pytest.warns(darknet.DarknetWarning):
            darknet.Trainer("set", "m.cfg", quiet=True).run()
        assert str(refusal.value) in cli("check set m.cfg", fails=True).out
