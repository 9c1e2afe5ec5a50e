import json
import re
import shutil
from pathlib import Path

import pytest

import darknet

pytestmark = pytest.mark.usefixtures("project")
FILES = "obj.data m.cfg m.weights"
TEST = f"detector test {FILES} -thresh 0.3"
DETECTION = r"(green|red): \d+%\t\(left_x: [ \d-]{4}   top_y: [ \d-]{4}   width: [ \d]{4}   height: [ \d]{4}\)"


def untimed(text):
    return re.sub(r"in [\d.]+ milli", "in milli", text)


def test_one_picture_prints_darknets_lines_and_the_apis_boxes(cli):
    heading, *lines = cli(f"{TEST} d/a.png -ext_output -out r.json -dont_show").out.splitlines()
    assert re.fullmatch(r"d/a\.png: Predicted in \d+\.\d{6} milli-seconds\.", heading)
    assert all(re.fullmatch(DETECTION, line) for line in lines)
    lefts = [int(re.search(r"left_x: +(-?\d+)|left_x:(-?\d+)", line)[1]) for line in lines]
    found = darknet.Detector("m.cfg", "m.weights").detect("d/a.png", 0.3)
    assert lefts == sorted(round(float(x)) for x in found.xyxy[:, 0]) != []
    (record,) = json.loads(Path("r.json").read_text())
    assert (record["frame_id"], record["filename"]) == (1, "d/a.png")
    assert [one["confidence"] for one in record["objects"]] == pytest.approx(found.confidence, abs=1e-6)
    assert list(record["objects"][0]["relative_coordinates"].values()) == pytest.approx(found.xywh[0], abs=1e-6)
    assert Path("predictions.jpg").read_bytes().startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    "line",
    [
        "detector test m.cfg obj.data m.weights d/a.png --thresh=0.3",
        "-i -1 -thresh .3 detector -dont_show test d/a.png m.weights obj.data m.cfg",
        "detector test settings model saved d/a.png -thresh .3",
        "detect m.cfg m.weights d/a.png -names obj.names -thresh .3",
    ],
)
def test_any_order_and_any_file_name(cli, line):
    for old, new in (("obj.data", "settings"), ("m.cfg", "model"), ("m.weights", "saved")):
        shutil.copy(old, new)
    assert untimed(cli(line).out) == untimed(cli(f"{TEST} d/a.png").out)


@pytest.mark.parametrize("source", ["d", "d/*.png", "list.txt", "d/a.png d/b.png d/c.png d/d.png", ""])
@pytest.mark.fault(17)
def test_many_pictures_get_a_drawing_each(cli, source):
    out = cli(f"{TEST} {source} -out r.json", stdin=Path("list.txt").read_text().encode("utf-16")).out
    assert re.findall(r"(?m)^(\S+): Predicted", out) == [f"d/{name}.png" for name in "abcd"]
    assert out.count("Enter Image Path: ") == (0 if source else 5)
    assert sorted(path.name for path in Path("predictions").iterdir()) == [f"{name}.jpg" for name in "abcd"]
    assert [record["frame_id"] for record in json.loads(Path("r.json").read_text())] == [1, 2, 3, 4]


def test_drawings_replace_neither_inputs_nor_each_other(cli):
    shutil.copy("d/a.png", "d/a.jpg")
    cli(f"{TEST} d/a.* -save_dir d")
    cli(f"{TEST} d/a.png -save_dir d")
    assert Path("d/a.jpg").read_bytes() == Path("d/a.png").read_bytes()
    assert sorted(path.name for path in Path("d").glob("a-*")) == ["a-2.jpg", "a-3.jpg", "a-4.jpg"]


def test_a_missing_picture_fails_with_its_line_and_spares_the_rest(cli):
    assert cli(f"{TEST} no.jpg", fails=True).err.splitlines()[-1] == "error: no.jpg: picture not found; check the path"
    Path("list.txt").write_text("d/a.png\nd/no.png\nd/b.png\n")
    result = cli(f"{TEST} list.txt -out r.json", fails=True)
    assert "error: list.txt:2: d/no.png: picture not found" in result.err
    assert len(json.loads(Path("r.json").read_text())) == 2
    for command in ("map", "train"):
        assert "error: list.txt:2: picture d/no.png is not found" in cli(f"detector {command} {FILES}", fails=True).err


def test_names_stay_text_and_dont_show_hides(cli):
    Path("obj.names").write_text('a "b" \\ [red]é\ndont_show this\n', "utf-8")
    out = cli(f"detector test {FILES} d/a.png -thresh .1 -out r.json").out
    assert {one["name"] for one in json.loads(Path("r.json").read_text())[0]["objects"]} == {'a "b" \\ [red]é'}
    assert "dont_show" not in out


def test_save_labels_keeps_a_users_labels_unless_told(cli):
    before = Path("d/a.txt").read_text()
    Path("d/b.txt").unlink()
    assert "-overwrite" in cli(f"{TEST} d -save_labels").err
    assert Path("d/a.txt").read_text() == before
    assert re.fullmatch(r"([01]( -?\d\.\d{6}){4}\n)+", Path("d/b.txt").read_text())
    cli(f"{TEST} d -save_labels -overwrite")
    assert Path("d/a.txt").read_text() != before


def test_saved_labels_go_to_the_labels_folder_and_two_label_files_are_reported(cli):
    shutil.copytree("d", "images", ignore=shutil.ignore_patterns("*.txt"))
    Path("labels").mkdir()
    cli(f"{TEST} images -save_labels")
    assert len(list(Path("labels").iterdir())) == 4
    shutil.copy("d/a.txt", "images")
    Path("obj.data").write_text("valid = images\n")
    assert "two different label files" in cli(f"detector map {FILES}").err


