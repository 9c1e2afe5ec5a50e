import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DEVICES, cfg_text
from training_support import STEP, TRAIN, loaded, saved, settings, steps

import darknet
from darknet.train.tasks.base import Score

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize("device", DEVICES)
def test_a_detector_learns_from_scratch(cli, device):
    settings("max_batches=200 learning_rate=.02 adam=1 policy=poly power=1 flip=0", "jitter=0")
    result = cli(f"{TRAIN} -map -device {device}")
    assert steps(result) == list(range(1, 201))
    assert "New best mAP!" in result.out
    assert re.findall(r"next mAP calculation at (\d+) iter", result.out) == ["100", "200"]
    assert saved() == ["m_best", "m_final", "m_last"]
    assert "(mAP@0.50) = 1.000000" in cli("detector map obj.data m.cfg out/m_best.weights").out


def test_saves_follow_the_data_file_and_ema_has_its_own(cli):
    settings("ema_alpha=.5 mosaic=1 hue=.1 subdivisions=2 angle=9", "random=1")
    Path("obj.data").write_text(Path("obj.data").read_text() + "saveweights = 3\n")
    assert "angle: no effect in training a detector" in cli(f"{TRAIN} -show_imgs").err
    assert saved() == ["m_3", "m_6", "m_ema", "m_final", "m_last"]
    assert [loaded(f"out/m_{tag}.weights").seen for tag in (3, "final")] == [12, 24]
    assert Path("out/m_ema.weights").read_bytes() != Path("out/m_final.weights").read_bytes()
    assert len(list(Path("augmented").iterdir())) == 4


def test_a_seed_gives_the_same_bytes_with_any_number_of_workers(cli):
    results = []
    for flags in ("-seed 1 -workers 0", "-seed 1 -workers 2", "-seed 2 -workers 0"):
        cli(f"detector train m.cfg obj.data -device cpu {flags}")
        results.append(Path("out/m_final.weights").read_bytes())
    assert results[0] == results[1] != results[2]


@pytest.mark.fault(1)
def test_where_a_run_starts(cli):
    cli(TRAIN)
    assert "pass -clear" in cli(f"{TRAIN} out/m_last.weights", fails=True).err
    shutil.copy("out/m_final.weights", "done.weights")
    again = cli(f"{TRAIN} done.weights")
    assert (steps(again)[0], "starting at step 0" in again.err) == (1, True)
    settings("max_batches=8")
    assert steps(cli(f"{TRAIN} out/m_final.weights")) == [7, 8]
    settings("max_batches=9")
    assert steps(cli(f"{TRAIN} out/m_final.weights -clear 1"))[0] == 1
    settings("max_batches=0")
    assert "nothing to train" in cli(TRAIN, fails=True).err


def test_a_backbone_starts_training(cli):
    settings("learning_rate=0")
    cli("partial m.cfg m.weights m.conv.1 1")
    assert "Loaded 1 layers" in cli(f"{TRAIN} m.conv.1").err
    trained, source = loaded("out/m_final.weights").layers, loaded("m.weights").layers
    assert [trained[i].weights.equal(source[i].weights) for i in range(2)] == [True, False]
    assert "can only start training" in cli("detector map obj.data m.cfg m.conv.1", fails=True).err


def test_flags_override_the_cfg_and_the_project_keeps_it(cli):
    settings("max_batches=1000 burn_in=100 policy=steps steps=800 scales=.1 subdivisions=2")
    Path("obj.data").write_text("train = list.txt\n")
    for folder in ("exp", "exp2"):
        result = cli(f"{TRAIN} -epochs 30 -batch 6 -size 16 -project runs")
        assert re.findall(STEP, result.out)[-1] == ("20", "120")
        options = darknet.parse_network_cfg(f"runs/{folder}/m.cfg").options
        assert (options.width, options.subdivisions, options.burn_in, options.steps) == (16, 3, 2, (16,))
        assert Path(f"runs/{folder}/m_final.weights").exists()


@pytest.mark.parametrize("policy", ["exp gamma=.99", "sgdr sgdr_cycle=400", "sigmoid gamma=.02 step=400", "poly"])
def test_epochs_keep_a_schedules_shape(cli, policy):
    settings(f"max_batches=1000 policy={policy}")
    cli(f"{TRAIN} -epochs 10 -project runs")
    short, long = (darknet.parse_network_cfg(cfg) for cfg in ("runs/exp/m.cfg", "m.cfg"))
    assert short.learning_rate(5) == pytest.approx(long.learning_rate(500))


@pytest.mark.fault(2)
def test_a_nan_loss_stops_the_run_and_keeps_good_weights(cli):
    settings("max_batches=90 policy=steps steps=25 scales=1e12")
    result = cli(TRAIN, fails=True)
    assert re.search(
        r"loss turned NaN .* at step 2\d; lower learning_rate.* from step 20, are in out/m_last", result.err
    )
    assert saved() == ["m_last"]
    assert loaded("out/m_last.weights").eval()(torch.rand(1, 3, 32, 32)).isfinite().all()
    kept = Path("out/m_last.weights").read_bytes()
    settings("max_batches=90 learning_rate=1e9")
    cli(TRAIN, fails=True)
    assert Path("out/m_last.weights").read_bytes() == kept


