"""Training in 16 bits: who turns it on, and how near its gradient is."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support import DETECTOR, SHARED, cfg_text, model, needs_shared, randomise

import darknet
from darknet.export.source import with_keys
from darknet.formats.labels import find_labels
from darknet.infer.load_network import ready_network
from darknet.media.pictures import read_picture
from darknet.nn import backprop
from darknet.nn.half_precision import forward_under_autocast
from darknet.runtime.library import active_kernels

pytestmark = pytest.mark.skipif(
    not (active_kernels() and active_kernels().int16_arithmetic), reason="needs x86 kernels"
)
SWISH = "[conv] filters=64 batch_normalize=1 activation=swish"
WIDE = DETECTOR.replace(
    "[convolutional] filters=7",
    f"{SWISH} {SWISH} size=3 pad=1 [convolutional] filters=7",
)


def trained_weights(cli, flags, name):
    err = cli(f"detector train obj.data m.cfg -nogpu -seed 1 -name {name} -set deterministic=1 {flags}").err
    return Path(f"runs/train/{name}/m_final.weights").read_bytes(), "mixed precision" in err


@pytest.mark.usefixtures("project", "quiet")
def test_only_amp_or_fit_turn_it_on_and_the_bytes_repeat(cli, monkeypatch):
    Path("m.cfg").write_text(cfg_text(WIDE))
    plain, narrow = trained_weights(cli, "", "plain"), trained_weights(cli, "-amp", "narrow")
    assert (plain[1], narrow[1], plain[0] != narrow[0]) == (False, True, True)
    assert trained_weights(cli, "-amp bf16", "again") == narrow
    Path("m.cfg").write_text(cfg_text(WIDE.replace("[net]", "[net] amp=1")))  # as an import has it, for CUDA
    assert trained_weights(cli, "", "imported") == plain
    monkeypatch.setattr(active_kernels(), "has_amx", False)
    for has_vnni, flags, expected in ((True, "", True), (True, "-amp 0", False), (False, "", False)):
        monkeypatch.setattr(active_kernels(), "has_vnni", has_vnni)
        assert trained_weights(cli, f"-fit -epochs 2 -batch 4 {flags}", f"fit-{has_vnni}{len(flags)}")[1] == expected


@pytest.mark.usefixtures("project", "quiet")
@pytest.mark.parametrize(("version", "expected"), [(2, "bf16"), (1, "1")])
def test_a_run_resumes_in_the_arithmetic_that_it_began_in(cli, version, expected):
    """A checkpoint of format 1 is from a release that ignored amp=bf16 on a CPU."""
    Path("m.cfg").write_text(cfg_text(WIDE.replace("[net]", "[net] policy=constant")))
    cli("detector train obj.data m.cfg -nogpu -seed 1 -set deterministic=1 -amp -set max_batches=3")
    checkpoint = torch.load("runs/train/exp/checkpoint.pt")
    torch.save(checkpoint | {"version": version}, "runs/train/exp/checkpoint.pt")
    cli("detector train -resume runs/train/exp -nogpu -set max_batches=6")
    assert darknet.read_cfg("runs/train/exp/m.cfg").front.options["amp"] == expected
    is_unbroken = Path("runs/train/exp/m_final.weights").read_bytes() == trained_weights(cli, "-amp", "whole")[0]
    assert is_unbroken == (version == 2)


def test_the_first_layer_and_the_logits_stay_wide_under_autocast(build):
    net = randomise(build(WIDE)).train()
    with torch.autocast("cpu", torch.bfloat16):
        outputs = backprop.walk(net.layers, torch.rand(2, 3, 32, 32), forward_under_autocast, keep=range(4))
    assert [outputs[index].dtype for index in range(4)] == [
        torch.float32,
        torch.bfloat16,
        torch.bfloat16,
        torch.float32,
    ]


def coco_batch(count, side):
    paths = sorted((SHARED / "datasets/coco-val/images").glob("*.jpg"))[:count]
    pixels = np.stack([cv2.resize(read_picture(path), (side, side))[..., ::-1] for path in paths])
    truth = torch.zeros(count, 100, 5)
    for rows, path in zip(truth, paths, strict=True):
        labels = np.array(find_labels(path).read_text().split(), np.float32).reshape(-1, 5)
        rows[: len(labels)] = torch.from_numpy(np.roll(labels, -1, 1))
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, truth


@needs_shared
@pytest.mark.parametrize("name", ["yolo11n", "yolov5n", "yolov4-tiny"])
@pytest.mark.sweep("yolo11n")
def test_the_gradient_of_a_real_network_keeps_its_direction(name):
    checkpoint, (x, truth), gradients = SHARED / f"models/{name}.pt", coco_batch(16, 320), []
    source = ready_network(*([checkpoint, None] if checkpoint.exists() else model(name)), None, "cpu")
    for amp in ("0", "bf16"):
        net = with_keys(source, amp=amp, batch=16, subdivisions=1).train()
        net.stepper.loss(net, x, truth).backward()
        gradients.append(torch.cat([own.grad.flatten() for own in net.parameters()]).double())
    assert 0.99 <= torch.cosine_similarity(*gradients, 0) < 1 - 1e-9
