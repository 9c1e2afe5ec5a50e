"""The .data file, lists, names, labels and pictures."""

import struct
from pathlib import Path

import numpy as np
import pytest

import darknet
from darknet.formats.class_names import read_names
from darknet.formats.data_file import DataFile
from darknet.formats.labels import LabelReader, find_labels

cv2 = pytest.importorskip("cv2")
BOX = [0.5, 0.25, 0.2, 0.1, 1]


def labels(text, encoding="utf-8"):
    Path("a.txt").write_bytes(text.encode(encoding))
    reader = LabelReader(2)
    return reader.read(Path("a.txt")).to_rows(), reader.faults


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "1 .5 .25 .2 .1",
        "\r\n1.0\t0.5  0.25 0.2 0.1 \r\n\r\n",
        "1,.5,.25,.2,.1",
        "1, .5, .25, .2, 1e-1 # mine",
        "1 0,5 0,25 0,2 0,1",
        "1;0,5;0,25;0,2;0,1",
    ],
)
def test_spellings_of_one_box(text, encoding):
    boxes, faults = labels(text, encoding)
    assert (boxes.tolist(), faults) == ([pytest.approx(BOX)], {})


@pytest.mark.parametrize(
    ("row", "kept", "words"),
    [
        ("1 48 32 48 32", [], "in pixels"),
        ("2 .5 .5 .2 .2", [], "class is not one of 0 to 1"),
        ("0.5 .5 .5 .2 .2", [], "class is not"),
        ("cat .5 .5 .2 .2", [], "not `class cx cy w h`"),
        ("1 .5 .5 .2", [], "not `class cx cy w h`"),
        ("1 nan .5 .2 .2", [], "not `class cx cy w h`"),
        ("1 .5 .5 0 0", [], "no area"),
        ("1 1.01 .5 .2 .2", [[0.955, 0.5, 0.09, 0.2, 1]], "clipped"),
        ("1 .5 .25 .2 .1 .93", [BOX], "sixth column"),
        ("1 .4 .2 .6 .2 .5 .3", [BOX], "polygon"),
    ],
)
@pytest.mark.fault(10)
def test_a_bad_row_is_named_and_spares_the_others(row, kept, words):
    boxes, faults = labels(f"1 .5 .25 .2 .1\n{row}\n")
    assert boxes.tolist() == [pytest.approx(box) for box in [BOX, *kept]]
    ((summary, places),) = faults.items()
    assert words in summary
    assert places == [f"a.txt:2: {row}"]


@pytest.mark.parametrize(
    ("picture", "label"),
    [
        ("d/a.b.JPG", "d/a.b.txt"),
        ("images/x/images/t/a.webp", "images/x/labels/t/a.txt"),
        ("JPEGImages/a.jpg", "labels/a.txt"),
    ],
)
def test_where_labels_are_found(picture, label):
    Path(label).parent.mkdir(parents=True)
    Path(label).touch()
    assert find_labels(Path(picture)).samefile(label)


def test_the_data_file():
    Path("set/My Drive").mkdir(parents=True)
    Path("set/My Drive/#1.txt").touch()
    Path("set/a.data").write_text(
        "\ufeff# note\nClasses= 3 # mine\r\ntrain = My Drive\\#1.txt ; list\nvalid=gone.txt\n"
    )
    data = DataFile("set/a.data")
    assert (data.count("classes", 1), data.file("train")) == (3, Path("set/My Drive/#1.txt"))
    with pytest.raises(darknet.DarknetError, match=r"a\.data:4: valid = gone\.txt not found"):
        data.file("valid")
    with pytest.raises(darknet.DarknetError, match="no `names =` line"):
        data.file("names")


def test_names():
    Path("a.names").write_bytes("traffic light \r\nvélo\r\n\r\n".encode("utf-16"))
    assert read_names("a.names") == ["traffic light", "vélo"]
    Path("a.names").write_bytes("vélo".encode("latin-1"))
    with pytest.warns(darknet.DarknetWarning, match="not UTF-8"):
        assert read_names("a.names") == ["v\ufffdlo"]


def test_pictures_of_any_kind_become_upright_bgr_bytes():
    from darknet.media.pictures import read_picture

    grey = np.arange(0, 192, 2, np.uint8).reshape(8, 12)
    colour = np.dstack([grey] * 3)
    for pixels in (grey, np.dstack([colour, grey * 0 + 255]), colour.astype("u2") * 257):
        Path("图 1.dat").write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
        assert np.array_equal(read_picture("图 1.dat"), colour)
    jpeg, exif = (
        cv2.imencode(".jpg", colour)[1].tobytes(),
        b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 274, 3, 1, 6, 0, 0),
    )
    Path("a.jpg").write_bytes(jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:])
    assert read_picture("a.jpg").shape == (12, 8, 3)


@pytest.mark.parametrize(
    ("path", "expected"),
    [("bobcats/1.png", 1), ("cats/bobcats.png", 0), ("x/12_cats.png", 0), ("hot_dog_3.png", 3), ("cats/more/1.png", 0)],
)
@pytest.mark.fault(12)
def test_a_classifiers_label_is_a_whole_name(path, expected):
    from darknet.data.class_set import _Labeller
    from darknet.formats.picture_list import Listed

    labeller = _Labeller(["cats", "bobcats", "dog", "hot dog"])
    assert labeller(Listed(Path(path), path), None) == expected
    for name, words in (("cats_and_dog.png", "several labels"), ("wildcats.png", "none of the labels")):
        with pytest.raises(darknet.DarknetError, match=f"l.txt:3: .*{words}"):
            labeller(Listed(Path(name), name, Path("l.txt"), 3), None)


def test_labels_that_differ_only_in_case_stay_apart():
    from darknet.data.class_set import _Labeller
    from darknet.formats.picture_list import Listed

    assert [_Labeller(["a", "A"])(Listed(Path(name), name), None) for name in ("1_a.png", "2_A.png")] == [0, 1]


def test_split_folders_are_told_from_classes_of_the_same_name():
    from darknet.data.class_set import ClassSet

    for folder in ("a/train/x", "a/train/y", "a/validation/x", "b/car", "b/test", "b/train"):
        Path(folder).mkdir(parents=True)
    split, plain = ClassSet(Path("a")), ClassSet(Path("b"))
    assert (split.labels(), split.validation_key(), plain.labels()) == (["x", "y"], "valid", ["car", "test", "train"])
    with pytest.warns(darknet.DarknetWarning, match="no valid/ folder"):
        assert plain.validation_key() == "train"
