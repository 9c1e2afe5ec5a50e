"""The formats of labelme, CVAT, Label Studio, COCO and VOC: as DATA, written, and merged."""

import base64
import json
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import IS_EXHAUSTIVE, SHARED, needs_shared

import darknet
from darknet.common.choices import LABEL_FORMATS
from darknet.common.objects import Objects
from darknet.common.polygons import corners_of, stacked
from darknet.data.box_set import read_box_set
from darknet.formats.data_folder import open_data
from darknet.formats.labels import label_text
from darknet.formats.picture_list import Listed
from darknet.formats.splits import exact_fifth, stable_fifth
from darknet.media.pictures import write_picture

pytestmark = pytest.mark.usefixtures("project", "quiet")
NAMES = ["zèbre", 'a <b> & "c"', "unused", "7 up"]


def picture(path, seed=0, size=(200, 100)):
    write_picture(Path(path), np.full((*size[::-1], 3), seed, np.uint8))


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def read(path, task="boxes"):
    """The names, and each picture's set and objects."""
    data = open_data(path, lambda _: set())
    sets = {key: read_box_set(data, key, None, task) for key in ("train", "valid", "test") if key in data}
    return data.listed_names(), {one.picture.path.stem: (key, one.objects) for key in sets for one in sets[key]}


def pixels_of(path, task="boxes"):
    """For a set of one picture of 200 x 100: each object's name, and its edges or points."""
    names, pictures = read(path, task)
    ((_, objects),) = pictures.values()
    values = objects.edges.reshape(-1, 2, 2) if task == "boxes" else objects.points
    return [
        (names[label], (own * (200, 100)).round().ravel().tolist())
        for label, own in zip(objects.class_id, values, strict=True)
    ]


def random_objects(rng, task, count, size):
    centres, sides = rng.uniform(0.3, 0.7, (count, 2)), rng.uniform(0.05, 0.3, (count, 2))
    objects = Objects(np.hstack([centres, sides]), rng.choice([0, 1, 3], count), task)
    if task == "keypoints":  # which may lie outside the box, or inside another's
        visibility = (rng.random((count, 3)) < 0.7) | (np.arange(3) == 1)
        return objects.changed(points=rng.random((count, 3, 2)) * visibility[..., None], visibility=visibility)
    if task == "rotated":
        return objects.with_points(corners_of(centres * size, sides * min(size), rng.uniform(-4, 4, count)) / size)
    outlines = [rng.uniform(0.05, 0.95, (rng.integers(5, 9), 2)) for _ in range(count)]
    return objects.with_points(stacked(outlines)) if task == "masks" else objects