@pytest.mark.fault(4)
def test_an_unusable_backup_folder_stops_the_run_before_step_one(cli):
    Path("out").write_text("a file")
    result = cli(TRAIN, fails=True)
    assert ("backup folder" in result.err, steps(result)) == (True, [])


@pytest.mark.fault(5)
def test_a_resumed_run_must_beat_the_best_file(cli, monkeypatch):
    scores = iter([0.5, 0.5, 0.4])
    monkeypatch.setattr(
        "darknet.train.tasks.detection.DetectionTask.score",
        lambda _, net, trial: Score(0 if trial else next(scores), {"mAP": 0}, []),
    )
    cli(f"{TRAIN} -map")
    settings("max_batches=8")
    cli(f"{TRAIN} -map out/m_last.weights")
    assert [loaded(f"out/m_{tag}.weights").iteration for tag in ("best", "final")] == [6, 8]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.sweep(every=2)
def test_a_signal_to_the_whole_group_saves_and_exits(number):
    settings("max_batches=1000000")
    command = [sys.executable, "-m", "darknet", "detector", "train", "obj.data", "m.cfg"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        first = process.stdout.readline()
        os.killpg(process.pid, number)
        rest, err = process.stdout.read(), process.stderr.read()
    assert (process.returncode, "Traceback" in err) == (130, False)
    assert loaded("out/m_last.weights").iteration == len(re.findall(STEP, first + rest)) > 0


CLASSIFIER = """[net] batch=8 width=8 height=8 channels=3 adam=1 learning_rate=.05 max_batches=40
[conv] filters=2 activation=linear [avgpool] [softmax]"""


@pytest.mark.parametrize("data", ["pets", "lists.data"])
def test_a_classifier_learns_from_folders_or_lists(cli, data):
    for name, kind in zip("abcd", ["green", "red"] * 2, strict=True):
        Path(f"pets/{kind}").mkdir(parents=True, exist_ok=True)
        Path(f"pets/{kind}/{name}.png").write_bytes(Path(f"d/{name}.png").read_bytes())
    Path("pets.txt").write_text("".join(f"{path}\n" for path in Path("pets").rglob("*.png")))
    Path("lists.data").write_text("train = pets.txt\nvalid = pets.txt\nlabels = obj.names\ntop = 2\n")
    Path("c.cfg").write_text(cfg_text(CLASSIFIER))
    out = cli(f"classifier train {data} c.cfg -seed 1 -workers 0 -topk").out
    assert re.search(r"(?m)^40, 160\.000: [\d.]+, [\d.]+ avg, 0.050000 rate, [\d.]+ seconds, 320 images, ", out)
    files = f"{data} c.cfg backup/c_best.weights"
    assert cli(f"classifier valid {files} -t 2").out.splitlines()[-1] == "3: top 1: 1.000000, top 2: 1.000000"
    lines = cli(f"classifier predict {files} d/b.png").out.splitlines()
    assert [line.split(":")[0] for line in lines] == ["d/b.png", "red", "green"]
    chances = darknet.Classifier("c.cfg", "backup/c_best.weights").predict("d/b.png")
    assert lines[1] == f"red: {chances[1]:f}"
    Path("c.cfg").write_text(cfg_text(CLASSIFIER.replace("filters=2", "filters=3")))
    assert "has 2 classes, but the network has 3" in cli(f"classifier train {data} c.cfg", fails=True).err


@pytest.mark.parametrize("tokenized", [False, True])
def test_an_rnn_learns_a_text_that_needs_memory(cli, tokenized):
    text = b"aab" * 60
    Path("t.txt").write_bytes(b" ".join(b"%d" % byte for byte in text) if tokenized else text)
    Path("r.cfg").write_text(
        cfg_text(
            "[net] inputs=128 batch=8 subdivisions=2 time_steps=8 adam=1 learning_rate=.015 decay=0 max_batches=120 "
            "[gru] tanh=1 output=24 [connected] output=128 activation=linear [softmax]"
        )
    )
    flag, files = "-tokenized" * tokenized, "r.cfg backup/r_final.weights"
    assert "120: " in cli(f"rnn train r.cfg -file t.txt -seed 1 {flag}").err
    assert cli(f"rnn generate {files} -seed aab -len 12 -temp .1 -srand 1").out == "aab" * 5 + "\n"
    out = cli(f"rnn valid {files} -seed aab {flag}", stdin=Path("t.txt").read_bytes()).out
    nats, perplexity = (float(re.search(rf"{word}: (\S+)", out)[1]) for word in ("Nats", "Perplexity"))
    assert nats < 0.2  # without memory, 0.46 is the least
    assert perplexity == pytest.approx(np.exp(nats), abs=1e-3)
    assert "stdin:2: symbol 195" in cli(f"rnn valid {files}", stdin="a\né".encode(), fails=True).err
