"""Training on some classes, adding classes without forgetting, and the split that a run keeps."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_near, cfg_text
from task_support import DETECTORS, draw_set

import darknet
from darknet.formats.data_folder import open_data
from darknet.formats.splits import exact_fifth
from darknet.media.pictures import write_picture
from darknet.toolbox.task_branches import with_task

pytestmark = pytest.mark.usefixtures("project", "quiet")
SHORT = "-fit -max_batches 3 -batch 4 -amp 0"
ONE_TO_ONE = DETECTORS["anchor_free"].replace(
    "[anchor_free] layers=-1",
    "[route] layers=3 [conv] size=1 filters=17 activation=linear [anchor_free] top_k=9 layers=-3 one_to_many=-1",
)


def trained_detector(text, task):
    Path("old.cfg").write_text(cfg_text(text))
    net = darknet.parse_network_cfg("old.cfg")
    net = darknet.parse_network_cfg(with_task(net.sections(), net, task, 2, (0, 1))).eval()
    net.sections().write("old.cfg")
    net.save_weights("old.weights")
    Path("old.names").write_text("cat\n")
    return net


def final_network(run):
    net = darknet.parse_network_cfg(f"runs/train/{run}/old.cfg").eval()
    net.load_weights(f"runs/train/{run}/old_final.weights")
    return net


@pytest.mark.parametrize(
    ("text", "task"),
    [
        *((own, task) for own in DETECTORS.values() for task in ("boxes", "masks", "keypoints", "rotated")),
        (ONE_TO_ONE, "boxes"),
    ],
    ids=lambda value: value if len(value) < 20 else value.rpartition("[")[2][:4],
)
@torch.no_grad()
def test_kept_classes_give_the_same_rows_and_new_heads_give_only_the_new_class(cli, text, task):
    draw_set(task)
    x, old = torch.rand(1, 3, 64, 64), trained_detector(text, task)
    with torch.enable_grad():
        cli(f"detector train data.yaml old.cfg old.weights {SHORT} -keep_classes")
    before, after = old(x)[0], final_network("exp")(x)[0]
    kept, added = after[: len(before)], after[len(before) :]
    assert_near(torch.cat([kept[:, :6], kept[:, 7:]], 1), before, 1e-5)
    assert max(kept[:, 6].max(), added[:, 5].max()) < 1e-7 < added[:, 6].max()
    assert not torch.allclose(added[:, :4], kept[:, :4])
    detector = darknet.Detector("runs/train/exp")
    assert (detector.names, detector.task) == (["cat", "bar"], task)
    assert set(detector.detect("images/valid/3.png", 1e-6).class_name) == {"cat", "bar"} or text is ONE_TO_ONE


def test_classes_are_added_twice_validated_resumed_and_exported(cli):
    draw_set("rotated")
    trained_detector(DETECTORS["yolo"], "boxes")
    cli(f"detector train data.yaml old.cfg old.weights {SHORT} -keep_classes -map")
    cli("detector train -resume runs/train/exp -max_batches 5")
    assert "has none to add" in cli(f"detector train data.yaml runs/train/exp {SHORT} -keep_classes", fails=True).err
    cfg = Path("runs/train/exp/old.cfg")
    cfg.write_text(cfg.read_text().replace("[net]", "[net]\nclass_thresh=0.5,0.5"))
    cli(f"detector train obj.data runs/train/exp {SHORT} -keep_classes -classes red -name two")
    (run,) = Path("runs/train").glob("two")
    cli("export runs/train/two -format darknet -out for-c")
    assert Path("for-c.names").read_text().split() == ["cat", "bar", "red"]
    assert Path("for-c.cfg").read_text().count("[yolo]") == 3
    assert "class_thresh" not in (run / "old.cfg").read_text()


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ("old.weights -keep_classes", "needs -fit"),
        ("old.weights -fit -keep_classes -freeze 2", "excludes"),
        ("old.weights -fit -keep_classes -set freeze_statistics=0", "excludes"),
        ("-fit -keep_classes", "name its whole weights"),
        ("old.weights -fit -keep_classes -task masks", "keeps the model's task"),
        ("old.weights -fit -classes gren", "did you mean green"),
        ("old.weights -classes red,green", "add -fit"),
    ],
)
def test_what_cannot_work_is_refused(cli, flags, fault):
    trained_detector(DETECTORS["yolo"], "boxes")
    assert fault in cli(f"detector train obj.data old.cfg {flags}", fails=True).err


def test_training_says_which_classes_the_result_will_not_find(cli):
    draw_set("rotated")
    trained_detector(DETECTORS["yolo"], "boxes")
    assert "no longer find cat" in cli(f"detector train data.yaml old.cfg old.weights {SHORT}").err
    assert "no longer" not in cli(f"detector train data.yaml runs/train/exp {SHORT}").err
    Path("data.yaml").write_text(Path("data.yaml").read_text().replace("[bar]", "[bar, cat]"))
    assert "no longer find cat" in cli(f"detector train data.yaml old.cfg old.weights {SHORT}").err


def grow_set(count):
    for number in range(count):
        write_picture(Path(f"set/p{number}.png"), np.full((32, 32, 3), number, np.uint8))
        Path(f"set/p{number}.txt").write_text("0 .3 .3 .2 .2\n1 .6 .6 .3 .3\n2 .5 .5 .8 .8\n")
    Path("set/classes.txt").write_text("a\nb\nc\n")


def test_choosing_classes_equals_converting_the_set_first(cli):
    grow_set(8)
    darknet.convert_dataset("set", "two", classes=["c", "a"])
    options = {"fit": True, "validate": True, "max_batches": 2, "batch": 2, "seed": 1, "quiet": True}
    runs = [
        darknet.Trainer("set", "m.cfg", "m.weights", classes=["c", "a"], **options).run(),
        darknet.Trainer("two", "m.cfg", "m.weights", **options).run(),
    ]
    assert darknet.Detector(runs[0]).names == ["c", "a"]
    assert len({(Path(run) / "m_final.weights").read_bytes() for run in runs}) == 1
    assert "cannot change" in cli("detector train -resume runs/train/exp -classes b", fails=True).err


def test_a_run_of_an_earlier_format_keeps_its_split_in_resuming_and_scoring(cli):
    grow_set(40)
    old, new = (len(open_data("set", *splitter).pictures("valid")) for splitter in ([exact_fifth], []))
    assert old != new
    cli("detector train set m.cfg m.weights -fit -max_batches 2 -batch 2")
    shutil.copytree("runs/train/exp", "runs/train/old")
    record = json.loads(Path("runs/train/old/settings.json").read_text())
    del record["settings"]["exact_fifth"]
    Path("runs/train/old/settings.json").write_text(json.dumps(record | {"version": 2}))
    for steps in (3, 4):
        assert len(darknet.Detector("runs/train/old").evaluate("set").predictions) == old
        cli(f"detector train -resume runs/train/old -max_batches {steps}")
        assert json.loads(Path("runs/train/old/settings.json").read_text())["epoch_size"] == 40 - old
    assert len(darknet.Detector("runs/train/exp").evaluate("set").predictions) == new