@pytest.mark.fault(15)
def test_map_honours_its_flags(cli):
    Path("d/a.txt").write_text("0 .375 .375 .5 .5\n")
    plain, *others = (
        cli(f"detector map {FILES} {flag}").out for flag in ("", "-letter_box", "-points 11", "-iou_thresh .1")
    )
    assert "unique_truth_count = 4" in plain
    assert len({plain, *others}) == 4


@pytest.mark.fault(8, 10)
def test_map_reports_bad_pictures_and_labels(cli):
    Path("d/a.png").write_bytes(b"")
    Path("d/b.txt").unlink()
    result = cli(f"detector map {FILES}")
    assert re.search(r"damaged.*\n  list.txt:1: d/a.png\n.*no label file.*\n  list.txt:2.*d/b.txt", result.err)
    assert "unique_truth_count = 2" in result.out
    for name in "cd":
        Path(f"d/{name}.txt").write_text("0 48 32 48 32\n")
    assert re.search("no usable box.*in pixels", cli(f"detector map {FILES}", fails=True).err)
    for name in "cd":
        Path(f"d/{name}.txt").unlink()
    assert "would be d/b.txt" in cli(f"detector map {FILES}", fails=True).err


def test_valid_writes_voc_and_coco_results(cli):
    Path("obj.names").write_text("../green\nred\n")
    cli(f"detector valid {FILES}")
    assert sorted(path.name for path in Path("results").iterdir()) == [
        "comp4_det_test_.._green.txt",
        "comp4_det_test_red.txt",
    ]
    voc = [line.split() for line in Path("results/comp4_det_test_red.txt").read_text().splitlines()]
    Path("obj.data").write_text(Path("obj.data").read_text() + "eval = coco\n")
    cli(f"detector valid {FILES} -out mine")
    coco = [one for one in json.loads(Path("results/mine.json").read_text()) if one["category_id"] == 2]
    assert [(one["image_id"], one["score"]) for one in coco] == [(row[0], float(row[1])) for row in voc] != []
    assert [one["bbox"][0] + 1 for one in coco] == pytest.approx([float(row[2]) for row in voc], abs=1e-3)


def test_recall_counts_proposals_whatever_their_class(cli):
    net = darknet.parse_network_cfg("m.cfg")
    net.layers[1].weights.data.zero_()
    net.save_weights("m.weights")
    Path("d/a.txt").write_text("1 .125 .125 .25 .25\n0 .375 .375 .5 .5\n")
    first = re.search(
        r"(?m)^ +0 +(\d) +2\tRPs/Img: 16.00\tIOU: 62.50%\tRecall:50.00%$", cli(f"detector recall {FILES}").err
    )
    assert first[1] == "1"


def test_calc_anchors_finds_the_clusters(cli):
    Path("d/a.txt").write_text("0 .5 .5 .1 .2\n0 .5 .5 .12 .2\n")
    out = cli("detector calc_anchors obj.data -num_of_clusters 2 -width 100 -height 100").out
    assert out.splitlines()[::2] == ["counters_per_class = 3, 2", " avg IoU = 96.52 % ", "anchors =  11, 20,  50, 50"]
    assert Path("anchors.txt").read_text() == " 11, 20,  50, 50"
    assert "too few" in cli("detector calc_anchors obj.data -width 9 -height 9", fails=True).err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("detecter test", "did you mean detector"),
        ("detector tran", "did you mean train"),
        ("train obj.data", "did you mean detector train or classifier train"),
        ("detector demo m.cfg m.weights a.mp4 -out b.mp4", "did you mean -out_filename"),
        ("detector train obj.data yolov5n.pt", "`darknet_cli import` makes a cfg"),
        ("detect yolov5n d/a.png", "`darknet_cli import` makes them"),
        (f"{TEST} d/a.png -out drawn.jpg", "these results are JSON"),
        ("detector", "detector calc_anchors"),
        (f"{TEST} -tresh 1", "did you mean -thresh"),
        (f"{TEST} -nms 45", "not a number from 0 to 1"),
        ("detector map m.cfg m.weights", "needs a .data file"),
        ("detector map obj.data m.cfg no.weights", "no.weights: weights file not found"),
        ("detector map obj.data no.cfg m.weights", "no.cfg: cfg file not found"),
        ("detector test obj.data m.cfg d/a.png", "no weights were given"),
        (f"detector map {FILES} extra", "unexpected argument extra"),
        (f"{TEST} d/a.png -out m.cfg", "m.cfg: the result would replace a file that it is made from"),
        (f"{TEST} -out d/a.png", "d/a.png: these results are JSON"),
        ("detect yolov4-tiny m.wieghts d/a.png", "m.wieghts: file not found"),
        ("average m.cfg m.weights a.weights b.weights", "pass -overwrite"),
        ("denormalize m.cfg m.weights .", "is a folder"),
        (f"{TEST} *.gif", "no picture matches"),
        (f"{TEST} d/a.png -device 7", "no CUDA device 7"),
        (f"detector train {FILES} -gpus 70,71", "no CUDA device 70"),
        ("classify m.cfg m.weights d/a.png", "is a detector"),
    ],
)
def test_mistakes_get_one_clear_message(cli, line, words):
    assert words in cli(line, fails=True).err


def test_arguments_of_another_kind_are_named(cli):
    Path("clip.mp4").write_bytes(b"\0\0\0\x18ftypmp42")
    assert "`detector demo` reads videos" in cli(f"{TEST} clip.mp4", fails=True).err
    assert "an argument is empty" in cli("detector train obj.data m.cfg", "", fails=True).err
    Path("d/own.data").write_text("train = list.txt\n")
    Path("e").mkdir()
    Path("d/own.data").rename("e/own.data")
    assert f"did you mean {Path('e/own.data')}?" in cli("check e", fails=True).out
