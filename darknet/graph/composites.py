"""The rarer operations, each defined once in array functions, so that every backend has them without more code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from darknet.common.shape import Shape, slide
from darknet.graph.arrays import Array, Arrays
from darknet.graph.class_tree import ClassTree
from darknet.graph.operations import Operation, require, require_map, require_sides
from darknet.graph.values import Floats, Indices


class Composite(Operation):
    """An operation that a backend runs by calling `compute` with its own array functions."""

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        """The result, from the inputs and their types. `xp` is the backend's array functions."""
        raise NotImplementedError


def _pad_channels(xp: Arrays, x: Array, shape: Shape, before: int, after: int, value: float = 0) -> Array:
    sides = [] if shape.flat else [0, 0]
    return xp.pad(x, [0, before, *sides], [0, after, *sides], value)


@dataclass(frozen=True, eq=False)
class Flatten(Composite):
    """In Darknet's order: by channel, row and column."""

    as_pixel: bool = False  # the result is n x 1 x 1, which a convolution can read

    def output_shape(self, *inputs: Shape) -> Shape:
        return Shape(inputs[0].size, 1, 1) if self.as_pixel else Shape(inputs[0].size)

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        return xp.reshape(inputs[0], -1, 1, 1) if self.as_pixel else xp.reshape(inputs[0], -1)


@dataclass(frozen=True, eq=False)
class AppendZeros(Composite):
    """Appends `count` channels of zeros."""

    count: int

    def output_shape(self, *inputs: Shape) -> Shape:
        require(self.count > 0, "appends nothing")
        return inputs[0]._replace(c=inputs[0].c + self.count)

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        return _pad_channels(xp, inputs[0], shapes[0], 0, self.count)


@dataclass(frozen=True, eq=False)
class Constant(Composite):
    """A fixed map. The input gives only the size of the batch."""

    values: Floats

    def output_shape(self, *inputs: Shape) -> Shape:
        require(self.values.ndim == 3 and self.values.size, "needs values of shape (channels, height, width)")
        return Shape(*self.values.shape)

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        return xp.repeat_for_batch(self.values, inputs[0])


@dataclass(frozen=True, eq=False)
class CentreCrop(Composite):
    height: int
    width: int

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require_map(x)
        inside = 0 < self.height <= x.h and 0 < self.width <= x.w
        require(inside, f"cannot cut {self.width} x {self.height} out of its {x} input")
        return Shape(x.c, self.height, self.width)

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        h, w = xp.sides(inputs[0], shapes[0])
        top, left = (h - self.height) // 2, (w - self.width) // 2
        return inputs[0][:, :, top : top + self.height, left : left + self.width]