@pytest.mark.parametrize("task", ["boxes", "masks", "keypoints", "rotated"])
@pytest.mark.parametrize("format", LABEL_FORMATS)
@settings(
    max_examples=20 if IS_EXHAUSTIVE else 2,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(seed=st.integers(0, 2**32), size=st.tuples(st.integers(40, 3000), st.integers(40, 300)))
@pytest.mark.sweep(every=3)
def test_each_format_reads_back_to_the_same_objects(format, task, seed, size):
    root, rng = Path(tempfile.mkdtemp(dir=".")), np.random.default_rng(seed)
    for index, (part, stem) in enumerate([("train", "a b"), ("train", "é%20.1"), ("train", "empty"), ("valid", "c")]):
        picture(root / f"images/{part}/{stem}.png", index, size)
        objects = random_objects(rng, task, 0 if stem == "empty" else rng.integers(1, 5), size)
        put(root / f"labels/{part}/{stem}.txt", label_text(objects, size))
    keys = "kpt_shape: [3, 3]\nflip_idx: [2, 1, 0]\n" * (task == "keypoints")
    put(root / "data.yaml", f"train: images/train\nval: images/valid\nnames: {json.dumps(NAMES)}\n{keys}")
    written = darknet.convert_dataset(root / "data.yaml", root / "out", format=format)
    back = darknet.convert_dataset(written, root / "back")
    _, before = read(root / "data.yaml", task)
    for path in (written, back):
        names, after = read(path, task)
        assert (names, after.keys(), back.task, written.left_out) == (NAMES, before.keys(), task, {})
        assert task != "keypoints" or open_data(path).mirror_order(3) == [2, 1, 0]
        for (key, one), (other_key, other) in ((before[stem], after[stem]) for stem in before):
            assert (key, one.class_id.tolist()) == (other_key, other.class_id.tolist())
            assert abs((one.edges - other.edges) * (size * 2)).max(initial=0) < 0.5
            assert np.array_equal(one.visibility, other.visibility)
            if task != "boxes" and len(one):
                distances = abs((one.points[:, :, None] - other.points[:, None]) * size).max(3)
                assert (distances.min(2) if task == "rotated" else distances.diagonal(0, 1, 2)).max() < 0.5


def shape(label, kind, points, **more):
    return {"label": label, "shape_type": kind, "points": points, **more}


def test_labelme_as_its_tool_saves_it():
    mask = base64.b64encode(cv2.imencode(".png", np.ones((11, 21), np.uint8))[1]).decode()
    shapes = [
        shape("b", "rectangle", [[60, 40], [20, 10]]),  # drawn from the bottom right
        shape("a", "circle", [[100, 50], [100, 60]]),
        shape("a", "polygon", [[0, 0], [10, 0], [10, 10]], group_id=0),
        shape("a", "polygon", [[30, 30], [40, 30], [40, 44]], group_id=0),
        shape("a", "mask", [[150, 20], [170, 30]], mask=mask),
        shape("road", "line", [[0, 0], [9, 9]]),
    ]
    picture("set/renamed.png")
    picture("set/never opened.png", 1)
    put("set/renamed.json", {"shapes": shapes, "imagePath": "..\\old\\x.png", "imageWidth": 200, "imageHeight": 100})
    names, edges = zip(*pixels_of("set"), strict=True)
    assert names == ("b", "a", "a", "a")
    assert np.allclose(
        edges, [[20, 10, 60, 40], [90, 40, 110, 60], [0, 0, 40, 44], [150.5, 20.5, 170.5, 30.5]], atol=0.5
    )
    assert list(darknet.convert_dataset("set", "out").left_out.values()) == [1]
    assert "have no labels" in "".join(darknet.check("set").warnings)


CVAT = """<annotations><version>1.1</version><meta><project><labels>
<label><name>van</name></label><label><name>day</name><type>tag</type></label><label><name>car</name></label>
</labels></project></meta>{}</annotations>"""
IMAGE = '<image id="0" name="a.png" subset="{}" width="200" height="100">{}</image>'


def test_cvat_as_its_tool_exports_it():
    shapes = """<tag label="day"/><box label="car" xtl="80" ytl="45" xbr="120" ybr="55" rotation="90.0"/>
    <mask label="van" rle="5, 3, 1, 3" left="10" top="20" width="4" height="3"/>"""
    picture("set/images/default/a.png")
    put("set/annotations.xml", CVAT.format(IMAGE.format("default", shapes)))
    assert read("set")[0] == ["van", "car"]
    assert pixels_of("set/annotations.xml", "rotated")[0] == ("car", [105, 30, 105, 70, 95, 70, 95, 30])
    assert pixels_of("set")[0] == ("car", [95, 30, 105, 70])

    points = '<points label="nose" outside="0" points="5,6"/><points label="tail" outside="1" points="0,0"/>'
    points += '<points label="ear" outside="0" points="25,16"/>'
    put("set/annotations.xml", CVAT.format(IMAGE.format("", f'<skeleton label="car">{points}</skeleton>')))
    assert pixels_of("set", "keypoints") == [("car", [25, 16, 5, 6])]

    boxes = "".join(f'<box frame="{n}" outside="{n}" xtl="1" ytl="2" xbr="3" ybr="4"/>' for n in (0, 1))
    picture("video/images/frame_000000.PNG")
    put("video/annotations.xml", CVAT.format(f'<track id="0" label="van">{boxes}</track>'))
    assert pixels_of("video") == [("van", [1, 2, 3, 4])]


def test_pictures_of_one_name_in_two_subsets_keep_their_own_labels():
    images = ""
    for number, (subset, label) in enumerate((("Train", "van"), ("Validation", "car"))):
        picture(f"set/images/{subset}/a.png", number)
        images += IMAGE.format(subset, f'<box label="{label}" xtl="1" ytl="2" xbr="30" ybr="40"/>')
    put("set/annotations.xml", CVAT.format(images))
    assert darknet.convert_dataset("set", "out").objects == {"train": [1, 0], "valid": [0, 1]}


def test_label_studio_as_its_tool_exports_it():
    size, value = {"original_width": 200, "original_height": 100}, {"x": 50, "y": 20, "width": 20, "height": 10}
    turned = size | {"id": "r", "from_name": "box", "value": value | {"rotation": 90}}
    results = [turned, turned | {"value": turned["value"] | {"labels": ["car"]}}, {"value": {"choices": ["day"]}}]
    tasks = [
        {
            "data": {"img": "/data/upload/3/0a1b2c3d-a%20b.png"},
            "annotations": [{"result": results}, {"was_cancelled": True}],
        },
        {"data": {"img": "s3://bucket/c.png?x=1"}, "annotations": [], "predictions": [{"result": results}]},
    ]
    picture("set/a b.png")
    picture("set/c.png", 1)
    put("set/project-3.json", tasks)
    assert pixels_of("set", "rotated") == [("car", [100, 20, 100, 60, 90, 60, 90, 20])]
    box = size | value | {"rectanglelabels": ["van"]}
    put("set/project-3.json", [{"image": "/data/local-files/?d=x/c.png", "annotation_id": 1, "label": [box]}])
    assert pixels_of("set/project-3.json") == [("van", [100, 20, 140, 30])]


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.json", '{"shapes": [\n{]', "a.json:2: this is not JSON"),
        ("a.json", {"shapes": [{"label": "a"}]}, "shapes[0] has no 'points'"),
        ("a.json", {"shapes": [shape("a", "mask", [[0, 0]], mask="AAAA")]}, "shapes[0] has a value of the wrong form"),
        ("a.json", [{"data": {"text": "x"}, "annotations": [{"result": []}]}], "task 1 has no 'image'"),
        ("a.json", {"regions": []}, "labelme, CVAT, Label Studio, COCO or VOC"),
        ("a.xml", CVAT.format(IMAGE.format("", '<box label="a" xtl="nan" ytl="1" xbr="1" ybr="1"/>')), "wrong form"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotations/>', "defines entities"),
    ],
)
def test_a_faulty_file_is_named(cli, name, content, fault):
    picture("set/a.png")
    put(f"set/{name}", content)
    assert fault in cli("dataset convert set -out out", fails=True).err
    assert not Path("out").exists()


