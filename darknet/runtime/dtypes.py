"""Finds the maps that are held as bytes or as bfloat16. Whatever cannot read bytes gets a copy in floats."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Activate, Add, Conv, Int8Conv, Operation, Quantize
from darknet.graph.passes import rewrite
from darknet.graph.quantization import moves_bytes, rounded_groups
from darknet.runtime.library import Dtype


class Storage(NamedTuple):
    """How a map's values are held, as in a `View`."""

    dtype: int = Dtype.FLOAT32
    step: float = 0
    zero_point: int = 0


Storages = dict[Node, Storage]  # of the maps that are not float32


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


def hold_as_bytes(graph: Graph, multiplies_bytes: bool) -> tuple[Graph, Storages]:
    """Removes the graph's Quantize nodes. Returns the new graph, and the maps that it holds as bytes.

    The node before a Quantize rounds as it stores its result, where it can. Otherwise a copy does the rounding.
    """
    if not any(isinstance(node.op, Quantize) for node in graph.nodes):
        return graph, {}
    readers = graph.readers()
    byte_maps: Storages = {}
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
            byte_maps[new] = Storage(Dtype.BYTES, op.step, op.zero_point)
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


def find_bfloat16_maps(graph: Graph, byte_maps: Storages, runs_on_amx: Callable[[Node], bool]) -> Storages:
    """Those that go from one convolution on AMX to others, and nowhere else."""

    def can_use_them(node: Node) -> bool:
        """Whether the node can read and write bfloat16. Each group's channels must start on a 32-bit word."""
        if not isinstance(node.op, Conv):
            return moves_bytes(node)
        in_words = all(shape.c // node.op.groups % 2 == 0 for shape in (node.shape, node.inputs[0].shape))
        return (node.op.groups == 1 or in_words) and runs_on_amx(node)

    unfit = {*graph.outputs, *byte_maps}
    for node in graph.nodes:
        if not can_use_them(node):
            unfit |= {node, *node.inputs}
    return {
        node: Storage(Dtype.BFLOAT16)
        for group in rounded_groups(graph.nodes)
        if unfit.isdisjoint(group)
        for node in group
    }
