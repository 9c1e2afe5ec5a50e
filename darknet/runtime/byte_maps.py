"""Finds the maps of a quantised graph that are held as bytes. Whatever cannot read bytes gets a copy in floats."""

from dataclasses import dataclass

import numpy as np

from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Activate, Add, Conv, Int8Conv, Operation, Quantize
from darknet.graph.passes import rewrite
from darknet.graph.quantization import moves_bytes

ByteMaps = dict[Node, Quantize]  # each with the meaning of its bytes


@dataclass(frozen=True, eq=False)
class Dequantize(Operation):
    """From bytes to floats."""


def sums_fit(op: Conv, zero_point: int, bits: int) -> bool:
    """Whether, for any input, each sum of weight * (byte - zero_point) is under 2^bits in size."""
    filters = op.kernel.reshape(len(op.kernel), -1)
    if filters.shape[1] * 128 * 255 < 2**bits:
        return True
    totals, sizes = filters.sum(1, np.int64), np.abs(filters).view(np.uint8).sum(1, np.int64)
    return (255 * sizes + np.abs((255 - 2 * zero_point) * totals)).max() < 2 * 2**bits


def _has_whole_quads(channels: int, groups: int) -> bool:
    return groups == 1 or channels // groups % 4 == 0


def _can_store_bytes(node: Node) -> bool:
    if isinstance(node.op, Conv):
        is_depthwise = node.op.groups == node.shape.c == node.inputs[0].shape.c
        return is_depthwise or _has_whole_quads(node.shape.c, node.op.groups)
    return isinstance(node.op, Add | Activate)


def hold_as_bytes(graph: Graph, multiplies_bytes: bool) -> tuple[Graph, ByteMaps]:
    """Removes the graph's Quantize nodes. Returns the new graph, and the maps that it holds as bytes.

    The node before a Quantize rounds as it stores its result, where it can. Otherwise a copy does the rounding.
    """
    if not any(isinstance(node.op, Quantize) for node in graph.nodes):
        return graph, {}
    readers = graph.readers()
    byte_maps: ByteMaps = {}
    copies: dict[Node, Node] = {}

    def as_floats(node: Node) -> Node:
        return copies.setdefault(node, Node(Dequantize(), (node,), node.layer)) if node in byte_maps else node

    def reads_bytes(op: Conv, x: Node) -> bool:
        if not (multiplies_bytes and isinstance(op, Int8Conv) and x in byte_maps):
            return False
        return _has_whole_quads(x.shape.c, op.groups) and sums_fit(op, byte_maps[x].zero_point, 31)

    def replace(node: Node, inputs: tuple[Node, ...]) -> Node:
        op, roundings = node.op, {byte_maps.get(source) for source in inputs}
        if isinstance(op, Quantize):
            x = as_floats(inputs[0])
            in_its_store = readers[node.inputs[0]] == 1 and _can_store_bytes(x)
            new = Node(x.op, x.inputs, x.layer) if in_its_store else Node(Activate("linear"), (x,), node.layer)
            byte_maps[new] = op
        elif moves_bytes(node) and len(roundings) == 1 and inputs[0] in byte_maps:
            new = Node(op, inputs, node.layer)
            byte_maps[new] = byte_maps[inputs[0]]
        elif isinstance(op, Conv):
            x, *residual = inputs
            residual = residual if _can_store_bytes(node) else list(map(as_floats, residual))
            new = Node(op, (x if reads_bytes(op, x) else as_floats(x), *residual), node.layer)
        else:
            new = Node(op, tuple(map(as_floats, inputs)), node.layer)
        return new

    lowered = rewrite(graph, replace)
    outputs = tuple(map(as_floats, lowered.outputs))
    return Graph(tuple(dict.fromkeys(lowered.nodes + outputs)), outputs), byte_maps
