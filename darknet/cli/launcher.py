"""Starts a command once for each device of this machine, with the environment that torchrun would give it."""

import os
import signal
import socket
import subprocess
import sys
import time

import torch

from darknet.data.loader import end_with_parent

_MARK = "DARKNET_LAUNCHER"
_GRACE_SECONDS = 30


def follow_launcher() -> None:
    """If this process was launched, it ends when its launcher is killed."""
    if _MARK in os.environ:
        end_with_parent(int(os.environ[_MARK]))


def launch(command: list[str], count: int) -> int:
    """The exit status of the first process that fails, or 0."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    shared |= {_MARK: os.getpid(), "OMP_NUM_THREADS": max(torch.get_num_threads() // count, 1)}
    settings = [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(count)]
    children = [subprocess.Popen(command, env=os.environ | {k: str(v) for k, v in own.items()}) for own in settings]
    signals: list[bool] = []

    def pass_on(*_: object) -> None:
        """The first signal asks them to save; a second does not wait."""
        for child in children:
            if signals:
                child.kill()
            elif sys.platform != "win32":  # where that would kill, and the console sends Ctrl-C to each of them
                child.terminate()
        signals.append(True)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        status, deadline = 0, float("inf")
        while time.monotonic() < deadline:
            codes = [child.poll() for child in children]
            if not status and (status := next(filter(None, codes), 0)):
                deadline = time.monotonic() + _GRACE_SECONDS
            if None not in codes:
                break
            time.sleep(0.1)
        return 128 - status if status < 0 else status
    finally:
        for child in children:
            child.kill()
            child.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
