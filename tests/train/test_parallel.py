"""Two real processes on gloo."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import assert_near
from training_support import COMMAND, TRAIN, loaded, rows, settings

pytestmark = pytest.mark.usefixtures("project")
two_gpus = [pytest.mark.cuda, pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")]


def torchrun():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        "-m",
        "darknet",
    ]


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


@pytest.mark.parametrize(
    ("launcher", "alone", "together"),
    [
        (torchrun, "-subdivisions 2", "-device cpu"),
        (COMMAND.copy, "", "-device cpu,cpu -sync_bn"),
        (
            COMMAND.copy,
            "-subdivisions 4 -freeze 1 -clip_norm .5",
            "-device cpu,cpu -subdivisions 4 -freeze 1 -clip_norm .5",
        ),
        pytest.param(COMMAND.copy, "-subdivisions 2", "-gpus 0,1", marks=two_gpus),
    ],
)
@pytest.mark.sweep(every=4)
def test_two_processes_make_the_update_of_one(cli, launcher, alone, together):
    settings("learning_rate=.01 batch=8 max_batches=4 ema_decay=.5")
    cli(f"{TRAIN} m.weights -map -device cpu -project one {alone}")
    expected, start = loaded("out/m_last.weights"), loaded("m.weights").state_dict()
    result = subprocess.run(
        [*launcher(), *f"{TRAIN} m.weights -map -project two {together}".split()], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert (result.stdout.count("avg loss"), result.stdout.count("COCO AP"), os.listdir("two")) == (4, 1, ["exp"])  # noqa: PTH208
    actual = loaded("out/m_last.weights")
    assert actual.seen == expected.seen == 32
    for name, tensor in expected.state_dict().items():
        assert_near(
            actual.state_dict()[name] - start[name], tensor - start[name], 1e-2 if "gpus" in together else 1e-3, name
        )
    assert_near(*([float(row["train/loss"]) for row in rows(f"{name}/exp")] for name in ("two", "one")), 1e-3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_signal_stops_both_at_one_step_and_an_error_is_told_once(cli):
    settings("max_batches=1000000")
    command = [*COMMAND, *TRAIN.split(), "-device", "cpu,cpu"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        first = process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        count, err = (first + process.stdout.read()).count("avg loss"), process.stderr.read()
    assert (process.returncode, "Traceback" in err, loaded("out/m_last.weights").iteration) == (130, False, count)
    assert f"from step {count}" in cli(f"detector train -resume -device cpu -max_batches {count + 1}").err
    result = subprocess.run([*command, "-batch", "3"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("cannot be shared equally"), "Traceback" in result.stderr) == (
        1,
        1,
        False,
    )


def test_map_and_detect_share_their_pictures_and_merge_the_results(cli):
    Path("broken.png").write_bytes(Path("d/a.png").read_bytes()[:60])
    Path("many.txt").write_text("".join(f"d/{name}.png\n" for name in "abcd" * 17) + "broken.png\nd/b.png\nd/a.png\n")

    def together(line):
        return subprocess.run([*torchrun(), *line.split()], capture_output=True, text=True)

    line = "detector map obj.data m.cfg m.weights -thresh 0.1"
    assert together(line).stdout == cli(line).out
    line = "detector test obj.data m.cfg m.weights many.txt -thresh 0.2 -out {0}.json -csv {0}.csv -save_dir {0}"
    alone, shared = cli(line.format("one"), fails=True), together(line.format("two"))
    assert (shared.returncode, shared.stderr.count("error: many.txt:69"), "%" in alone.out) == (1, 1, True)
    assert re.sub("in .* milli", "", shared.stdout) == re.sub("in .* milli", "", alone.out)
    for name in ("{}.json", "{}.csv", "{}/d-17.jpg"):
        assert Path(name.format("two")).read_bytes() == Path(name.format("one")).read_bytes()
