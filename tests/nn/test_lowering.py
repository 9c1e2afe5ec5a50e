"""Layers and heads from outside the package, on every backend."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_near, randomise, without_torch

import darknet
from darknet.common.shape import Shape
from darknet.graph.decoding import DecodeYolo
from darknet.graph.values import Rows
from darknet.nn.heads.base import Head, HeadOptions
from darknet.nn.layers.loss_layer import LossLayer
from darknet.nn.ops.arrays import TORCH

pytestmark = pytest.mark.usefixtures("registry")
PICTURE = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
X = torch.from_numpy(PICTURE[..., ::-1] / np.float32(255)).permute(2, 0, 1)[None]
EXPORTS = [(darknet.export_engine, "m.dkengine"), (darknet.export_onnx, "m.onnx")]
NET = "[net] width=16 height=16 channels=3 decay=0 momentum=0 learning_rate=1"
GATED = f"{NET} [conv] filters=4 [gated] [connected] output=3 activation=linear"


class Gated(darknet.Layer):
    def forward(self, x):
        return x[:, :2] * x[:, 2:].sigmoid()

    def output_shape(self, x):
        return x._replace(c=2)


class LoweredGated(Gated):
    def lower(self, g, x):
        return g.multiply(g.slice(x, 0, 2), g.activate(g.slice(x, 2, 2), "logistic"))


@pytest.mark.parametrize(("export", "name"), EXPORTS)
def test_a_layer_that_lowers_itself_runs_where_its_class_is_unknown(build, export, name):
    darknet.register_layer("gated")(LoweredGated)
    net = randomise(build(GATED)).eval()
    export(net, name)
    np.save("picture.npy", PICTURE)
    without_torch(
        f"import darknet, numpy as np; np.save('y', darknet.Classifier('{name}').predict(np.load('picture.npy')))"
    )
    assert_near(np.load("y.npy"), net(X)[0])


@pytest.mark.parametrize(("export", "name"), EXPORTS)
def test_a_layer_that_does_not_is_run_by_torch_and_refused_by_name(build, export, name):
    darknet.register_layer("gated")(Gated)
    net = randomise(build(GATED)).eval()
    assert_near(darknet.Classifier(net).predict(PICTURE), net(X)[0])
    with pytest.raises(darknet.DarknetError, match=rf"net.cfg:{net.layers[1].line}: \[gated\] .*`lower`"):
        export(net, name)
    assert not Path(name).exists()


class TwoScales(Head):
    """One head on the two layers before it. Its output is its rows, and its loss pulls each input's values down."""

    Options = HeadOptions
    decoder = DecodeYolo(2, np.array([[5, 7]], np.float32))

    def __init__(self, opt, ctx):
        super().__init__(opt, ctx)
        self.sources = (ctx.index - 2, ctx.index - 1)

    def output_shape(self, *inputs):
        return Shape(sum(x.size for x in inputs))

    def forward(self, *inputs):
        return torch.cat([x.flatten(1) for x in inputs], 1)

    def decode(self, y, size):
        shapes = Shape(7, 4, 4), Shape(7, 2, 2)
        parts = zip(y.split([shape.size for shape in shapes], 1), shapes, strict=True)
        return torch.cat([self.decoder.all_rows(TORCH, x.view(-1, *shape), shape, size) for x, shape in parts], 1)

    def lower_rows(self, g, *inputs):
        nodes = [g.emit(self.decoder, x) for x in inputs]
        assert [node.type for node in nodes] == [Rows(16, 2), Rows(4, 2)]
        return nodes

    def loss(self, y, target):
        return tuple(-part for part in y.split([112, 28], 1)), y.square().sum() / 2


TWO_SCALES = f"{NET} [conv] filters=7 size=4 stride=4 activation=linear [maxpool] size=2 stride=2 [two] classes=2"


@pytest.mark.parametrize(("export", "name"), EXPORTS)
def test_a_head_with_two_inputs_detects(build, export, name):
    darknet.register_layer("two")(TwoScales)
    net = randomise(build(TWO_SCALES)).eval()
    rows = net(X)[0].detach()
    assert_near(darknet.Engine(net)(X)[0], rows)
    export(net, name)
    for source in (net, name):
        found = darknet.Detector(source).detect(PICTURE, 0.001, nms=0)
        assert_near(np.sort(found.confidence), (rows[:, 4:5] * rows[:, 5:]).flatten().sort().values)


def test_a_raw_export_has_an_output_for_each_input_of_a_head(build):
    import onnx

    darknet.register_layer("two")(TwoScales)
    darknet.export_onnx(randomise(build(TWO_SCALES)), "m.onnx", raw=True)
    assert [output.name for output in onnx.load("m.onnx").graph.output] == ["p2", "p3"]


def assert_steps_down(net, cost_of, by_layer):
    """One step at a rate of 1 takes the gradient of that cost off the first layer's weights."""
    weights = net.layers[0].weights
    cost = cost_of(net.layer_outputs(X))
    expected = weights.detach() - torch.autograd.grad(cost, weights)[0]
    assert net.train_step(X, torch.zeros(1, 1, 5), by_layer=by_layer) == pytest.approx(cost.item(), 1e-4)
    assert_near(weights, expected)


@pytest.mark.parametrize("by_layer", [False, True])
def test_a_head_with_two_inputs_trains(build, by_layer):
    darknet.register_layer("two")(TwoScales)
    assert_steps_down(randomise(build(TWO_SCALES)), lambda outputs: outputs[-1].square().sum() / 2, by_layer)


@pytest.mark.parametrize("by_layer", [False, True])
def test_a_loss_may_span_the_heads(build, by_layer):
    @darknet.register_layer("agree")
    class Agree(LossLayer):
        def forward(self, x):
            return x

        @classmethod
        def joint_loss(cls, layers, outputs, target):
            gap = outputs[0] - outputs[1]
            return [(-gap, gap.square().sum() / 2), (gap, gap.square().sum() / 2)]

    net = randomise(build(f"{NET} [conv] filters=2 [agree] [route] layers=0 [conv] filters=2 [agree]"))
    assert_steps_down(net, lambda outputs: (outputs[1] - outputs[4]).square().sum() / 2, by_layer)
