"""Runs that are moved, copied or damaged, runs that share a backup folder, and mishaps beside the training."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SAMPLES
from training_support import COMMAND, TRAIN, Interrupt, loaded, rows, settings, steps

import darknet
from darknet.data.loader import load_batches

RESUME = f"{TRAIN} -resume"
RUN = Path("runs/train/exp")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(project):
    Path("obj.data").write_text(Path("obj.data").read_text() + "savelast = 2\n")
    settings("max_batches=8")
    files = list(Path().iterdir())
    Path("first").mkdir()
    for path in files:
        path.rename("first" / path)
    os.chdir("first")


def stop_at(step, **more):
    with pytest.raises(KeyboardInterrupt):
        darknet.Trainer("obj.data", "m.cfg", callbacks=[Interrupt(step)], quiet=True, **{"seed": 1, **more}).run()


def as_format_1():
    record = json.loads((RUN / "settings.json").read_text())
    del record["folder"]
    (RUN / "settings.json").write_text(json.dumps(record | {"version": 1}))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).absolute().rglob("*") if path.is_file()}


@pytest.mark.parametrize("line", [RESUME, "detector train -resume", f"detector train -resume {RUN}"])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("backup_is_absolute", [False, True])
@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
@pytest.mark.sweep(every=5)
def test_a_run_goes_with_its_project(cli, carry, backup_is_absolute, version, line):
    if backup_is_absolute:
        Path("obj.data").write_text(Path("obj.data").read_text().replace("= out", f"= {Path('out').absolute()}"))
    stop_at(5)
    if version == 1:
        as_format_1()
    original, before = Path.cwd(), contents(".")
    os.chdir(carry(original, original.with_name("second")))
    assert steps(cli(line)) == [5, 6, 7, 8]
    assert (loaded("out/m_last.weights").iteration, loaded("out/m_final.weights").iteration) == (8, 8)
    assert contents(original) == (before if carry is shutil.copytree else {})


def test_a_copy_of_the_run_alone_keeps_to_its_own_folder(cli):
    stop_at(5)
    before = contents("out")
    shutil.copytree(RUN, "../elsewhere")
    cli("detector train -resume ../elsewhere")
    assert (contents("out"), loaded("../elsewhere/m_last.weights").iteration) == (before, 8)


@pytest.mark.parametrize("mishap", ["checkpoint.pt", "settings.json", "damaged settings", "runs"])
def test_resume_never_starts_again_over_the_only_weights(cli, mishap):
    stop_at(5)
    if mishap == "runs":
        shutil.rmtree("runs")
    elif mishap == "damaged settings":
        (RUN / "settings.json").write_text("{")
    else:
        (RUN / mishap).unlink()
    before = contents("out")
    cli(RESUME, fails=True)
    assert contents("out") == before
    if mishap in ("checkpoint.pt", "runs"):
        assert steps(cli(f"{TRAIN} out/m_last.weights")) == [5, 6, 7, 8]


@pytest.mark.parametrize("version", [1, 2])
def test_a_resumed_run_spares_a_later_ones_weights(cli, version):
    stop_at(5)
    if version == 1:
        as_format_1()
    stop_at(3, seed=2)
    before = Path("out/m_last.weights").read_bytes()
    assert "another run's, so they stay" in cli(f"detector train -resume {RUN}").err
    assert (Path("out/m_last.weights").read_bytes(), loaded(RUN / "m_last.weights").iteration) == (before, 8)


def test_a_second_job_that_always_says_resume_spares_the_first(cli):
    cli(f"{RESUME} -name one")
    before = contents("out")
    assert steps(cli(f"{RESUME} -name two -lr 0.002")) == list(range(1, 9))
    assert (contents("out"), loaded("runs/train/two/m_final.weights").iteration) == (before, 8)


def test_a_resumed_run_replaces_what_it_was_started_over(cli):
    cli(TRAIN)
    earlier = Path("out/m_final.weights").read_bytes()
    stop_at(5, seed=2)
    cli("detector train -resume")
    assert earlier != Path("out/m_final.weights").read_bytes() == Path("runs/train/exp2/m_final.weights").read_bytes()


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_run_goes_on_and_knows_its_weights(cli, version):
    """The sample was cut off at step 5 of 8, in another place."""
    shutil.copytree(SAMPLES / f"run-{version}", ".", dirs_exist_ok=True)
    assert json.loads((RUN / "settings.json").read_text())["version"] == version
    assert torch.load(RUN / "checkpoint.pt")["version"] == version - 1
    assert steps(cli(RESUME)) == [5, 6, 7, 8]
    assert loaded("out/m_last.weights").iteration == 8


def test_locked_logs_and_charts_cost_no_training(cli, monkeypatch):
    """As on Windows, where an open file can be neither appended to nor replaced. It is closed before the last step."""
    locked, real_open, real_replace = {".csv", ".png", ".jpg"}, Path.open, Path.replace

    def refuse(path):
        if "runs" in path.parts and path.suffix in locked:
            raise PermissionError(13, "Permission denied")

    def unlock(_, step):
        if step.iteration == 7:
            locked.discard(".csv")

    monkeypatch.setattr(Path, "open", lambda path, *rest, **more: refuse(path) or real_open(path, *rest, **more))
    monkeypatch.setattr(Path, "replace", lambda path, target: refuse(target) or real_replace(path, target))
    (callback := darknet.Callback()).on_step = unlock
    with pytest.warns(darknet.DarknetWarning) as caught:
        darknet.Trainer("obj.data", "m.cfg", callbacks=[callback], validate=True, quiet=True).run()
    assert any("results.csv: cannot write" in str(warning.message) for warning in caught)
    assert [int(row["step"]) for row in rows()] == list(range(1, 9))


def large_batch(iteration):
    return np.full(300_000, iteration), np.zeros(1)


def test_loader_processes_that_are_killed_in_mid_transfer_lose_no_batch():
    numbers = []
    with pytest.warns(darknet.DarknetWarning) as caught:  # noqa: PT031
        for pixels, _ in load_batches(large_batch, range(3, 20), workers=2):
            numbers.append(pixels[-1])
            time.sleep(0.02)
            for child in multiprocessing.active_children():
                child.kill()
    assert numbers == list(range(3, 20))
    assert "lower -workers" in str(caught[-1].message)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("nohup", [False, True])
def test_a_closed_terminal_stops_a_run_as_sigterm_does(nohup):
    def dispose():
        signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)

    command = [*COMMAND, *TRAIN.split(), "-max_batches", "60" if nohup else "5000", "-threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, preexec_fn=dispose) as run:
        step = int(next(line for line in run.stdout if line.startswith(b" 3: ")).split(b":")[0])
        run.send_signal(signal.SIGHUP)
        run.stdout.read()
    assert (run.returncode, loaded("out/m_last.weights").iteration >= step) == (0 if nohup else 130, True)
