"""Builders and checks that the tests share."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import darknet
from darknet.backends import host

ROOT = Path(__file__).resolve().parents[1]
CONFORMANCE = ROOT / "tests" / "conformance"
SAMPLES = ROOT / "tests" / "formats"  # of each version of our own formats
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="other people's files, in ../shared, are absent")
needs_cuda = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
IS_EXHAUSTIVE = os.environ.get("DARKNET_TESTS") == "all"  # as under `make test-all`
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]

DETECTOR = """[net] batch=4 width=32 height=32 channels=3 learning_rate=0.001 max_batches=6
[convolutional] batch_normalize=1 filters=4 size=3 stride=8 pad=1 activation=leaky
[convolutional] filters=7 size=1 activation=linear
[yolo] mask=0 anchors=16,16 classes=2 num=1"""


def seeds(count):
    """All of them under `make test-all`, and otherwise the first fifth."""
    return range(count if IS_EXHAUSTIVE else count // 5)


def cfg_text(compact):
    """A cfg from words: each section header and each key=value goes on a line of its own."""
    return "".join(f"{word}\n" for word in compact.split())


def randomise(net, seed=0):
    """Weights that keep values near 1 through any depth, with batch norm that is not the identity."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in net.state_dict().items():
            if name.endswith(("scales", "variance")):
                tensor.uniform_(0.6, 1.4, generator=generator)
            else:
                tensor.normal_(0, 0.2 if tensor.dim() == 1 else tensor[0].numel() ** -0.5, generator=generator)
    return net


def assert_near(actual, expected, tolerance=1e-4, what="", typical=None):
    """The shapes are equal, and each value is within `tolerance` times its own size plus the typical size.

    The typical size allows for sums whose terms cancel. By default it is the median of the values that are not zero,
    so that one huge box cannot hide wrong scores.
    """
    actual, expected = (np.asarray(torch.as_tensor(v).detach().cpu().double()) for v in (actual, expected))
    assert actual.shape == expected.shape, f"{what}: shape {actual.shape}, expected {expected.shape}"
    assert expected.size, f"{what}: nothing to compare"
    sizes = np.abs(expected)
    if typical is None:
        typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
    allowed = tolerance * np.minimum(sizes + float(typical), sizes.max())
    errors = np.abs(actual - expected)
    worst = tuple(map(int, np.unravel_index(np.argmax(errors - allowed), errors.shape)))
    message = f"{what}: {actual[worst]} at {worst}, expected {expected[worst]} within {allowed[worst]:.2g}"
    assert (errors <= allowed).all(), message


def cases(kind, having="case.json"):
    return [pytest.param(file.parent, id=file.parent.name) for file in sorted((CONFORMANCE / kind).glob(f"*/{having}"))]


def load_case(folder, device="cpu"):
    case = json.loads((folder / "case.json").read_text())
    net = darknet.parse_network_cfg(folder / "net.cfg", dialect=case["dialect"])
    net.load_weights(folder / "net.weights")
    return net.to(device), case, np.load(folder / "data.npz")


def model(name):
    stem = SHARED / "models" / name / name
    return f"{stem}.cfg", f"{stem}.weights"


def without_torch(script, *arguments):
    """Runs a script in a process that cannot import torch, and returns what it prints."""
    blocked = f"import sys; sys.modules['torch'] = None\n{script}"
    result = subprocess.run([sys.executable, "-c", blocked, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def in_peers(script, *arguments):
    """Runs a script with the OpenCV 4 and the OpenVINO (without its telemetry) that `make test` installs."""
    peers = Path(sys.prefix, "peers")
    if not peers.is_dir():
        pytest.skip("OpenCV 4 and OpenVINO are absent; `make test` installs them")
    command, environment = [sys.executable, "-c", script, *map(str, arguments)], os.environ | {"PYTHONPATH": str(peers)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def suppress_on(kernels, *arguments):
    """The indices that NMS keeps, on that build of the kernels or on "torch"."""
    with mock.patch.dict(os.environ, DARKNET_KERNELS=kernels):
        return host.suppress(*arguments).tolist()


def with_full_padding(net):
    """A Detector of a network with rect=1 that pads to the whole input, as an ONNX export does."""
    detector = darknet.Detector(net, device=net.weights_device)
    detector.pipeline.resize = detector.pipeline.resize.with_full_padding()
    return detector
