"""Nodes and graphs. Neither changes once it is made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from darknet.common.limits import MAX_VALUES
from darknet.common.shape import Shape
from darknet.graph.operations import Conv, Operation, require
from darknet.graph.values import ValueType


class Node:
    """An operation on the values of earlier nodes. Making one checks it, and raises ShapeError if it is unsound."""

    def __init__(self, op: Operation, inputs: tuple[Node, ...] = (), layer: int = -1) -> None:
        require(len(inputs) in op.input_counts, f"cannot take {len(inputs)} inputs")
        self.op = op
        self.inputs = inputs
        self.layer = layer  # the index of the cfg layer that it comes from
        self.type: ValueType = op.output_type(*(node.type for node in inputs))
        if isinstance(self.type, Shape):
            is_shape = self.type.c > 0 and (min(self.type) > 0 or self.type == Shape(self.type.c))
            require(is_shape, f"has no values: its output is {tuple(self.type)}")
            limit = f"the limit is {MAX_VALUES:,} values"
            require(self.type.size <= MAX_VALUES, f"is too large: its output is {self.type}, where {limit}")

    @property
    def shape(self) -> Shape:
        """The type of a node that gives a feature map or a vector."""
        assert isinstance(self.type, Shape), f"{self} gives no map"
        return self.type

    def __repr__(self) -> str:
        return f"Node({type(self.op).__name__}, layer {self.layer}, {self.type})"


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]  # in running order, with the input first
    outputs: tuple[Node, ...]

    @property
    def input(self) -> Node:
        return self.nodes[0]

    def readers(self) -> Counter[Node]:
        """How often each node is read, an output counting once."""
        counts = Counter(self.outputs)
        for node in self.nodes:
            counts.update(node.inputs)
        return counts

    def weight_keys(self) -> dict[Node, Hashable]:
        """A key for each convolution's weights, which the graphs of one network at several sizes share."""
        keys: dict[Node, Hashable] = {}
        in_layer: Counter[int] = Counter()
        for node in self.nodes:
            if isinstance(node.op, Conv):
                in_layer[node.layer] += 1
                folded = (None if values is None else values.tobytes() for values in (node.op.scale, node.op.bias))
                keys[node] = (node.layer, in_layer[node.layer], node.op.kernel.shape, *folded)
        return keys
