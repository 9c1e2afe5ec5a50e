"""The kernels' own pool. Sharing it between threads and forking are in backends/test_engine.py."""

import sys

import pytest
from support import SAMPLES, without_torch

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
