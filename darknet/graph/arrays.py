"""The few array functions in which decoding and the composite operations are written, once for every backend.

NumPy's version is here. Torch's is in nn/ops/arrays.py and ONNX's in backends/onnx/arrays.py. Beside these functions,
an array of any of them has the arithmetic operators and slicing.
"""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from darknet.common.shape import Shape
from darknet.graph.class_tree import ClassTree
from darknet.graph.values import Indices

Array = Any  # a NumPy array, a tensor, or a value of an ONNX graph; the first axis is the batch
Dim = Any  # an int; in an ONNX model of free size, a value that is known only at run time


class Arrays(Protocol):
    def constant(self, values: NDArray[Any], like: Array) -> Array:
        """An operation's own array, with the type and the device of `like`."""

    def pair(self, first: Dim, second: Dim, like: Array) -> Array:
        """Two sizes as a vector of floats."""

    def cells(self, height: Dim, width: Dim, like: Array) -> Array:
        """(height * width, 2): each cell's column and row."""

    def sides(self, x: Array, shape: Shape) -> tuple[Dim, Dim]:
        """The height and width of a map whose type in the graph is `shape`."""

    def repeat_for_batch(self, values: NDArray[Any], like: Array) -> Array:
        """One copy of a map for each item of `like`."""

    def ones_like(self, x: Array) -> Array: ...

    def reshape(self, x: Array, *dims: Dim) -> Array:
        """The batch stays; one of the other dimensions may be -1."""

    def permute(self, x: Array, *axes: int) -> Array: ...

    def concat(self, parts: Sequence[Array], axis: int) -> Array: ...

    def pad(self, x: Array, before: Sequence[Dim], after: Sequence[Dim], value: float = 0) -> Array:
        """Amounts for every axis."""

    def take(self, x: Array, indices: Indices) -> Array:
        """Along the last axis. The indices are an operation's own array."""

    def sum(self, x: Array, axis: int) -> Array:
        """The axis stays, with a length of 1, as with `max`."""

    def max(self, x: Array, axis: int) -> Array: ...

    def matmul(self, a: Array, b: Array) -> Array: ...

    def at_least(self, x: Array, floor: float) -> Array: ...

    def is_positive(self, x: Array) -> Array:
        """1 or 0, in the type of x."""

    def exp(self, x: Array) -> Array: ...

    def sigmoid(self, x: Array) -> Array: ...

    def apply(self, function: Literal["sin", "cos", "arctan", "sqrt"], x: Array) -> Array:
        """One of the functions that only rotated boxes need."""

    def softmax(self, x: Array, axis: int) -> Array: ...

    def tree_softmax(self, x: Array, tree: ClassTree) -> Array:
        """Along the last axis, each class's probability given its parent."""


class NumpyArrays:
    """Values may overflow, as they do in the C, so callers turn NumPy's warnings off with `np.errstate`."""

    def constant(self, values: NDArray[Any], like: Array) -> Array:
        return values.astype(like.dtype, copy=False)

    def pair(self, first: Dim, second: Dim, like: Array) -> Array:
        return np.array([first, second], like.dtype)

    def cells(self, height: Dim, width: Dim, like: Array) -> Array:
        rows, columns = np.divmod(np.arange(height * width), width)
        return np.stack([columns, rows], 1).astype(like.dtype)

    def sides(self, x: Array, shape: Shape) -> tuple[Dim, Dim]:
        return shape.h, shape.w

    def repeat_for_batch(self, values: NDArray[Any], like: Array) -> Array:
        return np.broadcast_to(values, (len(like), *values.shape))

    def ones_like(self, x: Array) -> Array:
        return np.ones_like(x)

    def reshape(self, x: Array, *dims: Dim) -> Array:
        return x.reshape(len(x), *dims)

    def permute(self, x: Array, *axes: int) -> Array:
        return x.transpose(axes)

    def concat(self, parts: Sequence[Array], axis: int) -> Array:
        return np.concatenate(parts, axis)

    def pad(self, x: Array, before: Sequence[Dim], after: Sequence[Dim], value: float = 0) -> Array:
        return np.pad(x, list(zip(before, after, strict=True)), constant_values=value)

    def take(self, x: Array, indices: Indices) -> Array:
        return x[..., indices]

    def sum(self, x: Array, axis: int) -> Array:
        return x.sum(axis, keepdims=True)

    def max(self, x: Array, axis: int) -> Array:
        return x.max(axis, keepdims=True)

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def at_least(self, x: Array, floor: float) -> Array:
        return np.maximum(x, floor)

    def is_positive(self, x: Array) -> Array:
        return (x > 0).astype(x.dtype)

    def exp(self, x: Array) -> Array:
        return np.exp(x)

    def sigmoid(self, x: Array) -> Array:
        return 1 / (1 + np.exp(-x))

    def apply(self, function: str, x: Array) -> Array:
        return getattr(np, function)(x)

    def softmax(self, x: Array, axis: int) -> Array:
        powers = np.exp(x - self.max(x, axis))
        return powers / self.sum(powers, axis)

    def tree_softmax(self, x: Array, tree: ClassTree) -> Array:
        powers = np.exp(x - np.maximum.reduceat(x, tree.group_starts, -1)[..., tree.groups])
        return powers / np.add.reduceat(powers, tree.group_starts, -1)[..., tree.groups]


NUMPY: Arrays = NumpyArrays()


def absolute_probabilities(xp: Arrays, conditional: Array, tree: ClassTree) -> Array:
    """Along the last axis, each class's probability times those of its ancestors."""
    padded = xp.concat([conditional, xp.ones_like(conditional[..., :1])], -1)
    result = conditional
    for ancestors in tree.ancestors:
        result = result * xp.take(padded, ancestors)
    return result
