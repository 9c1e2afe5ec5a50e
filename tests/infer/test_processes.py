"""Detectors that are pickled, and processes that fork."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import darknet

pytestmark = pytest.mark.usefixtures("project")
FORKS = """
import os, signal, sys, threading, numpy as np, darknet
detector = darknet.Detector(*sys.argv[1:], device="cpu")
picture = np.random.default_rng(0).integers(256, size=(600, 800, 3), dtype=np.uint8)
expected = detector.detect(picture).confidence

def detect_for_ever():
    while True:
        detector.detect(picture)

sys.setswitchinterval(1e-5)
threading.Thread(target=detect_for_ever, daemon=True).start()
for _ in range(25):
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(not np.allclose(detector.detect(picture).confidence, expected))
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


@pytest.mark.parametrize("model", ["m.cfg m.weights", "m.dkengine", "m.onnx"])
def test_a_copy_of_a_detector_finds_the_same(cli, model):
    for name in ("m.dkengine", "m.onnx"):
        cli(f"export m.cfg m.weights -out {name}")
    detector = darknet.Detector(*model.split(), names=["x", "y"], letter_box=True, augment="onnx" not in model)
    picture, pickled = Path("d/a.png").absolute(), pickle.dumps(detector.detect)
    expected = detector.detect(picture).xyxy
    os.chdir("d")
    assert copy.deepcopy(detector).names == ["x", "y"]
    for detect in (pickle.loads(pickled), copy.deepcopy(detector).detect):
        assert np.array_equal(detect(picture).xyxy, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.parametrize(
    ("model", "kernels"), [("m.cfg m.weights", ""), ("m.cfg m.weights", "torch"), ("m.dkengine", ""), ("m.onnx", "")]
)
@pytest.mark.sweep(every=2)
def test_a_fork_does_not_hang_while_another_thread_detects(cli, model, kernels):
    Path("m.cfg").write_text(
        Path("m.cfg").read_text().replace("=32", "=256").replace("[net]", "[net]\ninterpolation=opencv")
    )
    if " " not in model:
        cli(f"export m.cfg m.weights -out {model}")
    environment = os.environ | {"DARKNET_KERNELS": kernels, "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FORKS, *model.split()], env=environment, check=True, timeout=100)
