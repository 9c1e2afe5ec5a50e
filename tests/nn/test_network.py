"""A network behaves as a torch module, and its hooks are real."""

import copy
import io
import math
from dataclasses import dataclass

import pytest
import torch
from support import DETECTOR, assert_near, randomise

import darknet
from darknet.nn.layers.convolutional import Convolutional

X = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(1))
TRUTH = torch.tensor([[[0.5, 0.5, 0.5, 0.5, 1]]]).repeat(4, 1, 1)


def test_state_dict_keys_and_strict_loading(build):
    net, other = randomise(build(DETECTOR)).eval(), build(DETECTOR).eval()
    assert list(net.state_dict()) == [
        "layers.0.weights",
        *(f"layers.0.affine.{name}" for name in ("biases", "scales", "rolling_mean", "rolling_variance")),
        "layers.1.weights",
        "layers.1.affine.biases",
    ]
    other.load_state_dict(net.state_dict(), strict=True)
    assert torch.equal(net(X), other(X))
    assert list(net.children()) == [net.layers]


def test_rows_in_eval_mode_and_the_buffer_in_training_mode(build):
    net = build(DETECTOR)
    net.layers[1].weights.data.zero_()
    assert net(X).shape == (4, 7, 4, 4)
    assert net.eval()(X)[0, 1].tolist() == [1.5 / 4, 0.5 / 4, 0.5, 0.5, 0.5, 0.5, 0.5]
    assert net(torch.rand(1, 3, 16, 64))[0, 8].tolist()[:4] == [0.5 / 8, 1.5 / 2, 0.25, 1]


def test_copies_train_on_alike_and_apart(build):
    net = randomise(build(DETECTOR))
    net.train_step(X, TRUTH)
    net.layers[0](X)  # a remembered call must not get in the way
    twin, file = copy.deepcopy(net), io.BytesIO()
    torch.save(net, file)
    losses = [net.train_step(X, TRUTH) for _ in range(3)]
    assert [twin.train_step(X, TRUTH) for _ in range(3)] == losses
    assert len(set(losses)) == 3


def test_forward_hooks_see_and_replace_outputs(build):
    net, seen = randomise(build(DETECTOR)).eval(), []
    net.layers[0].register_forward_hook(lambda _, __, y: seen.append(y.shape))
    net.layers[1].register_forward_hook(lambda _, __, y: y * 0)
    assert (net(X)[..., 4] == 0.5).all()
    assert seen == [(4, 4, 4, 4)]


@pytest.mark.parametrize("training", [False, True])
def test_torch_compile_takes_the_whole_network(training):
    net = randomise(darknet.parse_network_cfg("yolo-demo")).train(training)
    assert_near(torch.compile(net, fullgraph=True, backend="aot_eager")(X), net(X))


def test_another_dtype(build):
    net = randomise(build(DETECTOR)).eval()
    expected = net(X)
    assert net.double()(X.double()).dtype == darknet.Engine(net)(X).dtype == torch.float64
    assert_near(darknet.Engine(net)(X), expected)
    assert math.isfinite(net.train_step(X, TRUTH))


def test_training_under_autocast_and_truths_in_pixels(build):
    net = randomise(build(DETECTOR))
    expected = copy.deepcopy(net).train_step(X, TRUTH)
    with torch.autocast("cpu", torch.bfloat16):
        assert net.train_step(X, TRUTH) == pytest.approx(expected, rel=0.05)
    with pytest.raises(darknet.DarknetError, match="in pixels"):
        net.train_step(X, TRUTH * 32)


def test_a_loss_of_ones_own_gets_true_gradients(build):
    net = build("[net] inputs=3 [connected] output=4 [softmax]").double()
    assert torch.autograd.gradcheck(net, torch.rand(2, 3, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (torch.rand(1, 32, 32, 3), r"takes \(batch, 3, height, width\)"),
        (torch.rand(3, 32, 32), r"takes \(batch, 3, height, width\)"),
        (torch.zeros(1, 3, 32, 32, dtype=torch.uint8), "float tensor"),
        (torch.rand(1, 3, 48, 48), r"yolov4-tiny.cfg:\d+: with an input of 48 x 48 x 3.*differ in size"),
    ],
)
def test_a_wrong_input_is_explained(x, words):
    net = darknet.parse_network_cfg("yolov4-tiny")
    for run in (net, darknet.Engine(net)):
        with pytest.raises(darknet.DarknetError, match=words):
            run(x)


def test_the_hooks_of_one_layer(build):
    layer = build("[net] inputs=2 [connected] activation=linear").layers[0]
    layer.weights.data.copy_(torch.tensor([[2.0, 3.0]]))
    layer(torch.tensor([[1.0, 10.0]]))
    assert layer.backward(torch.tensor([[0.5]])).tolist() == [[1, 1.5]]
    layer.update(darknet.UpdateArgs(learning_rate=0.1, batch=1, decay=0.5))
    assert_near(layer.weights, [[2 + 0.1 * (0.5 - 1), 3 + 0.1 * (5 - 1.5)]])
    assert_near(layer.affine.biases, [0.05])
    with pytest.raises(darknet.DarknetError, match="no call to go back through"):
        layer.backward(torch.ones(1, 1))


@pytest.mark.usefixtures("registry")
@pytest.mark.parametrize("by_layer", [False, True])
def test_overridden_hooks_take_effect(build, by_layer):
    updates = []

    @darknet.register_layer("doubling")
    class Doubling(Convolutional):
        def backward(self, delta):
            return super().backward(2 * delta)

        def update(self, args):
            updates.append(args.batch)
            super().update(args)

    changes = []
    for kind in ("conv", "doubling"):
        net = randomise(build(f"[net] width=32 height=32 channels=3 decay=0 [{kind}] [{kind}] [cost]"))
        before = [layer.weights.detach().clone() for layer in net.layers[:2]]
        net.train_step(X, torch.ones(4, 1024), by_layer=by_layer)
        changes.append([layer.weights - old for layer, old in zip(net.layers, before, strict=False)])
    assert_near(changes[1][0], 4 * changes[0][0])
    assert_near(changes[1][1], 2 * changes[0][1])
    assert updates == [4, 4]


@pytest.mark.usefixtures("registry")
def test_the_engine_does_not_use_a_lowering_that_a_subclass_has_outgrown(build):
    @darknet.register_layer("shifted")
    class Shifted(Convolutional):
        @dataclass(frozen=True, kw_only=True)
        class Options(Convolutional.Options):
            by: float = 0.0

        def forward(self, x):
            return super().forward(x) + self.opt.by

    net = build("[net] width=32 height=32 channels=3 [conv] filters=5 [shifted] by=7 batch_normalize=1 [conv]")
    assert_near(darknet.Engine(net)(X), copy.deepcopy(net).eval()(X))
    assert net.layers[1].affine.training
    with pytest.raises(darknet.DarknetError, match="replace=True"):
        darknet.register_layer("conv")(Shifted)
