import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import CONFORMANCE, assert_near, load_case, randomise

import darknet
from darknet.cli import COMMANDS


def opened(cfg, weights, dialect=None):
    net = darknet.parse_network_cfg(cfg, dialect)
    net.load_weights(weights)
    return net.eval()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(cli, command):
    usage, _, rest = cli(f"{command} --help").out.partition("\n")
    assert usage.startswith(f"usage: darknet_cli {command}")
    assert f"darknet_cli {command}" in rest, "it has no example"


def test_info(cli, monkeypatch):
    out = cli("info yolov4-tiny -device cpu").out
    assert re.search(r"(?m)^ *0 +convolutional +3x3/2 bn leaky +416 x 416 x 3 +208 x 208 x 32 +928 +0.075$", out)
    assert "Total BFLOPS 6.910 \n38 layers, 6,056,606 parameters, 24,251,276 bytes of weights\nDialect: alexeyab" in out
    assert "Active path: C kernels" in out
    monkeypatch.setenv("DARKNET_KERNELS", "torch")
    assert "Active path: torch on cpu" in cli("info -nogpu").out


def test_ops_counts_groups_and_speed_prints_darknets_lines(cli):
    assert cli("ops yolo-fastest-1.1").out.endswith("Floating Point Operations: 0.25 Bn\n")
    assert re.fullmatch(r"3 evals, \S+ Seconds\nSpeed: \S+ sec/eval\nSpeed: \S+ Hz\n", cli("speed yolo-demo 3").out)


@pytest.mark.usefixtures("project")
def test_partial(cli):
    net = opened("m.cfg", "m.weights")
    net.seen = 99
    net.save_weights("seen.weights")
    cli("partial seen.weights m.cfg cut 1")
    assert Path("cut").read_bytes() == Path("m.weights").read_bytes()[: 20 + 4 * (16 + 108)]
    assert "cannot keep 2 layers" in cli("partial m.cfg cut more 2", fails=True).err
    assert "would replace" in cli("partial m.cfg m.weights ./m.weights 1", fails=True).err


@pytest.mark.usefixtures("project")
def test_average_and_rgbgr(cli):
    randomise(darknet.parse_network_cfg("m.cfg"), 7).save_weights("n.weights")
    cli("average m.cfg mean.weights m.weights n.weights")
    m, n, mean = (np.fromfile(f"{name}.weights", "<f4", offset=20) for name in ("m", "n", "mean"))
    assert_near(mean, (m + n) / 2, 1e-6)
    cli("rgbgr m.cfg m.weights bgr.weights")
    x = torch.rand(1, 3, 32, 32)
    assert_near(opened("m.cfg", "bgr.weights")(x.flip(1)), opened("m.cfg", "m.weights")(x))


@pytest.mark.parametrize(
    "name", ["ab_conv_bn", "pj_deconv", "ab_connected", "ab_rnn", "ab_share_index", "ab_batchnorm"]
)
def test_denormalize_keeps_the_results(cli, name):
    folder = CONFORMANCE / "forward" / name
    net, case, data = load_case(folder)
    cli(f"denormalize -dialect {case['dialect']}", folder / "net.cfg", folder / "net.weights", "folded.weights")
    assert "batch_normalize" not in Path("folded.cfg").read_text()
    x = torch.from_numpy(data["input"])
    assert_near(opened("folded.cfg", "folded.weights", case["dialect"])(x), net.eval()(x))
