"""The GPU's code on torch's fake tensors, which hold no values but refuse to mix with the host's.

A build of torch without CUDA can neither index a fake CUDA tensor nor take its gradient. There they are on the device
"meta", which is checked as strictly. Each kind of layer and loss is tried in nn/test_conformance.py.
"""

from contextlib import nullcontext

import pytest
import torch
from support import cases, load_case
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import darknet
from darknet.backends.protocol import Thresholds
from darknet.backends.torch import nms
from darknet.backends.torch.program import TorchProgram
from darknet.backends.torch.resize import resize_planes
from darknet.common.shape import Shape
from darknet.graph.model_graph import split_off_decoders
from darknet.graph.stages import Nms, Resize
from darknet.nn.lowering import lower_network
from darknet.nn.train_step import Stepper

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "meta")
DETECTORS = ["yolov2-tiny", "yolov4-tiny", "yolo-fastest-1.1", "yolov5n", "yolo11n", "yolo26n"]


@pytest.fixture
def fake():
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())


def test_a_stray_host_tensor_fails(fake):
    with fake, pytest.raises(RuntimeError, match="same device"):
        torch.ones(3, device=DEVICE) + torch.ones(3)


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize("op", [Nms(), Nms(overlap="diou", best_class=True)])
def test_from_pixels_to_boxes(fake, name, op):
    net = darknet.parse_network_cfg(name)
    graph, decoders = split_off_decoders(lower_network(net, Shape(3, 64, 64)))
    with fake:
        x = resize_planes(torch.empty(1, 3, 30, 50, device=DEVICE), Resize(Shape(3, 64, 64), mode="letterbox"))
        maps = TorchProgram(graph, DEVICE, torch.float32, {})(x)
        (table,) = nms.select(decoders, (64, 64), op, Thresholds(0.25, 0.45), x.new_ones(2), *maps)
    assert (table.device.type, table.shape[1]) == (DEVICE.type, nms.EXACT + 1)


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("folder", cases("train"))
@pytest.mark.sweep(every=4)
def test_a_training_step(fake, monkeypatch, folder):
    net, _, data = load_case(folder)
    x, truth = (torch.from_numpy(data[name][0]) for name in ("inputs", "truths"))
    monkeypatch.setattr(Stepper, "_agree", lambda _, loss, args: (1.0, args))  # the step's one read of a value
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which knows no device "meta"
    with fake:
        net.to(DEVICE).train_step(x, truth)
    moments = [moment for layer in net.layers for state in layer.optimizer_state.values() for moment in state.values()]
    assert {moment.device.type for moment in moments} == {DEVICE.type}
