"""Lazy heads give the boxes of dense ones, for every kind of head, arithmetic and number of candidates."""

import random

import numpy as np
import pytest
import torch
from support import assert_near, randomise, seeds

import darknet
from darknet.backends.cpu import CpuBackend
from darknet.backends.int8 import calibrated
from darknet.graph.model_graph import graph_for_shape
from darknet.nn.lowering import lower_network
from darknet.runtime.library import Kind, built_variants

ANCHORS = "anchors=9,12,20,14,30,40 num=3"
BRANCHES = """[route] layers=1 {conv} [convolutional] filters={sides} size=1 activation=linear
[route] layers=1 {conv} [convolutional] filters={classes} size=1 activation=linear
[route] layers=-{back},-1 [anchor_free] layers=-1"""


def anchor_free(rng, classes, bins):
    depth = rng.randint(0, 2)
    conv = f"[convolutional] filters=32 size={rng.choice([1, 3, 5])} pad=1 activation=swish " * depth
    branches = BRANCHES.format(conv=conv, sides=4 * bins, classes=classes, back=depth + 3)
    return f"{branches} classes={classes} bins={bins}"


def anchored(section, filters, activation="linear"):
    return f"[convolutional] filters={filters} size=1 activation={activation} {section}"


HEADS = {
    "yolo": lambda _, n: anchored(f"[yolo] mask=0,1,2 {ANCHORS} classes={n} scale_x_y=1.1", 3 * (n + 5)),
    "new_coords": lambda _, n: anchored(f"[yolo] mask=0,2 {ANCHORS} classes={n} new_coords=1", 2 * (n + 5), "logistic"),
    "gaussian": lambda _, n: anchored(f"[Gaussian_yolo] mask=0,1,2 {ANCHORS} classes={n}", 3 * (n + 9)),
    "region": lambda _, n: anchored(f"[region] {ANCHORS} classes={n} coords=4 softmax=1", 3 * (n + 5)),
    "anchor_free": lambda rng, n: anchor_free(rng, n, 16),
    "one_bin": lambda rng, n: anchor_free(rng, n, 1),
}


def random_detector(build, head, rng):
    size = f"width={8 * rng.randint(2, 14)} height={8 * rng.randint(2, 14)}"
    body = f"""[net] {size} channels=3 [convolutional] filters=16 size=3 stride=2 pad=1 activation=leaky
    [convolutional] filters={rng.choice([24, 64])} size=3 stride=2 pad=1 activation=swish"""
    return randomise(build(f"{body} {HEADS[head](rng, rng.choice([1, 3, 20]))}"), rng.randrange(99)).eval()


def passing(outputs, thresh):
    """Each picture's boxes and scores above the threshold."""
    for (head,) in outputs.rows(thresh):
        scores = head.decoder.scores(head.rows, 0.5)
        row, label = (scores > thresh).nonzero()
        yield np.column_stack([head.rows[row, :4], scores[row, label], label])


def between_two_scores(outputs, share):
    """A threshold that about this share of the scores pass, in the widest gap near there."""
    scores = np.sort(np.concatenate([found[:, 4] for found in passing(outputs, 0)]))
    near = scores[max(int(len(scores) * (1 - share)) - 6, 0) :][:12]
    at = np.diff(near).argmax()
    return float(near[at : at + 2].mean()), float(near[at + 1] - near[at])


@pytest.mark.parametrize("variant", built_variants())
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("half", 2e-2), ("int8", 2e-2)])
def test_lazy_and_dense_heads_give_the_same_boxes(build, monkeypatch, variant, head, precision, tolerance):
    compared = 0
    for seed in seeds(10):
        rng = random.Random(seed)
        monkeypatch.setattr("darknet.backends.cpu.thread_count", lambda seed=seed: 1 + seed % 3)
        net = random_detector(build, head, rng)
        x = np.random.default_rng(seed).random((rng.choice([1, 3]), *net.input_shape.dims), np.float32)
        graph = lower_network(net, net.input_shape)
        graph = calibrated(graph, list(x)) if precision == "int8" else graph
        backend = CpuBackend(
            lambda shape, graph=graph: graph_for_shape(graph, "", shape),
            built_variants()[variant],
            half=precision == "half",
            int8=precision == "int8",
        )
        assert any(call.kind == Kind.SPARSE for call in backend.program_for(x.shape, is_lazy=True)[0].calls)
        dense = backend.forward(x)
        for share in (0.002, 0.02, 0.2, 0.9):  # the last is for the dense form that many candidates fall back on
            thresh, gap = between_two_scores(dense, share)
            if precision != "float32" and gap < 2e-4:
                continue
            backend.forward(1 - x, 0)  # whatever a kernel reads by mistake now shows
            lazy = backend.forward(x, thresh)
            for actual, expected in zip(passing(lazy, thresh), passing(dense, thresh), strict=True):
                assert actual.shape == expected.shape, (seed, share)
                if len(expected):
                    assert_near(actual, expected, tolerance, f"seed {seed}, share {share}")
                    compared += 1
        assert not any(map(len, passing(backend.forward(x, 1.0), 1.0)))
    assert compared


def test_an_engine_called_on_a_tensor_computes_every_cell(build):
    net = random_detector(build, "anchor_free", random.Random(1))
    x = torch.rand(2, *net.input_shape.dims)
    engine = darknet.Engine(net)
    engine.forward(x, 0.99)
    assert_near(engine(x), net(x))
