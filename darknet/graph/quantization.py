"""The pass that makes convolutions INT8. The CPU's kernels, engine files and ONNX's QDQ all come from its result.

Such a convolution gets whole numbers for weights, and an input that a `Quantize` has rounded. The Quantize stands as
early as it can, ahead of the operations that only move values, so that a backend can hold all of those maps as bytes.
"""

from collections.abc import Collection, Iterable
from dataclasses import fields

import numpy as np
from numpy.typing import NDArray

from darknet.graph.calibration import MapStatistics, Statistics, best_range
from darknet.graph.ir import Graph, Node
from darknet.graph.operations import (
    LEAST_STEP,
    Concat,
    Conv,
    Int8Conv,
    MaxPool,
    Quantize,
    Slice,
    Upsample,
    neighbour_sums,
)
from darknet.graph.passes import prune
from darknet.graph.values import Floats


def moves_bytes(node: Node) -> bool:
    """Whether rounding before the node is the same as rounding after it, and its maps lie on whole 32-bit words."""
    match node.op:
        case Concat():
            return all(source.shape.c % 4 == 0 for source in node.inputs)
        case Slice(start):
            return start % 4 == 0
    return isinstance(node.op, MaxPool | Upsample)


def rounded_groups(maps: Iterable[Node]) -> list[list[Node]]:
    """These maps and those whose values they only move, in the groups that must share one range."""
    group_of: dict[Node, list[Node]] = {}
    waiting = [(node, node) for node in maps]
    while waiting:
        node, reader = waiting.pop()
        if node not in group_of:
            group_of[node] = [node]
            waiting += [(source, node) for source in node.inputs if moves_bytes(node)]
        if (own := group_of[node]) is not (joined := group_of[reader]):
            joined += own
            group_of |= dict.fromkeys(own, joined)
    return list({id(group): group for group in group_of.values()}.values())


def round_weights(conv: Conv, x: MapStatistics, rounding: Quantize) -> Int8Conv:
    """Each filter has its own step. Bias correction takes off the mean error that both roundings make on this input."""
    kernel = conv.scaled_kernel()
    largest = np.maximum(*(np.abs(values).max((1, 2, 3), initial=0) for values in (kernel, neighbour_sums(kernel))))
    steps = np.maximum(largest / 127, LEAST_STEP).astype(np.float32)
    whole = np.rint(kernel / steps.reshape(-1, 1, 1, 1))

    def mean_results(weights: Floats, means: NDArray[np.float64]) -> NDArray[np.float64]:
        by_channel = np.einsum("fchw->fc", weights).reshape(conv.groups, -1, weights.shape[1])
        return np.einsum("gfc,gc->gf", by_channel, means.reshape(conv.groups, -1)).ravel()

    means = x.channel_means
    shifts = steps * mean_results(whole, means + x.mean_rounding_errors(rounding)) - mean_results(kernel, means)
    bias = ((0 if conv.bias is None else conv.bias) - shifts).astype(np.float32)
    same = {field.name: getattr(conv, field.name) for field in fields(conv)}
    return Int8Conv(**same | {"kernel": whole.astype(np.int8), "scale": steps, "bias": bias})


class Quantizer:
    """Makes any choice of a graph's convolutions INT8.

    `for_onnx` suits the readers of QDQ: ranges are symmetric, which TensorRT needs, and a convolution's result is
    rounded too, without which ONNX Runtime would compute it in floats.
    """

    def __init__(self, graph: Graph, statistics: Statistics, for_onnx: bool = False) -> None:
        self._graph = graph
        self._statistics = statistics
        self._for_onnx = for_onnx
        self._int8_convs: dict[tuple[Node, Quantize], Int8Conv] = {}
        self._ranges: dict[frozenset[Node], Quantize] = {}

    def _int8_conv(self, node: Node, rounding: Quantize) -> Int8Conv:
        assert isinstance(node.op, Conv)
        if (node, rounding) not in self._int8_convs:
            self._int8_convs[node, rounding] = round_weights(node.op, self._statistics[node.inputs[0]], rounding)
        return self._int8_convs[node, rounding]

    def _range(self, group: list[Node]) -> Quantize:
        if (key := frozenset(group)) not in self._ranges:
            self._ranges[key] = best_range([self._statistics[node] for node in group], self._for_onnx)
        return self._ranges[key]

    def quantize(self, convs: Collection[Node]) -> Graph:
        """A new graph in which these convolutions are INT8."""
        groups = rounded_groups(maps_to_round(convs, self._for_onnx))
        range_of = {node: self._range(group) for group in groups for node in group}
        exact: dict[Node, Node] = {}  # the new node for each old one,
        rounded: dict[Node, Node] = {}  # and the one that gives its value rounded
        ordered = []
        for node in self._graph.nodes:
            if node in convs:
                op = self._int8_conv(node, range_of[node.inputs[0]])
                exact[node] = Node(op, tuple(rounded.get(source, exact[source]) for source in node.inputs), node.layer)
            else:
                exact[node] = Node(node.op, tuple(exact[source] for source in node.inputs), node.layer)
            ordered.append(exact[node])
            if node in range_of:
                if moves_bytes(node):
                    rounded[node] = Node(node.op, tuple(rounded[source] for source in node.inputs), node.layer)
                else:
                    rounded[node] = Node(range_of[node], (exact[node],), node.layer)
                ordered.append(rounded[node])
                if self._for_onnx and node in convs:
                    exact[node] = rounded[node]
        return prune(Graph(tuple(ordered), tuple(exact[node] for node in self._graph.outputs)))


def maps_to_round(convs: Collection[Node], for_onnx: bool) -> list[Node]:
    """The nodes whose values need an 8-bit range: the convolutions' inputs, and for ONNX their results too."""
    return [node.inputs[0] for node in convs] + (list(convs) if for_onnx else [])
