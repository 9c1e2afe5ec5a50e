"""Calibration, and the pass that makes a graph INT8."""

from dataclasses import replace

import numpy as np
import pytest
from kernel_support import chain, in_float64, normal

import darknet
from darknet.backends.int8 import calibrated
from darknet.common.shape import Shape
from darknet.graph import operations as ops
from darknet.graph.calibration import MapStatistics, best_range
from darknet.graph.ir import Graph, Node
from darknet.graph.quantization import round_weights


def statistics_of(x):
    statistics = MapStatistics(x.shape[1])
    statistics.add(x.astype(np.float32), np.random.default_rng(0))
    return statistics


def squared_error(rounding, x):
    return np.square(rounding.rounded(x) - x).mean()


def conv(seed, **fields):
    return ops.Conv(normal(32, 32, 1, 1, seed=seed) / 6, **fields)


def kinds(graph):
    return " ".join(type(node.op).__name__ for node in graph.nodes[1:])


def test_a_range_clips_a_long_tail_where_that_lowers_the_error():
    x = np.random.default_rng(0).laplace(size=(1, 1, 360, 360)) + 3
    best = best_range([statistics_of(x)], symmetric=False)
    tried = [ops.Quantize(step, zero) for step in np.geomspace(0.04, 0.12, 20) for zero in range(40, 130, 6)]
    assert squared_error(best, x) < 1.02 * min(squared_error(rounding, x) for rounding in tried)
    assert 255 * best.step < np.ptp(x)


@pytest.mark.parametrize(
    ("low", "high", "symmetric", "zero_point"),
    [(0, 6, False, 0), (-6, 0, False, 255), (-1, 4, False, 51), (0, 6, True, 128)],
)
def test_the_zero_point_follows_the_values(low, high, symmetric, zero_point):
    x = np.linspace(low, high, 10_000).reshape(1, 1, 100, 100)
    assert best_range([statistics_of(x)], symmetric).zero_point == zero_point


def test_a_map_of_zeros_has_a_range():
    assert best_range([statistics_of(np.zeros((1, 2, 3, 3)))], symmetric=False).rounded(np.zeros(1)) == 0


def test_each_filter_has_its_own_step_and_no_neighbours_saturate():
    exact = conv(0, scale=np.geomspace(1e-4, 1e4, 32, dtype=np.float32))
    whole = round_weights(exact, statistics_of(normal(1, 32, 9, 9)), ops.Quantize(0.03, 128))
    errors = np.abs(whole.scaled_kernel() - exact.scaled_kernel()).max((1, 2, 3))
    assert (errors < np.abs(exact.scaled_kernel()).max((1, 2, 3)) / 126).all()
    assert np.abs(ops.neighbour_sums(whole.kernel)).max() <= 128


def test_bias_correction_takes_off_the_mean_error():
    x, rounding = normal(1, 32, 40, 40) + 5 * normal(1, 32, 1, 1, seed=1), ops.Quantize(0.1, 128)
    whole, shape = round_weights(conv(0), statistics_of(x), rounding), Shape(32, 40, 40)

    def mean_errors(op):
        errors = in_float64(chain(shape, rounding, op), x)[0] - in_float64(chain(shape, conv(0)), x)[0]
        return np.abs(errors.mean((0, 2, 3))).mean()

    assert mean_errors(whole) < mean_errors(replace(whole, bias=None)) / 20


def test_maps_that_are_joined_share_one_rounding_which_comes_before_the_pooling():
    start = chain(Shape(32, 8, 8), conv(0, activation="leaky"), ops.MaxPool(3, (1, 1), 2))
    joined = Node(ops.Concat(), (start.nodes[1], start.nodes[2]))
    last = Node(ops.Conv(normal(16, 64, 1, 1)), (joined,))
    graph = calibrated(Graph((*start.nodes, joined, last), (last,)), list(normal(3, 32, 8, 8)))
    assert kinds(graph) == "Quantize Int8Conv Quantize MaxPool Concat Int8Conv"


@pytest.mark.parametrize("kernels", ["", "torch"])
def test_a_sensitive_layer_stays_wider_and_is_named(monkeypatch, kernels):
    """Layer 1 reads channels of very different sizes, and needs the small ones as much as the large."""
    monkeypatch.setenv("DARKNET_KERNELS", kernels)
    sizes = np.geomspace(1e-3, 1, 32, dtype=np.float32)
    nodes = [Node(ops.Input(Shape(32, 8, 8)))]
    for layer, op in enumerate([conv(0, scale=sizes), ops.Conv(conv(1).kernel / sizes[:, None, None]), conv(2)]):
        nodes.append(Node(op, (nodes[-1],), layer))
    exact, x = Graph(tuple(nodes), (nodes[-1],)), normal(4, 32, 8, 8)
    with pytest.warns(darknet.DarknetWarning, match="too sensitive for INT8, and stay wider: 1$"):
        graph = calibrated(exact, list(x))
    assert kinds(graph) == "Quantize Int8Conv Conv Quantize Int8Conv"
    (actual,), (expected,) = in_float64(graph, x), in_float64(exact, x)
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_a_network_that_gives_nan_or_is_too_small_is_told_so():
    pictures = list(normal(2, 32, 4, 4))
    with pytest.raises(darknet.DarknetError, match="gives NaN or infinity"):
        calibrated(chain(Shape(32, 4, 4), conv(0, bias=np.full(32, np.nan, np.float32)), conv(1)), pictures)
    with pytest.warns(darknet.DarknetWarning, match="no convolution that is large enough"):
        assert kinds(calibrated(chain(Shape(32, 4, 4), ops.Conv(normal(2, 32, 1, 1))), pictures)) == "Conv"
