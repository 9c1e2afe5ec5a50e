"""The loader's processes."""

import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from darknet.data import loader

UNGUARDED = """
import multiprocessing
multiprocessing.set_start_method({!r})
print("the script runs")
import darknet
darknet.Trainer("obj.data", "m.cfg", workers=2, quiet=True).run()
"""


def make(iteration):
    return np.full((4, 600, 600, 3), iteration, np.uint8)[..., ::-1], np.zeros((4, iteration, 5), "f")


def test_the_next_batch_arrives_while_the_caller_is_busy(monkeypatch):
    arrived, receive = threading.Semaphore(0), loader._Worker.receive  # noqa: SLF001
    monkeypatch.setattr("darknet.data.loader._Worker.receive", lambda own: (receive(own), arrived.release())[0])
    monkeypatch.setattr(loader, "_start_method", lambda: "fork" if sys.platform == "linux" else "spawn")
    with closing(loader.load_batches(make, range(9), 2)) as batches:
        assert all(map(np.array_equal, next(batches), make(0)))
        assert [arrived.acquire(timeout=60) for _ in range(2)] == [True, True]
        assert all(map(np.array_equal, next(batches), make(1)))


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("method", ["spawn" if sys.platform == "win32" else "forkserver"])
def test_a_script_without_a_main_guard_trains_once(method):
    Path("script.py").write_text(UNGUARDED.format(method))
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (result.returncode, result.stdout, "loader" in result.stderr) == (0, "the script runs\n", False)
    assert [path.name for path in Path("runs/train").iterdir()] == ["exp"]