@dataclass(frozen=True, eq=False)
class PixelShuffle(Composite):
    """Each pixel becomes a block. Its channels run by the block's row, its column, and the result's channel."""

    factor: int

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,), k = inputs, self.factor
        require_map(x)
        require_sides(k)
        require(x.c % k**2 == 0, f"needs channels that are a multiple of {k**2}, but has {x.c}")
        return Shape(x.c // k**2, x.h * k, x.w * k)

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        (h, w), k = xp.sides(inputs[0], shapes[0]), self.factor
        blocks = xp.reshape(xp.permute(inputs[0], 0, 2, 3, 1), h, w, k, -1)
        return xp.permute(xp.reshape(xp.permute(blocks, 0, 1, 3, 2, 4), h * k, w * k, -1), 0, 3, 1, 2)


@dataclass(frozen=True, eq=False)
class Reorg(Composite):
    """Turns blocks of pixels into channels, or with `reverse` channels into blocks.

    Only the order "space_to_depth" keeps a block's values together. "yolov2" gives the same shape, but cuts the
    blocks from the input's memory as if that had the result's layout; "channels_last" just transposes the memory.
    """

    stride: int
    reverse: bool
    order: Literal["space_to_depth", "yolov2", "channels_last"]

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        k = self.stride
        require_map(x)
        require_sides(k)
        whole_blocks = x.h % k == 0 and x.w % k == 0
        require(self.reverse or whole_blocks, f"needs a width and height that are multiples of stride={k}, not {x}")
        y = Shape(x.c // k**2, x.h * k, x.w * k) if self.reverse else Shape(x.c * k**2, x.h // k, x.w // k)
        divided = [x, y] if self.reverse else [y]
        for shape in divided if self.order == "space_to_depth" else [x]:
            require(shape.c % k**2 == 0, f"needs channels that are a multiple of {k**2}, but has {shape.c}")
        return y

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        (x,) = inputs
        k, c = self.stride, shapes[0].c
        h, w = xp.sides(x, shapes[0])
        result = (c // k**2, h * k, w * k) if self.reverse else (c * k**2, h // k, w // k)
        if self.order == "space_to_depth":
            c, h, w = result
        if self.order == "channels_last":
            y = xp.permute(xp.reshape(x, -1, c) if self.reverse else xp.reshape(x, c, -1), 0, 2, 1)
        elif self.reverse:
            y = xp.permute(xp.reshape(x, k, k, c // k**2, h, w), 0, 3, 4, 1, 5, 2)
        else:
            y = xp.permute(xp.reshape(x, c // k**2, h, k, w, k), 0, 3, 5, 1, 2, 4)
        return xp.reshape(y, *result)


@dataclass(frozen=True, eq=False)
class Resample(Composite):
    """The first input at the second one's size: sampled or spread out at whole steps, with zeros in the gaps."""

    input_counts = range(2, 3)

    def output_shape(self, *inputs: Shape) -> Shape:
        x, like = inputs
        require_map(x)
        require_map(like)
        evenly = (x.w // like.w, like.w // x.w) == (x.h // like.h, like.h // x.h)
        require(evenly, f"cannot resample {x} to the size of {like}")
        return like._replace(c=x.c)

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        (y, like), (shape, wanted) = inputs, shapes
        spacing, step = wanted.w // shape.w, shape.w // wanted.w
        if spacing > 1:
            h, w = xp.sides(y, shape)
            spread = xp.pad(xp.reshape(y, shape.c, h, 1, w, 1), [0] * 6, [0, 0, 0, spacing - 1, 0, spacing - 1])
            y = xp.reshape(spread, shape.c, h * spacing, w * spacing)
        elif step > 1:
            y = y[:, :, ::step, ::step]
        h, w = xp.sides(like, wanted)
        return xp.pad(y, [0] * 4, [0, 0, h, w])[:, :, :h, :w]


@dataclass(frozen=True, eq=False)
class Sign(Composite):
    """1 for a positive value, and else -1."""

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        return xp.is_positive(inputs[0]) * 2 - 1


@dataclass(frozen=True, eq=False)
class Softmax(Composite):
    """Across the channels, which may be cut into equal groups, or into those of a tree."""

    groups: int = 1
    tree: ClassTree | None = None

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(self.groups > 0 and x.c % self.groups == 0, f"cannot split {x.c} inputs into {self.groups} equal runs")
        require(x.flat or (self.groups == 1 and not self.tree), "needs a flat vector for its groups")
        require(not self.tree or self.tree.classes == x.c, f"has {x.c} inputs, which are not its tree's classes")
        return x

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        (x,) = inputs
        if self.tree:
            return xp.tree_softmax(x, self.tree)
        if self.groups == 1:
            return xp.softmax(x, 1)
        return xp.reshape(xp.softmax(xp.reshape(x, self.groups, -1), 2), -1)


@dataclass(frozen=True, eq=False)
class ChannelShares(Composite):
    """Darknet's normalize_channels activations: each channel's share of its pixel's sum, after a function."""

    function: Literal["relu", "exp", "exp_below_max"]

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        (x,) = inputs
        if self.function == "exp_below_max":
            x = x - xp.max(x, 1)
        x = xp.at_least(x, 0) if self.function == "relu" else xp.exp(x)
        return x / (xp.sum(x, 1) + 1e-4)


@dataclass(frozen=True, eq=False)
class ChannelMax(Composite):
    """Channel g of the result is the maximum of the channels g, g + channels, g + 2 channels, and so on."""

    channels: int

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require_map(x)
        require(0 < self.channels <= x.c, f"cannot pool {x.c} channels into {self.channels}")
        return x._replace(c=self.channels)

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        (x,) = inputs
        h, w = xp.sides(x, shapes[0])
        if missing := -shapes[0].c % self.channels:  # repeat the channels that share a maximum with the missing ones
            x = xp.concat([x, x[:, self.channels - missing : self.channels]], 1)
        return xp.reshape(xp.max(xp.reshape(x, -1, self.channels, h, w), 1), self.channels, h, w)


@dataclass(frozen=True, eq=False)
class L2Normalize(Composite):
    """Scales each pixel's channels to unit length."""

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        (x,) = inputs
        return x / xp.at_least(xp.sum(x * x, 1) ** 0.5, 1e-20)


@dataclass(frozen=True, eq=False)
class LocalResponseNorm(Composite):
    """x / (kappa + alpha * the sum of squares over a window of channels) ** beta."""

    size: int
    alpha: float
    beta: float
    kappa: float

    def output_shape(self, *inputs: Shape) -> Shape:
        require_map(inputs[0])
        require_sides(self.size)
        return inputs[0]

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        (x,), channels, middle = inputs, shapes[0].c, self.size // 2
        before, after = min((self.size - 1) // 2, channels), min(middle, channels)
        squares = x * x
        padded = _pad_channels(xp, squares, shapes[0], before, after)
        sums = padded[:, :channels]
        for start in range(1, before + after + 1):
            sums = sums + padded[:, start : start + channels]
        if middle < channels:  # the C's running sum misses this channel from the start
            sums = sums - squares[:, middle : middle + 1]
        return x * (self.kappa + self.alpha * sums) ** -self.beta


@dataclass(frozen=True, eq=False)
class LocalConv(Composite):
    """A convolution with a kernel and a bias of its own at every position."""

    weights: Floats  # (positions, filters, the values in a window)
    bias: Floats  # in the result's shape
    input_shape: Shape
    size: int
    stride: int
    padding: int

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require_map(x)
        require(x == self.input_shape, f"takes {self.input_shape}, not {x}; keep to the cfg's input size")
        require_sides(self.size, self.stride)
        require(0 <= self.padding < self.size and self.bias.ndim == 3, "has a wrong padding or bias")
        y = slide(x, len(self.bias), self.size, (self.stride,) * 2, 2 * self.padding)
        expected = (y.h * y.w, y.c, x.c * self.size**2)
        require(self.bias.shape == y and self.weights.shape == expected, f"needs weights of shape {expected}")
        return y

    @cached_property
    def _windows(self) -> Indices:
        """(positions, the values in a window): their places in the input, counted from 1, with 0 for the padding."""
        places = np.arange(1, self.input_shape.size + 1).reshape(self.input_shape)
        padded = np.pad(places, [(0, 0), (self.padding,) * 2, (self.padding,) * 2])
        windows = sliding_window_view(padded, (self.size, self.size), (1, 2))
        return windows[:, :: self.stride, :: self.stride].transpose(1, 2, 0, 3, 4).reshape(len(self.weights), -1).copy()

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        (x,) = inputs
        windows = xp.take(xp.pad(xp.reshape(x, -1), [0, 1], [0, 0]), self._windows)
        sums = xp.matmul(xp.constant(self.weights, x), xp.permute(windows, 1, 2, 0))  # (positions, filters, batch)
        return xp.reshape(xp.permute(sums, 2, 1, 0), *self.bias.shape) + xp.constant(self.bias, x)
