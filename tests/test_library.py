"""What the commands do, from Python; and the commands' own use of that."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, SHARED, needs_shared
from training_support import TRAIN
from video_support import read_video, times_of_tone, with_spots, write_spot_finder, write_video

import darknet
from darknet.media.pictures import read_picture, write_picture

MODEL = "spots.cfg spots.weights"


@pytest.fixture
def detector():
    """With set/, where the model finds every green spot, and half of the red ones that are labelled in valid/."""
    write_spot_finder()
    for split, count in (("train", 3), ("valid", 2)):
        for index in range(count):
            write_picture(Path(f"set/{split}/{index}.png"), with_spots([(4 + count, 4 + index)], [(17, 11)]))
            cells = [(1, 4 + count, 4 + index), (0, 17, 11), *([(0, 17, 3)] if split == "valid" else [])]
            rows = (f"{label} {(x + 0.5) / 24} {(y + 0.5) / 16} 0.25 0.375\n" for label, x, y in cells)
            Path(f"set/{split}/{index}.txt").write_text("".join(rows))
    Path("set/classes.txt").write_text("red\ngreen\n")
    return darknet.Detector(*MODEL.split())


def test_the_notebook_runs_with_public_names_only():
    cells = json.loads((ROOT / "examples/tour.ipynb").read_text())["cells"]
    code, made = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {}
    assert set(re.findall(r"darknet\.(\w+)", code)) <= set(darknet.__all__)
    exec(code, made)
    assert (made["findings"].errors, made["scores"].map50 > 0.9, made["table"].file.nunique()) == ([], True, 32)
    assert made["counter"].counts() == {"line 1": {"right": {"ball": 1}, "left": {"crate": 1}}}
    assert len(read_video("tour/blurred.mp4")[1]) == len(read_video("tour/clip.mp4")[1])
    assert made["exported"].names == ["ball", "crate"]
    for name in ("findings", "result", "scores", "counter", "found"):
        assert (
            len(made[name].to_dataframe()) == len(made[name].to_dicts()) == made[name]._repr_html_().count("<tr>") - 1
        )


def test_arguments_come_as_other_libraries_give_them(detector):
    picture = with_spots([(5, 5)], [(15, 10)])
    for names in ({1: "b", 0: "a"}, {"0": "a", "1": "b"}, np.array(["a", "b"])):
        assert darknet.Detector(*MODEL.split(), names=names).names == ["a", "b"]
    with pytest.raises(darknet.DarknetError, match="numbers as its keys"):
        darknet.Detector(*MODEL.split(), names={"a": 0, "b": 1})
    with pytest.raises(darknet.DarknetError, match="not set"):
        darknet.Detector(*MODEL.split(), names={"a", "b"})
    found = detector.detect(picture, classes="green, red")
    assert sorted(found.class_name) == ["green", "red"]
    with pytest.raises(darknet.DarknetError, match="no class"):
        detector.detect(picture, classes="")
    drawn = found.plot(picture, notes=found.class_name, line_width=1.2)
    assert np.array_equal(drawn, found.plot(picture, notes=found.class_name.tolist(), line_width=1))


def test_an_empty_result_keeps_its_columns(detector):
    found = detector.detect("set/train/0.png")
    assert list(found[:0].to_dataframe().columns) == list(found.to_dicts()[0])


def test_a_video_may_be_closed_inside_its_block():
    with darknet.VideoWriter("out.mkv", fps=5) as video:
        video.write(with_spots([(5, 5)]))
        video.close()
    with pytest.raises(darknet.DarknetError, match="closed"):
        video.write(with_spots([(5, 5)]))
    assert len(read_video("out.mkv")[1]) == 1


def test_a_threshold_that_is_given_to_an_export_replaces_the_classes_own(cli, detector):
    cfg, dim = Path("spots.cfg"), (with_spots([(5, 5)], [(15, 10)]) * 0.72).astype(np.uint8)  # which scores 0.6
    cfg.write_text(cfg.read_text().replace("[net]", "[net]\nclass_thresh=0.1,0.9"))
    for flags, count in (("", 1), ("-thresh 0.25", 2), ("-thresh 0.8", 0)):
        cli(f"export {MODEL} -out m.onnx -nms {flags}")
        assert len(darknet.Detector("m.onnx").detect(dim)) == count
    with pytest.raises(darknet.DarknetError, match="not both"):
        detector.export("m.onnx", nms=True, thresh=0.5, thresholds={"red": 0.3})


def test_a_detector_that_was_told_how_to_resize_exports_for_opencv(detector):
    assert darknet.Detector(*MODEL.split(), letter_box=False).export("m.onnx", format="opencv").is_file()


def test_an_int8_export_scores_a_folder_on_its_validation_pictures(cli, detector):
    result = cli(f"export set {MODEL} -out m.dkengine -int8")
    assert ("mAP@0.50: 0.7500 before" in result.out, "trained on" in result.err) == (True, False)
    cli(f"export set {MODEL} -out m.dkengine -int8 -calibrate set/train -precision 0.9")
    result = cli(f"export {MODEL} set/train -out m.dkengine -int8")
    assert "pictures that the model may have trained on" in result.err


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        (f"export {MODEL} m.onnx", "put -out before"),
        (f"export {MODEL} -out m.onnx -format ncnn", "written as .param"),
        (f"export {MODEL} -format darknet -calibrate set", "for -int8"),
        ("info m.param", "only ncnn runs"),
        (f"detect {MODEL} spots.names", "put -names before"),
        (f"detector map set {MODEL} runs/lost", "no file or folder"),
    ],
)
def test_an_honest_mistake_gets_its_own_advice(cli, detector, command, advice):
    assert advice in cli(command, fails=True).err


def test_classes_without_names_are_pointed_out_before_training(cli, detector):
    Path("set/classes.txt").unlink()
    assert "the classes have no names" in "".join(darknet.check("set").warnings)
    assert "the classes have no names" in cli(f"detector new set {MODEL}").err


def test_flags_that_cannot_count_say_so(cli, detector):
    detector.export("m.dkengine")
    assert "-verbose has no effect" in cli("info m.dkengine -verbose").err
    assert "with -nms" in cli(f"export {MODEL} -format darknet -thresh 0.3", fails=True).err
    assert "-split has no effect" in cli("dataset convert set -out copy -split 0.5").err
    assert "does not validate" in cli(f"detector train set {MODEL} -fit -epochs 1 -workers 0 -val_every 1").err


def test_a_run_stands_for_its_model_in_training_and_counting(cli, detector):
    settings = {"fit": True, "epochs": 1, "workers": 0, "quiet": True}
    first = darknet.Trainer("set", *MODEL.split(), **settings).run()
    second = darknet.Trainer("set", first, **settings).run()
    assert Path(json.loads((second.folder / "settings.json").read_text())["settings"]["weights"]).samefile(
        first.weights
    )
    assert cli(f"ops {first.folder}").out == cli(f"ops {first.cfg}").out


def test_evaluate(detector):
    scores = detector.evaluate("set", nms=0.45, report="r")
    assert (scores.map50, scores.recall, scores.ap50) == pytest.approx((0.75, 4 / 6, 0.75), abs=0.01)
    assert [(row["class_name"], row["labels"], row["missed"]) for row in scores.to_dicts()] == [
        ("red", 4, 2),
        ("green", 2, 0),
    ]
    assert Path("r/report.html").exists()
    assert detector.evaluate("set", split="train").map50 == 1
    assert [detector.evaluate("set", classes=name).map50 for name in ("red", "green")] == [0.5, 1]
    assert detector.evaluate("set", iou_thresh=0.75).map50 is None
    detector.names = ["red", "green"]
    assert detector.evaluate("set").map50 == 0


def test_map_writes_its_scores_and_compares_models(cli, detector):
    detector.export("m.dkengine")
    cli(f"rgbgr {MODEL} swapped.weights")
    for _ in range(2):
        out = cli(f"detector map set {MODEL} swapped.weights m.dkengine -out o.json -csv o.csv -names spots.names").out
    records = json.loads(Path("o.json").read_text())
    assert {own["model"]: own["map"] for own in records} == {
        "spots.weights": 0.75,
        "swapped.weights": 0.5,
        "m.dkengine": 0.75,
    }
    assert records[0]["classes"] == detector.evaluate("set").to_dicts()
    assert len(list(csv.DictReader(Path("o.csv").read_text().splitlines()))) == 6
    assert re.search(r"swapped.weights +0.5000", out)
    out = cli(f"detector map set {MODEL} -split train -classes red -nms 0.3").out
    assert ("unique_truth_count = 3" in out, "green" in out, "NMS 0.3" in out) == (True, False, True)


@pytest.mark.parametrize("name", ["m.dkengine", "m.onnx"])
def test_an_export_is_the_detector_as_it_was_opened(cli, detector, name):
    opened = darknet.Detector(*MODEL.split(), ["a", "b"], size=(48, 64), tile=80, letter_box=True)
    exported = darknet.Detector(opened.export(name))
    assert (exported.model.resize, exported.names) == (opened.model.resize, ["a", "b"])
    assert "48 x 64, letterbox, in tiles of 80\n2 classes: a, b" in cli(f"info {name}").out
    cli(f"export {MODEL} -out {name} -size 64x32")
    assert darknet.Detector(name).model.resize.size == (64, 32)


@pytest.mark.usefixtures("project")
def test_a_runs_folder_is_a_model(cli):
    cli(f"{TRAIN} -name one")
    expected = darknet.Detector("runs/train/one/m.cfg", "out/m_final.weights").detect("d/a.png", 0.01)
    assert darknet.Detector("runs/train/one").detect("d/a.png", 0.01) == expected
    assert len(cli("detect runs/train/one d/a.png -thresh 0.01").out.splitlines()) == 1 + len(expected)
    for line in (
        "detector map obj.data runs/train/one",
        "export runs/train/one -out m.dkengine",
        "info runs/train/one",
    ):
        cli(line)


@needs_shared
def test_a_checkpoint_is_a_model(cli):
    checkpoint, picture = SHARED / "models/yolov5n.pt", SHARED / "images/dog.jpg"
    assert "dog" in darknet.Detector(checkpoint).detect(picture).class_name
    assert "dog: " in cli("detect", checkpoint, picture).out
    cli("export -format engine -size 64", checkpoint)
    assert darknet.Detector("yolov5n.dkengine").names[16] == "dog"


def test_detections_know_their_file(detector):
    sources = ["set/valid/0.png", with_spots([(3, 3)]), Path("set/valid/1.png")]
    expected = [Path("set/valid/0.png"), None, Path("set/valid/1.png")]
    assert [found.path for found in detector.detect_many(iter(sources))] == expected
    assert [detector.detect(source)[:1].to_dicts()[0].get("file") for source in sources] == [
        own and str(own) for own in expected
    ]


@pytest.mark.parametrize("flags", ["", "-track", "-track -dontdraw_bbox"])
def test_blur_covers_an_object_that_has_no_track_yet(cli, detector, flags):
    frames = [with_spots([(5, 5)] if index == 2 else []) for index in range(6)]
    write_video("clip.mp4", frames, np.arange(6) / 25)
    cli(f"detector demo {MODEL} clip.mp4 -dont_show -dontdraw_fps -blur -prefix f {flags}")
    assert 0 < read_picture("f_00000003.jpg").max() < 128
    assert [found.plot(frame, blur=True).max() < 128 for frame, found in detector.track("clip.mp4")] == [True] * 6


def test_blur_changes_nothing_outside_the_boxes(detector):
    noise = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    is_changed = (detector.detect(with_spots([(0, 5)])).plot(noise, blur=True) != noise).any(2)
    assert (is_changed[10:34, :14].all(), is_changed[:9].any(), is_changed[:, 15:].any()) == (True, False, False)


def test_a_written_video_has_its_models_timing_and_sound(detector):
    write_video("clip.mp4", [with_spots()] * 5, times := [0, 0.1, 0.2, 1, 2], tone_from=1)
    for _ in range(2):
        with darknet.VideoWriter("o.mp4", like="clip.mp4") as video:
            for frame, _ in detector.stream("clip.mp4"):
                video.write(frame)
    assert (read_video("o.mp4")[2], times_of_tone("o.mp4")[0]) == (pytest.approx(times), pytest.approx(1, abs=0.1))
    with pytest.warns(darknet.DarknetWarning, match="earlier"), darknet.VideoWriter("clip.mp4", fps=2) as video:
        video.write(with_spots())
    assert sorted(path.name for path in Path().glob("*.mp4")) == ["clip.earlier.mp4", "clip.mp4", "o.mp4"]


def test_totals_and_quiet(cli, detector):
    result = cli(f"detect {MODEL} set -quiet")
    assert (result.out, "Detections in all: 5 green, 5 red" in result.err) == ("", True)
    write_video("clip.mp4", [with_spots([(3 + n, 3)]) for n in range(9)], np.arange(9) / 10)
    result = cli(f"detector demo {MODEL} clip.mp4 -dont_show -track -quiet")
    assert ("Objects" in result.out, "Tracks in all: 1 green" in result.err) == (False, True)


def test_names_stay_text_in_a_notebook(detector):
    detector.names = ["<img src=x>", "red"]
    assert "<img" not in detector.detect("set/valid/0.png")._repr_html_()


def test_misuse_is_explained(cli, detector):
    Path("own.onnx").write_text("a user's")
    calls = {
        "not int": lambda: darknet.Detector(3),
        "not list": lambda: detector.evaluate([]),
        "train or valid": lambda: detector.evaluate("set", "test"),
        "takes paths": lambda: darknet.check(3),
        "ends in": lambda: detector.export("m.tflite"),
        "no option dynamic": lambda: detector.export("m.dkengine", dynamic=True),
        "only copy": lambda: detector.export("own.onnx"),
        "two different points": lambda: darknet.Counter(lines=(0.5, 0, 0.5, 1)),
        "needs track ids": lambda: darknet.Counter().update(detector.detect(with_spots())),
        "a video file": lambda: darknet.VideoWriter("o.mp4", like="absent.mp4"),
    }
    for cause, call in calls.items():
        with pytest.raises(darknet.DarknetError, match=cause):
            call()
    lines = {
        f"export {MODEL} -out m.tflite": "not written",
        "info spots.weights": "name their cfg",
        f"detect {MODEL} -iou 0.5": "-nms",
    }
    for line, cause in lines.items():
        assert cause in cli(line, fails=True).err


@pytest.mark.parametrize(
    ("side", "own_key", "flags", "expected"),
    [(0.2, "", "", 1), (0.9, "rect=1", "", 0), (0.9, "", "-set rect=1", 1), (0.2, "rect=0", "", 0)],
)
def test_fitting_keeps_the_padding_around_large_objects(cli, detector, side, own_key, flags, expected):
    for path in Path("set/train").glob("*.txt"):
        path.write_text(f"0 0.5 0.5 {side} {side}\n")
    cfg = Path("spots.cfg")
    cfg.write_text(cfg.read_text().replace("[net]", f"[net]\nletter_box=1\ninterpolation=opencv\n{own_key}"))
    cli(f"detector new set {MODEL} -out fitted {flags}")
    assert darknet.parse_network_cfg("fitted.cfg").options.rect == expected
