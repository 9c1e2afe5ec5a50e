"""Trains under torchrun on two hosts, kills one in mid-run, resumes, and compares the result with an unbroken run's.
Then both hosts share `detector map`. The hosts are network namespaces that only a virtual cable joins, so nothing
leaves this machine. It needs Linux, root and `ip`.

python -m tools.check_multinode
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tools.draw_shapes import draw_data_set

HOSTS = [f"darknet{os.getpid()}-{rank}" for rank in range(2)]
ADDRESSES = ["192.0.2.1", "192.0.2.2"]  # of the range that is reserved for examples
CABLE = "cable"
STEPS, KILLED_AT = 130, 110  # a checkpoint is written at step 100
TRAIN = f"detector train shapes.data yolo-demo -seed 1 -workers 0 -device cpu -max_batches {STEPS} -map"
_PATIENCE = 300  # seconds


def _ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


@contextmanager
def _two_hosts() -> Iterator[None]:
    try:
        for host in HOSTS:
            _ip(f"netns add {host}")
        _ip(f"link add {CABLE} netns {HOSTS[0]} type veth peer name {CABLE} netns {HOSTS[1]}")
        for host, address in zip(HOSTS, ADDRESSES, strict=True):
            _ip(f"-n {host} address add {address}/24 dev {CABLE}")
            _ip(f"-n {host} link set {CABLE} up")
            _ip(f"-n {host} link set lo up")
        yield
    finally:
        for host in HOSTS:
            _kill(host)
            subprocess.run(["ip", "netns", "delete", host])


def _kill(host: str) -> None:
    for pid in subprocess.run(["ip", "netns", "pids", host], capture_output=True).stdout.split():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(int(pid)).kill()


def _start(line: str, folder: Path) -> list[subprocess.Popen[str]]:
    environment = os.environ | {"GLOO_SOCKET_IFNAME": CABLE, "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    processes = []
    for rank, host in enumerate(HOSTS):
        torchrun = f"-m torch.distributed.run --nnodes=2 --node-rank={rank} --master-addr={ADDRESSES[0]} -m darknet"
        command = ["ip", "netns", "exec", host, sys.executable, *torchrun.split(), *line.split()]
        processes.append(
            subprocess.Popen(
                command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )
        )
    return processes


def _run(line: str, folder: Path) -> str:
    """What the first host prints."""
    outputs = []
    for process in _start(line, folder):
        output, errors = process.communicate(timeout=_PATIENCE)
        if process.returncode:
            sys.exit(f"failed: {line}\n{errors[-3000:]}")
        outputs.append(output)
    return outputs[0]


def _train_until_a_host_dies(line: str, folder: Path) -> None:
    first, second = _start(line, folder)
    assert first.stdout
    if not any(printed.startswith(f" {KILLED_AT}:") for printed in first.stdout):
        sys.exit(f"the run ended too early:\n{first.communicate()[1][-3000:]}")
    _kill(HOSTS[1])
    second.communicate()
    errors = first.communicate(timeout=_PATIENCE)[1]
    if not first.returncode or "another process of this run has ended" not in errors:
        sys.exit(f"the first host did not report the loss of the second:\n{errors[-3000:]}")


def check(scratch: Path) -> None:
    draw_data_set(scratch, {"train": 64, "valid": 9})
    _run(f"{TRAIN} -project runs -name whole", scratch)
    _train_until_a_host_dies(f"{TRAIN} -project runs -name broken", scratch)
    resumed = _run("detector train -resume runs/broken -device cpu", scratch)
    first_step = next(line.split(":")[0].strip() for line in resumed.splitlines() if "avg loss" in line)
    if int(first_step) <= 100:
        sys.exit(f"the run resumed at step {first_step}, before its last checkpoint")
    whole, broken = (next((scratch / "runs" / name).rglob("*final.weights")) for name in ("whole", "broken"))
    if whole.read_bytes() != broken.read_bytes():
        sys.exit("the resumed run's weights differ from the unbroken run's")
    print(f"A host was killed at step {KILLED_AT}. Resumed from step {first_step}, the run gives the same weights.")

    line = f"detector map shapes.data yolo-demo {whole} -device cpu"
    alone = subprocess.check_output(
        [sys.executable, "-m", "darknet", *line.split()], cwd=scratch, text=True, stderr=subprocess.DEVNULL
    )
    if _run(line, scratch) != alone:
        sys.exit("detector map gives other scores on two hosts than on one")
    print("detector map gives the same scores on two hosts as on one.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, _two_hosts():
        check(Path(name))
