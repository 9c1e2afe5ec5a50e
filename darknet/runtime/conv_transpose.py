"""A transposed convolution as a 1 x 1 one that makes each pixel's window, and a sum of the overlapping windows."""

from dataclasses import dataclass

import numpy as np

from darknet.common.shape import Shape
from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Conv, ConvTranspose, Operation
from darknet.graph.passes import rewrite
from darknet.graph.values import Floats


@dataclass(frozen=True, eq=False)
class AddWindows(Operation):
    """The input's channels run by a window's row, its column, and the result's channel."""

    size: int
    stride: int
    padding: int
    shape: Shape

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.shape

    def add_up(self, x: Floats) -> Floats:
        (n, _, h, w), size, stride, padding = x.shape, self.size, self.stride, self.padding
        windows = x.transpose(0, 2, 3, 1).reshape(n, h, w, size, size, -1)
        sums = np.zeros((n, self.shape.h, self.shape.w, self.shape.c), np.float32)

        def landing(offset: int, count: int, side: int) -> tuple[slice, slice]:
            """Along one axis: the pixels whose tap at this offset lands inside the result, and where it does."""
            first = max(-((offset - padding) // stride), 0)
            stop = max(min((side - 1 + padding - offset) // stride + 1, count), first)
            start = first * stride + offset - padding
            return slice(first, stop), slice(start, start + (stop - first) * stride, stride)

        for i, j in np.ndindex(size, size):
            (rows, to_rows), (columns, to_columns) = landing(i, h, self.shape.h), landing(j, w, self.shape.w)
            sums[:, to_rows, to_columns] += windows[:, rows, columns, i, j]
        return sums.transpose(0, 3, 1, 2)


def expand_transposed_convs(graph: Graph) -> Graph:
    def expand(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if not isinstance(op := node.op, ConvTranspose):
            return None
        channels, _, size, _ = op.kernel.shape
        windows = Node(Conv(op.kernel.transpose(2, 3, 1, 0).reshape(-1, channels, 1, 1)), inputs, node.layer)
        return Node(AddWindows(size, op.stride, op.padding, node.shape), (windows,), node.layer)

    return rewrite(graph, expand)
