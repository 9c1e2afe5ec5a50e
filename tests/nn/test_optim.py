import copy
import math

import pytest
import torch
from support import assert_near, randomise

import darknet

X, TRUTH = torch.linspace(-1, 1, 12).view(4, 3), torch.linspace(0, 1, 8).view(4, 2)
STACK = "[connected] output=2 {} [connected] output=2 {} [cost]"


@pytest.mark.parametrize("by_layer", [False, True])
def test_adam_follows_its_formula(build, by_layer):
    keys = "adam=1 B1=.8 B2=.9 eps=.001 learning_rate=.01 decay=.05"
    net = randomise(build(f"[net] inputs=3 batch=4 {keys} [connected] output=2 activation=linear [cost]"))
    layer = net.layers[0]
    theta = torch.cat([layer.weights, layer.affine.biases[:, None]], 1).detach().double()
    x, mean, square = torch.cat([X, torch.ones(4, 1)], 1).double(), 0, 0
    for t in range(1, 6):
        d = (TRUTH - x @ theta.T).T @ x - 0.05 * 4 * theta
        mean, square = 0.8 * mean + 0.2 * d, 0.9 * square + 0.1 * d * d
        theta = theta + 0.01 * (mean / (1 - 0.8**t)) / ((square / (1 - 0.9**t)).sqrt() + 0.001)
        net.train_step(X, TRUTH, by_layer=by_layer)
    assert_near(torch.cat([layer.weights, layer.affine.biases[:, None]], 1), theta, 1e-5)


@pytest.mark.parametrize(
    ("keys", "n", "factor"),
    [
        ("policy=sig gamma=-.5 step=10", 12, 1 / (1 + math.e)),
        ("policy=sigmoid gamma=5 step=1", 10**6, 0),
        ("policy=step gamma=.5 step=10", 25, 0.25),
        ("policy=step gamma=.5 scale=.1 step=10", 25, 0.01),
        ("policy=poly power=.5 max_batches=10", 11, 0),
    ],
)
def test_policies_beyond_the_recorded_ones(build, keys, n, factor):
    assert build(f"[net] inputs=1 learning_rate=2 {keys} [connected]").learning_rate(n) == pytest.approx(2 * factor)


def test_the_random_policy_and_a_rising_sig(build):
    net = build("[net] inputs=1 learning_rate=1 policy=random power=3 [connected]")
    assert sum(net.learning_rate(1) for _ in range(2000)) / 2000 == pytest.approx(1 / 4, abs=0.02)
    with pytest.warns(darknet.DarknetWarning, match="rate rise"):
        build("[net] inputs=1 policy=sig gamma=.1 step=50 [connected]")


def moved_by_step(net, steps=4):
    history = []
    for _ in range(steps):
        before = [layer.weights.detach().clone() for layer in net.layers[:2]]
        net.train_step(X, TRUTH)
        history.append("".join("-x"[not torch.equal(old, net.layers[i].weights)] for i, old in enumerate(before)))
    return " ".join(history)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("dont_update=2", "", "-x -x xx xx"),
        ("", "burnin_update=1", "x- x- xx xx"),
        ("", "train_only_bn=1", "-- -- -- --"),
        ("stopbackward=3", "", "-x -x -x xx"),
        ("learning_rate=0", "", "-x -x -x -x"),
    ],
)
def test_keys_that_hold_updates_back(build, first, second, expected):
    net = build("[net] inputs=3 batch=4 learning_rate=.1 burn_in=3 power=1 decay=0 " + STACK.format(first, second))
    assert moved_by_step(net) == expected


def test_requires_grad_freezes_and_clip_clamps(build):
    net = build("[net] inputs=3 batch=4 learning_rate=.1 " + STACK.format("", "clip=.01"))
    net.layers[0].requires_grad_(False)
    assert moved_by_step(net, 1) == "-x"
    assert net.layers[1].weights.abs().max().item() == pytest.approx(0.01)


def test_a_batch_with_a_nan_loss_changes_nothing(build):
    net = build("[net] inputs=3 batch=4 " + STACK.format("batch_normalize=1", ""))
    twin = copy.deepcopy(net)
    assert math.isnan(net.train_step(X * math.nan, TRUTH))
    assert net.train_step(X, TRUTH.numpy()) == twin.train_step(X, TRUTH)
    assert all(map(torch.equal, net.state_dict().values(), twin.state_dict().values()))
    assert net.seen == 4


def test_a_shared_kernel_is_updated_once_with_both_gradients(build):
    net = build(
        "[net] width=1 height=1 channels=1 learning_rate=.1 decay=0 "
        "[conv] activation=linear [conv] activation=linear share_index=0 [cost]"
    )
    net.layers[0].weights.data.fill_(2)
    net.train_step(torch.ones(1, 1, 1, 1), torch.full((1, 1), 5.0))
    assert net.layers[1].weights.item() == pytest.approx(2 + 0.1 * 2 * 2 * (5 - 4))


def test_a_layers_output_can_be_the_truth(build):
    net = build("[net] inputs=3 [activation] truth=1 [activation] activation=relu [cost]")
    assert net.train_step(X, X * 0) == pytest.approx(float(X.clamp(max=0).square().sum() / 4))


@pytest.mark.parametrize(
    ("layers", "truth", "words"),
    [
        ("[connected]", TRUTH, "no loss to train on"),
        ("[connected] [cost]", TRUTH, "needs 1 truth values"),
        ("[connected] output=2 [cost]", TRUTH[:2], "4 rows but its truth has 2"),
        ("[connected] [contrastive]", TRUTH, r"training \[contrastive\] is not supported"),
    ],
)
def test_what_cannot_train_says_why(build, layers, truth, words):
    with pytest.raises(darknet.DarknetError, match=words):
        build(f"[net] inputs=3 {layers}").train_step(X, truth)
