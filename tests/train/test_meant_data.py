"""A run trains on what the user meant, or stops and says why."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import SHARED, needs_shared
from training_support import TRAIN, as_trained, loaded, settings

import darknet
from darknet.data.box_set import read_box_set
from darknet.formats.data_folder import open_data
from darknet.formats.picture_list import read_picture_list
from darknet.media.pictures import write_picture
from darknet.metrics.coco import CocoTally
from darknet.train.tasks.base import Score
from darknet.train.tasks.detection import DetectionTask

pytestmark = pytest.mark.usefixtures("project")


def write_labels(text, names="abcd"):
    for name in names:
        Path(f"d/{name}.txt").write_text(text)


@pytest.mark.parametrize(
    ("row", "cause"),
    [("0 48 32 20 20", "in pixels"), ("2 .5 .5 .2 .2", "class is not"), ("cat .5 .5 .2 .2", "not `class")],
)
def test_losing_much_of_the_labelling_stops_the_run_and_one_slip_does_not(cli, row, cause):
    write_labels(f"{row}\n", "a")
    assert cause in cli(TRAIN).err
    write_labels(f"{row}\n", "ab")
    said = cli(TRAIN, fails=True).err
    assert ("2 of 4 label rows cannot be used" in said, cause in said) == (True, True)
    assert "2 of 4 label rows" in cli("check obj.data", fails=True).out


def test_every_box_of_a_crowded_picture_is_trained_on(cli, monkeypatch):
    write_labels("".join(f"0 {0.3 + x / 50} {0.3 + y / 50} 0.1 0.1\n" for x in range(20) for y in range(15)))
    settings(head="jitter=0")
    counts, batch = [], DetectionTask.batch

    def counting(*arguments, **keywords):
        pixels, truth = batch(*arguments, **keywords)
        counts.extend((truth[:, :, 2] > 0).sum(1).tolist())
        return pixels, truth

    monkeypatch.setattr(DetectionTask, "batch", counting)
    cli(TRAIN)
    assert (set(counts), as_trained().head_layers[0].opt.max) == ({300}, 300)


@pytest.mark.parametrize(
    ("rest", "box"),
    [
        ("0.4 0.3 0.4 0.3 0.35 0.25 2 0.45 0.35 2", [0.4, 0.3, 0.4, 0.3]),
        ("0.7 0.6 0.2 0.2 0.65 0.55 0.75 0.65", [0.7, 0.6, 0.2, 0.2]),
        ("0.2 0.2 0.6 0.2 0.6 0.8 0.2 0.8", [0.4, 0.5, 0.4, 0.6]),
    ],
    ids=["keypoints with visibility", "keypoints", "polygon"],
)
@pytest.mark.usefixtures("quiet")
def test_keypoint_rows_are_told_from_polygons(rest, box):
    write_labels(f"1 {rest}\n")
    assert read_box_set(open_data(Path("obj.data")), "train", 2)[0].objects.to_rows().tolist() == [
        pytest.approx([*box, 1])
    ]


@pytest.mark.parametrize("valid", ["valid = list.txt", "", "valid = copies"])
def test_a_run_never_validates_on_what_it_trains_on(cli, monkeypatch, valid):
    Path("copies").mkdir()
    for suffix in ("png", "txt"):
        shutil.copy(f"d/a.{suffix}", f"copies/renamed.{suffix}")
    Path("obj.data").write_text(f"train = list.txt\n{valid}\nnames = obj.names\n")
    trained, configure = set(), DetectionTask.configure

    def noting(task, *arguments):
        configure(task, *arguments)
        trained.update(picture.path.read_bytes() for picture in task.data.pictures("train"))
        assert task.epoch_size == len(trained)

    monkeypatch.setattr(DetectionTask, "configure", noting)
    cli(f"{TRAIN} -map")
    cli("detector train -resume -max_batches 8")
    rows = Path("runs/train/exp/pictures.csv").read_text().splitlines()[1:]
    validated = {Path(row.split(",")[0]).read_bytes() for row in rows}
    assert (len(trained | validated), bool(trained and validated), trained & validated) == (4, True, set())


def test_a_run_cannot_start_to_validate_on_what_it_has_trained_on(cli):
    cli(TRAIN)
    assert "has trained on the pictures" in cli("detector train -resume -map -max_batches 8", fails=True).err


@pytest.mark.parametrize(("is_capped", "score"), [(True, 0.14), (False, 1)])
def test_crowded_pictures_are_validated_without_cocos_cap(is_capped, score):
    from darknet.formats.coco import Annotation

    corners = np.array([(x, y) for x in range(0, 900, 30) for y in range(0, 750, 30)], "f")
    xywh, count = np.concatenate([corners + 10, 0 * corners + 20], 1) / 1000, len(corners)
    found = darknet.Detections(
        xywh, np.zeros(count, int), confidence=np.linspace(1, 0.5, count), box_id=np.arange(count), size=(1000, 1000)
    )
    tally = CocoTally(1, "", is_capped)
    tally.add(found, [Annotation(0, (x, y, 20, 20), 400, False) for x, y in corners.tolist()])
    assert tally.report().by_class[0, 0] == pytest.approx(score, abs=0.01)


def test_fit_keeps_a_cfgs_deliberate_choices(cli):
    settings("flip=0 hue=0 saturation=1 exposure=1.1")
    cli(f"{TRAIN} -fit -max_batches 2 -letter_box -tile 64")
    options = as_trained().options
    assert (options.flip, options.flipud, options.hsv_h, options.hsv_s, options.hsv_v) == (False, 0, 0, 0, 0.1)
    assert options.letter_box
    settings("hue=0.1 saturation=1.5")
    cli(f"{TRAIN} -fit -max_batches 2")
    assert as_trained("runs/train/exp2").options.hsv_s > 0.5


def test_short_memory_never_changes_a_deterministic_run(cli, monkeypatch):
    monkeypatch.setattr("darknet.train.loop.rows_that_fit", lambda *_: 2)
    assert "pass -subdivisions 2" in cli(f"{TRAIN} -deterministic", fails=True).err
    assert "2 subdivisions" in cli(TRAIN).err


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_a_folder_has_its_linked_pictures_and_none_of_our_results(cli, monkeypatch):
    Path("set").mkdir()
    Path("set/linked").symlink_to(Path("d").absolute())
    Path("set/loop").symlink_to(Path("set").absolute())
    monkeypatch.chdir("set")
    cli("detector train . ../m.cfg -workers 0")
    cli("detect ../m.cfg ../m.weights linked -save_crops")
    cli("detect ../m.cfg ../m.weights linked -save_dir drawn -save_crops")
    assert [picture.path.name for picture in read_picture_list(Path())] == [f"{name}.png" for name in "abcd"]


def test_a_lists_dot_paths_start_from_the_list():
    shutil.copytree("d", "other/d")
    Path("other/list.txt").write_text("./d/a.png\n")
    assert read_picture_list(Path("other/list.txt"))[0].path.samefile("other/d/a.png")


def test_a_labelme_folder_is_no_classifiers(cli, build):
    for folder in ("day", "night"):
        write_picture(Path(f"set/{folder}/a.png"), np.zeros((8, 8, 3), np.uint8))
        Path(f"set/{folder}/a.json").write_text(json.dumps({"version": "5", "shapes": [{"label": "cat"}]}))
    build("[net] width=4 height=4 channels=3 [conv] filters=2 [avgpool] [softmax]")
    assert "labelme" in cli("check set", fails=True).out
    assert "marks objects" in cli("classifier train set net.cfg", fails=True).err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.yaml", b"train: d\nval: d\nnames: [gr\xfcn, rot]\n", "x.yaml:3: this data.yaml is not in UTF-8"),
        ("x.data", b"train = gr\xfcn.txt\n", "not in UTF-8"),
        ("x.yaml", b"train:d\nval:d\n", "put a space after the colon"),
        ("x.yaml", b"train = d\n", "write a colon"),
        ("x.yaml", b"train: d\nnames:\n  0:green\n  1:red\n", "x.yaml:3"),
        ("x.yaml", b"train: d\nnames:\n0: green\n1: red\n", "indent"),
        ("x.yaml", b"train: d\nnames: green, red\n", "not a list"),
    ],
)
def test_the_real_cause_of_a_bad_data_file_is_named(cli, name, content, cause):
    Path(name).write_bytes(content)
    assert cause in cli(f"detector train {name} m.cfg", fails=True).err


@pytest.mark.parametrize("line", [TRAIN, f"{TRAIN} -tile 64", "detector map obj.data m.cfg m.weights"])
def test_many_pictures_that_fail_only_in_decoding_are_an_error(cli, line):
    for name in "ab":
        data = Path(f"d/{name}.png").read_bytes()
        Path(f"d/{name}.png").write_bytes(data[:60] + bytes(len(data) - 72) + data[-12:])
    assert "too many" in cli(line, fails=True).err


def test_a_cfgs_freeze_keeps_no_random_weights(cli):
    settings("freeze=1")
    cli(TRAIN)
    cli(f"{TRAIN} m.weights")
    assert [as_trained(f"runs/train/{name}").options.freeze for name in ("exp", "exp2")] == [0, 1]


def test_a_damaged_best_file_is_set_aside_and_the_run_saves_its_own(cli, monkeypatch):
    monkeypatch.setattr(DetectionTask, "score", lambda *_: Score(0.5, {"mAP": 0.5}, []))
    cli(f"{TRAIN} -map")
    shutil.rmtree("runs")
    Path("out/m_best.weights").write_bytes(b"damaged")
    cli(f"{TRAIN} -map out/m_last.weights -max_batches 8")
    assert (loaded("out/m_best.weights").iteration, Path("out/m_best.earlier.weights").read_bytes()) == (8, b"damaged")


@pytest.mark.parametrize(("flag", "said", "truths"), [("-map", "held out", 2), ("", "of the training pictures", 4)])
def test_map_holds_out_only_what_the_run_did(cli, flag, said, truths):
    Path("obj.data").write_text("train = list.txt\n")
    cli(f"{TRAIN} {flag}")
    result = cli("detector map obj.data m.cfg backup/m_final.weights")
    assert (said in result.err, f"unique_truth_count = {truths}" in result.out) == (True, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_no_picture_is_lost_to_a_folders_name_or_the_order_of_links():
    shutil.copytree("d", "store/day")
    shutil.copytree("d", "store/night")
    shutil.copytree("d", "set/predictions")
    for name, target in (("a", "store/day"), ("b", "store")):
        Path("set", name).symlink_to(Path(target).absolute())
    assert len(read_picture_list(Path("set"))) == 12


@needs_shared
def test_fit_starts_a_stock_network_from_its_official_weights(cli, monkeypatch):
    monkeypatch.setenv("DARKNET_MIRROR", (SHARED / "models/yolo-fastest-1.1").as_uri())
    line = "detector train obj.data yolo-fastest-1.1 -fit -size 64 -max_batches 1 -batch 2 -workers 0"
    assert "starts from random ones; pretrained" in cli(f"{line} -scratch").err
    assert not Path("cache").exists()
    assert "yolo-fastest-1.1.weights...Done!" in cli(line).err


def test_a_run_says_what_is_worth_knowing_and_no_more(cli):
    settings("burn_in=1000 best_by=fitness")
    write_labels("0 0.5 0.5 0.5 0.5\n")
    result = cli(f"{TRAIN} -map")
    assert ("within its warm-up" in result.err, "starts from random" in result.err) == (True, True)
    assert [text in result.out for text in ("name = green", "name = red", "New best mAP")] == [True, False, False]