def with_one_value_changed(content):
    for key in content if isinstance(content, dict) else range(len(content)) if isinstance(content, list) else ():
        for odd in (None, "x", -1, 1e308, [], [[]], {}, {"a": [1]}, *with_one_value_changed(content[key])):
            changed = content.copy()
            changed[key] = odd
            yield changed


@pytest.mark.parametrize("task", ["rotated", "keypoints"])
@pytest.mark.parametrize("format", ["coco", "labelme", "labelstudio"])
@pytest.mark.sweep(every=4)
def test_an_odd_value_anywhere_raises_nothing_but_darknet_errors(format, task):
    picture("set/a.png", size=(20, 10))
    put("set/a.txt", label_text(random_objects(np.random.default_rng(0), task, 1, (20, 10)), (20, 10)))
    darknet.convert_dataset("set", "out", format=format, task=task)
    (path,), refused = Path("out").rglob("*.json"), 0
    for content in with_one_value_changed(json.loads(path.read_text())):
        put(path, content)
        try:
            with np.errstate(all="ignore"):
                darknet.convert_dataset(path, "back.json", format="coco", overwrite=True)
        except darknet.DarknetError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("format", LABEL_FORMATS[1:])
def test_a_tools_folder_is_checked_trained_on_and_scored_as_it_is(cli, format):
    cli(f"dataset convert d -names obj.names -out set -format {format} -split 0.5")
    assert "0 errors" in cli("check set").out
    cli("detector train set m.cfg m.weights -fit -map -max_batches 2 -batch 2")
    assert sum(row["labels"] for row in darknet.Detector("runs/train/exp").evaluate("set").to_dicts()) > 0


def labelled(folder, names, rows_by_seed):
    put(f"{folder}/classes.txt", "\n".join(names))
    for seed, rows in rows_by_seed.items():
        picture(f"{folder}/p{len(list(Path(folder).glob('*.png')))}.png", seed)
        put(f"{folder}/p{len(list(Path(folder).glob('*.png'))) - 1}.txt", rows)


