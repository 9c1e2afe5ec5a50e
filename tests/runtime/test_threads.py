"""The kernels' own pool. Sharing it between threads and forking are in backends/test_engine.py."""

import os
import sys

import pytest
import torch
from support import SAMPLES, without_torch

from darknet.runtime import threads

COUNT_THREADS = f"""
import os, cv2, numpy as np, darknet
before = set(os.listdir("/proc/self/task"))
detector = darknet.Detector({str(SAMPLES / "engine-1-detector.dkengine")!r})
seen = set()
for _ in range(20):
    detector.detect(np.zeros((9, 9, 3), np.uint8))
    seen |= set(os.listdir("/proc/self/task"))
print(len(seen - before), detector.backend.split(", ")[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize("count", [1, 3])
def test_without_torch_the_same_helpers_serve_every_call(monkeypatch, count):
    monkeypatch.setenv("OMP_NUM_THREADS", str(count))
    assert without_torch(COUNT_THREADS) == f"{count - 1} {count} threads\n"


@pytest.fixture
def container(monkeypatch, tmp_path):
    """Writes its cgroup files. The machine has 8 cores, and nothing about threads is set."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr("darknet.common.cgroups.ROOT", tmp_path)
    monkeypatch.setattr("darknet.common.cgroups.OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(threads, "cpu_quota", threads.cpu_quota.__wrapped__)
    (tmp_path / "cpu").mkdir()
    return lambda files: [(tmp_path / name).write_text(text) for name, text in files.items()]


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "20000 100000\n"}, 1),
        ({"cpu.max": "1600000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 2),
        ({"own": "0::/cpu/step\n", "cpu/cpu.max": "300000 100000\n"}, 3),  # a job's, above the process's own group
    ],
)
def test_the_default_count_follows_the_quota(container, files, count):
    container(files)
    assert threads.thread_count() == count
    os.environ["OMP_NUM_THREADS"] = "8"
    assert threads.thread_count() == 8


def test_the_command_passes_the_quota_on_to_torch(container, monkeypatch):
    counts = []
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    container({"cpu.max": "200000 100000\n"})
    threads.keep_torch_within_quota()
    assert (counts, os.environ["OMP_NUM_THREADS"]) == ([2], "2")


@pytest.mark.parametrize(
    ("settings", "spins"), [({}, "15000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)]
)
def test_openmp_spins_briefly_unless_the_user_has_chosen(monkeypatch, settings, spins):
    monkeypatch.setattr(os, "environ", dict(settings))
    monkeypatch.delitem(sys.modules, "torch")
    threads.shorten_openmp_spinning()
    assert os.environ.get("GOMP_SPINCOUNT") == spins
