"""-plugin, through whole commands."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import DETECTOR, cfg_text
from training_support import COMMAND, steps

pytestmark = pytest.mark.usefixtures("project", "registry")
PLUGIN = """
from dataclasses import dataclass

import torch

import darknet
from gain_start import START


@darknet.register_layer("gain")
class Gain(darknet.Layer):
    @dataclass(frozen=True, kw_only=True)
    class Options(darknet.LayerOptions):
        start: float = darknet.option(START, "The initial factor.")

    def __init__(self, opt, ctx):
        super().__init__(opt, ctx)
        self.factors = torch.nn.Parameter(torch.full((ctx.shape.c,), opt.start))

    def forward(self, x):
        return x * self.factors[:, None, None]

    def lower(self, g, x):
        return g.affine(x, scale=self.factors)
"""
OWN = "-plugin code/my_layers.py"
TRAIN = "detector train obj.data g.cfg -seed 1"


@pytest.fixture(autouse=True)
def _plugin(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("code").mkdir()
    Path("code/my_layers.py").write_text(PLUGIN)
    Path("code/gain_start.py").write_text("START = 2.0")
    Path("g.cfg").write_text(cfg_text(DETECTOR.replace("leaky", "leaky [gain]")))
    yield
    for name in ("my_layers", "gain_start"):
        sys.modules.pop(name, None)


def test_a_plugins_layer_trains_resumes_detects_and_exports(cli, monkeypatch):
    monkeypatch.setattr("darknet.data.loader._start_method", lambda: "spawn")
    assert steps(cli(f"{TRAIN} -workers 1 -max_batches 2 {OWN}")) == [1, 2]
    assert steps(cli(f"detector train -resume -workers 0 -max_batches 4 {OWN}")) == [3, 4]
    model = "g.cfg out/g_final.weights"
    found = cli(f"detect {model} d/a.png -thresh 0.05 {OWN}").out.splitlines()[1:]
    for line in (
        f"detector map obj.data {model}",
        "info g.cfg -plot g.dot",
        f"check obj.data {model}",
        f"fuse {model}",
    ):
        cli(f"{line} {OWN}")
    for name in ("g.dkengine", "g.onnx"):
        cli(f"export {model} -out {name} {OWN}")
        alone = subprocess.run([*COMMAND, "detect", name, "d/a.png", "-thresh", "0.05"], capture_output=True, text=True)
        assert alone.stdout.splitlines()[1:] == found != []


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_only_the_flag_loads_code(cli):
    command = [*COMMAND, *f"{TRAIN} -workers 0 -max_batches 1000000 {OWN}".split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert f"-resume {Path('runs/train/exp')} {OWN}" in process.communicate()[1]
    assert "-plugin FILE" in cli("detector train -resume", fails=True).err
    assert "my_layers" not in sys.modules


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("bad.py", "\n\nimport absent_package", "bad.py:3: this plugin fails with ModuleNotFoundError"),
        ("bad.py", "x = 1\ndef f(:", "bad.py:2: this plugin fails with SyntaxError"),
        ("bad.txt", "", "takes a .py file"),
    ],
)
def test_a_broken_plugin_is_an_error_with_its_line(cli, name, text, message):
    Path(name).write_text(text)
    assert message in cli(f"info g.cfg -plugin {name}", fails=True).err


def test_a_plugin_hides_no_module_of_its_name(cli):
    Path("code/json.py").write_text(PLUGIN)
    assert "gain" in cli("info g.cfg -plugin code/json.py").out
    assert hasattr(sys.modules["json"], "dumps")