def test_sets_merge_by_name_and_every_object_is_accounted_for(cli):
    labelled("a", ["car", "dog"], {1: "0 .5 .5 .2 .2\n1 .2 .2 .1 .1", 2: "0 .3 .3 .2 .2"})
    labelled("b", ["Bus", "auto"], {3: "1 .5 .5 .2 .2", 1: "1 .5 .5 .21 .2\n0 .7 .7 .2 .2\n0 .7 .7 0 0"})
    out = cli("dataset convert a b -out out -classes bus,car -rename auto=car -split 0").out
    names, pictures = read("out")
    assert names == ["bus", "car"]
    assert {stem: own.class_id.tolist() for stem, (_, own) in pictures.items()} == {
        "p0": [1, 0],
        "p1": [1],
        "p0-2": [1],
    }
    assert (out.count("Left out 1 "), "It has 4 objects" in out) == (3, True)
    assert "did you mean car" in cli("dataset convert a b -out x -classes cars", fails=True).err
    assert "no class van" in cli("dataset convert a -out x -rename van=car", fails=True).err
    Path("b/classes.txt").unlink()
    assert "have no names" in cli("dataset convert a b -out x", fails=True).err


def test_a_picture_that_any_source_validates_on_is_not_trained_on():
    labelled("a/train", ["car"], {1: "0 .5 .5 .2 .2", 2: "0 .3 .3 .2 .2"})
    labelled("a/valid", ["car"], {3: "0 .5 .5 .2 .2"})
    labelled("b/train", ["car"], dict.fromkeys(range(3, 9), "0 .5 .5 .2 .2"))
    labelled("b/valid", ["car"], {1: "0 .5 .5 .2 .2"})
    assert darknet.convert_dataset(["a", "b"], "out").pictures == {"train": 6, "valid": 2}
    put("same.data", "train = b/train\nvalid = b/train\n")
    both = darknet.convert_dataset("same.data", "split").pictures
    assert (both["train"] + both["valid"], both["train"] > both["valid"]) == (6, True)
    assert darknet.convert_dataset("same.data", "all.json", format="coco").pictures == {"valid": 6}


def test_a_conversion_replaces_no_source_and_leaves_no_stale_labels(cli):
    labelled("a", ["car", "dog"], {1: "0 .5 .5 .2 .2\n1 .2 .2 .1 .1", 2: "1 .3 .3 .2 .2"})
    for format in ("yolo", "labelme"):
        cli(f"dataset convert a -out {format} -format {format}")
        again = f"dataset convert {format} -out {format} -format {format} -classes dog -overwrite"
        assert "made from" in cli(again, fails=True).err
    assert "would become part" in cli("dataset convert a -out labelme -format cvat", fails=True).err
    shutil.copy("labelme/labels.txt", "wanted.names")
    put("wanted.names", "dog\nfox\n")
    for source in ("a", "yolo/obj.data", "labelme"):
        done = darknet.convert_dataset(source, "named", names="wanted.names", split=0, overwrite=True)
        assert (done.names, done.left_out) == (["dog", "fox"], {"objects of other classes": 1})


@needs_shared
def test_bccd_and_raccoon_merge_into_four_classes():
    sources = [SHARED / f"datasets/{name}/{name}.data" for name in ("bccd", "raccoon")]
    files = (path for source in sources for key in ("train", "valid") for path in open_data(source).pictures(key))
    rows = (
        sum(
            len(Path(str(own.path).replace("/images/", "/labels/")).with_suffix(".txt").read_text().split())
            for own in files
        )
        // 5
    )
    done = darknet.convert_dataset(sources, "out")
    assert len(done.names) == 4
    assert sum(len(own) for _, own in read(done)[1].values()) + sum(done.left_out.values()) == rows


def test_the_split_moves_no_picture_as_a_set_grows():
    pictures = [Listed(Path(f"photo{number}.jpg"), "") for number in range(400)]
    final = stable_fifth(pictures)
    assert 60 < len(final) < 100
    assert all(stable_fifth(pictures[:count]) == final & set(pictures[:count]) for count in range(20, 400, 7))
    assert any(
        exact_fifth(pictures[:count]) != exact_fifth(pictures) & set(pictures[:count]) for count in range(20, 99)
    )
    assert all(0 < len(stable_fifth(pictures[start : start + 2])) < 2 for start in range(50))
