import io
import os
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DETECTOR, IS_EXHAUSTIVE, cfg_text, randomise

import darknet
from darknet.cli import main
from darknet.nn.layers.registry import REGISTRY

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def pytest_collection_modifyitems(config, items):
    """Thins out the tests that are marked `sweep`. Those for a GPU all stay, since a GPU is seldom at hand."""
    seen, left_out = Counter(), []
    for item in items:
        if (sweep := item.get_closest_marker("sweep")) and not IS_EXHAUSTIVE and not item.get_closest_marker("cuda"):
            is_named = any(item.name.endswith(f"[{case}]") for case in sweep.args)
            is_due = "every" in sweep.kwargs and seen[item.function] % sweep.kwargs["every"] == 0
            seen[item.function] += 1
            left_out += [] if is_named or is_due else [item]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """A scratch working folder and cache, fixed seeds, and no download from outside."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "")  # so that what -threads sets is undone afterwards
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("DARKNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DARKNET_MIRROR", "file:///nonexistent")
    torch.manual_seed(0)


@pytest.fixture
def exact_training(monkeypatch):
    """Training on CUDA rounds to TF32, unless torch is told otherwise."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", darknet.DarknetWarning)
        yield


@pytest.fixture
def registry():
    """Forgets the layers that a test registers."""
    before = dict(REGISTRY)
    yield
    REGISTRY.clear()
    REGISTRY.update(before)


@pytest.fixture
def build(tmp_path):
    def build(compact, dialect=None):
        (tmp_path / "net.cfg").write_text(cfg_text(compact))
        return darknet.parse_network_cfg(tmp_path / "net.cfg", dialect)

    return build


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process. It must succeed unless `fails` is set."""

    def cli(line, *more, stdin=b"", fails=False):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main([*line.split(), *map(os.fspath, more)])
        except SystemExit as exit:
            status = exit.code
        result = Result(status, *capsys.readouterr())
        assert bool(status) == fails, result.err
        return result

    return cli


@pytest.fixture
def project(build):
    """obj.data, m.cfg and m.weights in the working folder, with four labelled pictures in d/."""
    from darknet.media.pictures import write_picture

    for index, name in enumerate("abcd"):
        pixels = np.full((64, 96, 3), 90 + 10 * index, np.uint8)
        pixels[16:48, 24:72] = (0, 0, 255) if index % 2 else (0, 255, 0)
        write_picture(Path(f"d/{name}.png"), pixels)
        Path(f"d/{name}.txt").write_text(f"{index % 2} 0.5 0.5 0.5 0.5\n")
    Path("list.txt").write_text("".join(f"d/{name}.png\n" for name in "abcd"))
    Path("obj.names").write_text("green\nred\n")
    Path("obj.data").write_text("classes = 2\ntrain = list.txt\nvalid = list.txt\nnames = obj.names\nbackup = out\n")
    Path("m.cfg").write_text(cfg_text(DETECTOR))
    randomise(build(DETECTOR)).save_weights("m.weights")
