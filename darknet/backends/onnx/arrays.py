"""The array functions of graph/arrays.py, as ONNX nodes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.backends.onnx.writer import Value, Writer
from darknet.common.shape import Shape
from darknet.graph.arrays import NUMPY, Dim
from darknet.graph.class_tree import ClassTree
from darknet.graph.values import Indices


class OnnxArrays:
    """With `free_size`, heights and widths are read at run time."""

    def __init__(self, w: Writer, free_size: bool) -> None:
        self._w = w
        self._free_size = free_size

    def constant(self, values: NDArray[Any], like: Value) -> Value:
        return self._w.constant(values, like.dtype)

    def pair(self, first: Dim, second: Dim, like: Value) -> Value:
        if isinstance(first, Value):
            return self._w.sizes([first, second]).cast(like.dtype)
        return self._w.constant([first, second], like.dtype)

    def cells(self, height: Dim, width: Dim, like: Value) -> Value:
        if not isinstance(width, Value):
            return self.constant(NUMPY.cells(height, width, like), like)
        index = self._w.arange(height * width).unsqueeze(1)
        return self._w.concat([index - index // width * width, index // width], 1).cast(like.dtype)

    def sides(self, x: Value, shape: Shape) -> tuple[Dim, Dim]:
        return (x.dim(2), x.dim(3)) if self._free_size else (shape.h, shape.w)

    def repeat_for_batch(self, values: NDArray[Any], like: Value) -> Value:
        return self.constant(values[None], like).op("Expand", self._w.sizes([like.dim(0), 1, 1, 1]))

    def ones_like(self, x: Value) -> Value:
        return x * 0 + 1

    def reshape(self, x: Value, *dims: Dim) -> Value:
        return x.reshape(0, *dims)

    def permute(self, x: Value, *axes: int) -> Value:
        return x.permute(*axes)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self._w.concat(parts, axis)

    def pad(self, x: Value, before: Sequence[Dim], after: Sequence[Dim], value: float = 0) -> Value:
        return x.pad(before, after, value)

    def take(self, x: Value, indices: Indices) -> Value:
        return x.op("Gather", self._w.constant(indices, np.int64), axis=-1)

    def sum(self, x: Value, axis: int) -> Value:
        return x.sum(axis)

    def max(self, x: Value, axis: int) -> Value:
        return x.amax(axis)

    def matmul(self, a: Value, b: Value) -> Value:
        return a.op("MatMul", b)

    def at_least(self, x: Value, floor: float) -> Value:
        return x.maximum(floor)

    def is_positive(self, x: Value) -> Value:
        return (x > 0).cast(x.dtype)

    def exp(self, x: Value) -> Value:
        return x.op("Exp")

    def sigmoid(self, x: Value) -> Value:
        return x.sigmoid()

    def apply(self, function: str, x: Value) -> Value:
        return x.op(function.replace("arc", "a").title())

    def softmax(self, x: Value, axis: int) -> Value:
        return x.op("Softmax", axis=axis)

    def tree_softmax(self, x: Value, tree: ClassTree) -> Value:
        bounds = pairwise([*tree.group_starts.tolist(), tree.classes])
        return self.concat([self.softmax(x[..., start:stop], -1) for start, stop in bounds], -1)
