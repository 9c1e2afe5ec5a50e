"""Nothing is lost: checkpoints, -resume, kills and full disks. Rows 4 to 6 and 19 of the users' faults are here."""

import errno
import json
import os
import pickle
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from support import IS_EXHAUSTIVE, ROOT, cfg_text, seeds
from training_support import COMMAND, TRAIN, Interrupt, loaded, rows, saved, settings, steps

import darknet
from darknet.train.tasks.base import Score
from darknet.train.tasks.detection import DetectionTask

pytestmark = pytest.mark.usefixtures("project")
BUSY = (
    "max_batches=24 optimizer=adamw policy=onecycle burn_in=3 ema_decay=.9 ema_ramp=4 "
    "shuffle=1 augment=yolov5 val_every=5"
)


def with_dropout(net):
    settings(net)
    Path("m.cfg").write_text(Path("m.cfg").read_text().replace("activation=leaky\n", "activation=leaky\n[dropout]\n"))
    Path("obj.data").write_text(Path("obj.data").read_text().replace("backup = out", "savelast = 4"))


def results_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.suffix in (".weights", ".csv")}


@pytest.mark.parametrize(
    ("keys", "step", "event"),
    [
        (BUSY, 2, "on_step"),  # before any checkpoint
        (BUSY, 14, "on_step"),
        (BUSY, 15, "on_save"),
        (BUSY, 15, "on_validation"),
        (BUSY, 24, "on_validation"),
        ("max_batches=12 policy=random ema_alpha=.5 mosaic=1", 11, "on_step"),
    ],
)
@pytest.mark.sweep(every=2)
def test_a_resumed_run_equals_an_unbroken_one(cli, keys, step, event):
    with_dropout(keys)
    cli(f"{TRAIN} -map -device cpu -name whole")
    with pytest.raises(KeyboardInterrupt):
        darknet.Trainer(
            "obj.data", "m.cfg", seed=1, validate=True, device="cpu", callbacks=[Interrupt(step, event)]
        ).run()
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    cli("detector train -resume ../runs/train/exp")
    assert results_of("../runs/train/exp") == results_of("../runs/train/whole")
    again = cli("detector train -resume -project ../runs/train")
    assert (steps(again), "already finished" in again.err) == ([], True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_kills_at_random_moments_change_no_byte():
    with_dropout(f"{BUSY.replace('=24', '=200' if IS_EXHAUSTIVE else '=70').replace('val_every=5', 'val_every=9')}")
    command = [*COMMAND, "detector", "train", "obj.data", "m.cfg", "-map", "-deterministic", "-workers", "1", "-resume"]
    subprocess.run([*command, "-name", "whole"], check=True, capture_output=True)
    rng = random.Random(0)
    for _kill in seeds(10):
        with subprocess.Popen(
            [*command, "-name", "killed"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            for _ in range(rng.randrange(1, 20)):
                process.stdout.readline()
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
            process.stdout.read()  # this ends only when the loader's process has ended too
        assert process.returncode < 0
    subprocess.run([*command, "-name", "killed"], check=True, capture_output=True)
    assert results_of("runs/train/killed") == results_of("runs/train/whole")
    assert not list(Path("runs").rglob("*.part"))


def test_a_classifier_and_an_rnn_resume_too(cli):
    Path("t.txt").write_text("abcab" * 30)
    Path("v.txt").write_text("cabab" * 30)
    for name in "ab":
        shutil.copytree("d", f"pets/{name}")
    Path("r.cfg").write_text(
        cfg_text(
            "[net] inputs=128 batch=4 subdivisions=2 time_steps=3 max_batches=8 val_every=3 "
            "[lstm] output=4 [connected] output=128 [softmax]"
        )
    )
    Path("c.cfg").write_text(
        cfg_text(
            "[net] width=8 height=8 channels=3 batch=4 max_batches=8 val_every=3 [conv] filters=2 [avgpool] [softmax]"
        )
    )
    for kind, data, cfg, more in (
        ("rnn", "t.txt", "r.cfg", {"valid": "v.txt"}),
        ("classifier", "pets", "c.cfg", {"validate": True}),
    ):
        more |= {"seed": 1, "project": kind, "quiet": True, "device": "cpu"}
        with pytest.warns(darknet.DarknetWarning) if kind == "classifier" else torch.no_grad():
            whole = darknet.Trainer(data, cfg, **more).run()
        with pytest.raises(KeyboardInterrupt):
            darknet.Trainer(data, cfg, callbacks=[Interrupt(5)], **more).run()
        assert "from step 3" in cli(f"{kind} train -resume -project {kind}").err
        assert results_of(f"{kind}/exp2") == results_of(whole.folder)


@pytest.mark.parametrize("longer", ["-resume -max_batches 12", "-resume", "out/m_last.weights"])
@pytest.mark.fault(5, 6)
def test_a_longer_run_keeps_its_momentum_and_its_history(cli, longer):
    settings("max_batches=12")
    cli(f"{TRAIN} -project whole")
    expected = Path("out/m_final.weights").read_bytes()
    settings("max_batches=6")
    cli(TRAIN)
    if "max_batches" not in longer:
        settings("max_batches=12")
    assert steps(cli(f"{TRAIN} {longer}")) == list(range(7, 13))
    assert Path("out/m_final.weights").read_bytes() == expected
    assert rows(f"runs/train/exp{'' if 'resume' in longer else 2}") == rows("whole/exp")


@pytest.mark.parametrize("later", [0.0, 0.4])
@pytest.mark.fault(5)
def test_the_best_score_survives_a_resume(cli, monkeypatch, later):
    scores = iter([0.5 * bool(later), later, 0])  # the last is for the charts, from the run's own copy
    monkeypatch.setattr(
        DetectionTask, "score", lambda _, net, trial: Score(0 if trial else next(scores), {"mAP": 0}, [])
    )
    cli(f"{TRAIN} -map")
    Path("out/m_best.weights").write_text("marker")
    assert steps(cli(f"{TRAIN} -map -resume -max_batches 7")) == [7]
    assert Path("out/m_best.weights").read_text() == "marker"


@pytest.mark.fault(19)
def test_validation_is_tried_before_step_one_and_a_save_comes_before_each(cli, monkeypatch):
    def score(_, net, trial):
        if trial == fails_in_trial:
            raise darknet.DarknetError("validation broke")
        return Score(0, {}, [])

    monkeypatch.setattr(DetectionTask, "score", score)
    fails_in_trial = True
    assert steps(cli(f"{TRAIN} -map", fails=True)) == []
    fails_in_trial = False
    cli(f"{TRAIN} -map -val_every 4", fails=True)
    assert loaded("out/m_last.weights").iteration == 4
    monkeypatch.setattr(DetectionTask, "score", lambda *_: Score(0, {"mAP": 0}, []))
    assert steps(cli("detector train -resume")) == [5, 6]


@pytest.mark.parametrize("good_writes", [0, 1])
def test_a_full_disk_leaves_the_previous_save_whole(cli, monkeypatch, good_writes):
    cli(TRAIN)
    before, fsync, writes = Path("out/m_last.weights").read_bytes(), os.fsync, []

    class FillDisk(darknet.Callback):
        def on_step(self, trainer, step):
            monkeypatch.setattr(os, "fsync", full)

    def full(file):
        writes.append(file)
        if len(writes) > good_writes:
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(darknet.DarknetError, match="No space left"):
        darknet.Trainer(resume=True, max_batches=8, callbacks=[FillDisk()]).run()
    monkeypatch.setattr(os, "fsync", fsync)
    assert (Path("out/m_last.weights").read_bytes(), saved()) == (before, ["m_final", "m_last"])
    cli("detector train -resume")
    assert loaded("out/m_last.weights").iteration == 8


class Planted:
    def __reduce__(self):
        return Path("planted").write_text, ("x",)


def test_bad_checkpoints_and_clashing_settings_are_refused(cli):
    assert "no run here to resume" in cli("detector train -resume", fails=True).err
    cli(TRAIN)
    assert "batch=None, which cannot change" in cli("detector train -resume -batch 2", fails=True).err
    assert "width cannot change" in cli("detector train -resume -set width=64", fails=True).err
    path = Path("runs/train/exp/checkpoint.pt")
    good, content = path.read_bytes(), torch.load(path, weights_only=True)
    place = good.index(content["weights"]["layers.0.weights"].numpy().tobytes())
    for damaged in (b"", good[:-200], good[:place] + b"\1\2" + good[place + 2 :], pickle.dumps(Planted())):
        path.write_bytes(damaged)
        assert "damaged" in cli("detector train -resume", fails=True).err
    torch.save(content | {"average": Planted()}, path)
    assert "damaged" in cli("detector train -resume", fails=True).err
    assert not Path("planted").exists()
    torch.save(content | {"version": 99}, path)
    assert "from a later release" in cli("detector train -resume", fails=True).err


def test_a_run_cannot_be_resumed_while_it_is_running():
    class Intruder(darknet.Callback):
        def on_start(self, trainer):
            self.result = subprocess.run([*COMMAND, "detector", "train", "-resume"], capture_output=True, text=True)

    darknet.Trainer("obj.data", "m.cfg", callbacks=[intruder := Intruder()], quiet=True).run()
    assert (intruder.result.returncode, "still being trained" in intruder.result.stderr) == (1, True)


def test_a_stored_run_of_format_1_goes_on_to_its_recorded_end(cli):
    """The sample was cut off at step 14 of 24, with this project's pictures, and has since moved."""
    stored = ROOT / "tests/formats/run-1"
    shutil.copytree(stored, "moved")
    assert json.loads(Path("moved/settings.json").read_text())["version"] == 1
    assert steps(cli("detector train obj.data m.cfg -resume moved -device cpu")) == list(range(13, 25))
    ours, recorded = (darknet.parse_network_cfg("moved/m.cfg") for _ in range(2))
    ours.load_weights("moved/m_final.weights")
    recorded.load_weights(stored.with_name("run-1-end.weights"))
    for own, expected in zip(ours.state_dict().values(), recorded.state_dict().values(), strict=True):
        assert torch.allclose(own, expected, atol=1e-3)
    assert [int(row["step"]) for row in rows("moved")] == list(range(1, 25))


def test_files_in_darknets_default_folder_are_guarded_too(cli, monkeypatch):
    scores = iter([0.5, 0.5, 0.4])
    monkeypatch.setattr(
        DetectionTask, "score", lambda _, net, trial: Score(0 if trial else next(scores), {"mAP": 0}, [])
    )
    Path("obj.data").write_text("train = list.txt\nvalid = list.txt\n")
    cli(f"{TRAIN} -map")
    cli(f"{TRAIN} -map backup/m_last.weights -max_batches 8")
    assert [loaded(f"{folder}/m_best.weights").iteration for folder in ("backup", "runs/train/exp2")] == [6, 6]
    cli(f"{TRAIN} -lr 1e20", fails=True)
    assert "pass -resume to go on" in cli(f"{TRAIN} backup/m_last.weights -fit", fails=True).err
    assert loaded("backup/m_last.weights").iteration == 8
