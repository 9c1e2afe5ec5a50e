"""The operations that each backend implements in its own way.

An operation is a frozen dataclass of numbers, names and NumPy arrays. Its `output_type` is its shape rule, and also
checks all that a kernel relies on, so a graph that can be built is safe to run. The names of the classes and of their
fields are part of the engine file's format.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from darknet.common.errors import ShapeError
from darknet.common.limits import MAX_SIDE
from darknet.common.shape import Shape, slide
from darknet.graph.values import Floats, Int8s, Picture, ValueType

ACTIVATIONS = (
    *("linear", "relu", "leaky", "relie", "mish", "swish", "logistic", "relu6", "ramp", "elu"),
    *("selu", "loggy", "tanh", "hardtan", "lhtan", "plse", "stair", "hard_mish", "gelu"),
)
LEAST_STEP = 1e-30  # of a Quantize


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


def require_map(x: Shape) -> None:
    require(not x.flat, f"needs a picture, but its input is a flat vector of {x.c} values")


def require_sides(*sides: int, least: int = 1) -> None:
    """For the sizes, strides and paddings of windows."""
    for side in sides:
        require(least <= side <= MAX_SIDE, f"has a size or step of {side}, outside {least} to {MAX_SIDE}")


def _require_per_channel(values: Floats | None, channels: int) -> None:
    require(values is None or values.shape == (channels,), f"needs one scale or bias for each of {channels} channels")


def _require_square_kernel(kernel: Floats) -> None:
    is_square = kernel.ndim == 4 and kernel.size > 0 and kernel.shape[2] == kernel.shape[3]
    require(is_square, f"has a kernel of shape {kernel.shape}, where it needs (filters, channels, size, size)")


class Operation:
    """The base of all operations. `input_counts` is how many inputs one may take."""

    input_counts: ClassVar[range] = range(1, 2)

    def output_type(self, *inputs: ValueType) -> ValueType:
        """Raises ShapeError unless the operation is sound, and can take these inputs."""
        shapes = [one for one in inputs if isinstance(one, Shape)]
        require(len(shapes) == len(inputs), "takes feature maps or vectors")
        return self.output_shape(*shapes)

    def output_shape(self, *inputs: Shape) -> Shape:
        """The rule of an operation from maps to a map."""
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Input(Operation):
    """A picture, or with a shape the network's own input."""

    shape: Shape | None = None
    input_counts = range(1)

    def output_type(self, *inputs: ValueType) -> ValueType:
        return self.shape or Picture()


@dataclass(frozen=True, eq=False)
class Conv(Operation):
    """final(activation(scale * conv(x) + bias) + residual), where the residual is an optional second input.

    The scale stays apart from the kernel, so that a backend folds it while it packs and no third copy is made.
    """

    kernel: Floats  # (filters, channels of a group, size, size)
    stride: tuple[int, int] = (1, 1)
    padding: int = 0  # on each side
    dilation: int = 1
    groups: int = 1
    scale: Floats | None = None
    bias: Floats | None = None
    activation: str = "linear"
    final: str = "linear"
    input_counts = range(1, 3)

    def output_shape(self, *inputs: Shape) -> Shape:
        x, *residual = inputs
        require_map(x)
        _require_square_kernel(self.kernel)
        filters, channels, size, _ = self.kernel.shape
        require_sides(size, *self.stride, self.dilation)
        require_sides(self.padding, least=0)
        require(channels * self.groups == x.c, f"needs a picture of {channels * self.groups} channels, not {x}")
        require(filters % self.groups == 0, f"cannot split {filters} filters into {self.groups} groups")
        _require_per_channel(self.scale, filters)
        _require_per_channel(self.bias, filters)
        require(self.activation in ACTIVATIONS and self.final in ACTIVATIONS, "has an unknown activation")
        require(residual or self.final == "linear", "has a final activation, but no residual")
        y = slide(x, filters, (size - 1) * self.dilation + 1, self.stride, 2 * self.padding)
        require(residual in ([], [y]), f"needs a residual of {y}")
        return y

    def scaled_kernel(self) -> Floats:
        return self.kernel if self.scale is None else self.kernel * self.scale.reshape(-1, 1, 1, 1)


@dataclass(frozen=True, eq=False)
class Int8Conv(Conv):
    """A convolution whose weights are whole numbers, so that `scale` is the step between a filter's weights.

    No two neighbours (channels 0 and 1, 2 and 3, ...) add up to more than 128 in size. AVX2 adds their products with
    bytes in 16 bits, which therefore never saturate.
    """

    kernel: Int8s  # type: ignore[assignment]

    def output_shape(self, *inputs: Shape) -> Shape:
        require(self.scale is not None, "needs a scale for its whole numbers")
        return super().output_shape(*inputs)


def neighbour_sums(kernel: Floats | Int8s) -> Floats:
    """Of the weights of channels 0 and 1, 2 and 3, and so on."""
    pairs = kernel.shape[1] // 2
    return np.add(kernel[:, : 2 * pairs : 2], kernel[:, 1::2], dtype=np.result_type(kernel, np.int16))


@dataclass(frozen=True)
class Quantize(Operation):
    """Rounds to the nearest of 256 values, step * (byte - zero_point). A backend may keep the map as those bytes."""

    step: float
    zero_point: int

    def output_shape(self, *inputs: Shape) -> Shape:
        require_map(inputs[0])
        require(LEAST_STEP <= self.step <= 1 / LEAST_STEP, f"has a step of {self.step}")
        require(0 <= self.zero_point <= 255, "has a zero point that is no byte")
        return inputs[0]

    def rounded(self, x: Any) -> Any:
        """For NumPy and torch."""
        return (x / self.step).round().clip(-self.zero_point, 255 - self.zero_point) * self.step


@dataclass(frozen=True, eq=False)
class ConvTranspose(Operation):
    kernel: Floats  # (channels, filters, size, size)
    stride: int
    padding: int  # cut off each side

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require_map(x)
        _require_square_kernel(self.kernel)
        channels, filters, size, _ = self.kernel.shape
        require_sides(size, self.stride)
        require_sides(self.padding, least=0)
        require(channels == x.c, f"needs a picture of {channels} channels, not {x}")
        h, w = ((side - 1) * self.stride + size - 2 * self.padding for side in (x.h, x.w))
        require(min(h, w) > 0, f"has more padding than its {x} input allows")
        return Shape(filters, h, w)


@dataclass(frozen=True, eq=False)
class Affine(Operation):
    """scale * x + bias, per channel."""

    scale: Floats | None
    bias: Floats

    def output_shape(self, *inputs: Shape) -> Shape:
        _require_per_channel(self.scale, inputs[0].c)
        _require_per_channel(self.bias, inputs[0].c)
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Activate(Operation):
    name: str

    def output_shape(self, *inputs: Shape) -> Shape:
        require(self.name in ACTIVATIONS, "has an unknown activation")
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Add(Operation):
    input_counts = range(2, 3)

    def output_shape(self, *inputs: Shape) -> Shape:
        x, other = inputs
        require(x == other, f"cannot add {other} to {x}")
        return x


@dataclass(frozen=True, eq=False)
class Multiply(Operation):
    """The second input has the first one's shape, or is one pixel, or one channel."""

    input_counts = range(2, 3)

    def output_shape(self, *inputs: Shape) -> Shape:
        x, factor = inputs
        allowed = [x] if x.flat else [x, Shape(x.c, 1, 1), Shape(1, x.h, x.w)]
        require(factor in allowed, f"cannot multiply {x} by {factor}")
        return x


@dataclass(frozen=True, eq=False)
class Concat(Operation):
    """Along the channels."""

    input_counts = range(1, 2**16)

    def output_shape(self, *inputs: Shape) -> Shape:
        require(len({(x.h, x.w) for x in inputs}) == 1, "joins maps that differ in size")
        return inputs[0]._replace(c=sum(x.c for x in inputs))


@dataclass(frozen=True, eq=False)
class Slice(Operation):
    """Some of the channels."""

    start: int
    channels: int

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(0 <= self.start < self.start + self.channels <= x.c, f"reaches outside the {x.c} channels")
        return x._replace(c=self.channels)


@dataclass(frozen=True, eq=False)
class Pool(Operation):
    """Only the positions inside the picture count."""

    size: int
    stride: tuple[int, int]
    padding: int  # the total of both sides; the smaller half goes above and left

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require_map(x)
        require_sides(self.size, *self.stride)
        require(self.padding >= 0 and (self.padding + 1) // 2 < self.size, "has whole windows outside the picture")
        return slide(x, x.c, self.size, self.stride, self.padding)


class MaxPool(Pool):
    pass


class AveragePool(Pool):
    pass


@dataclass(frozen=True, eq=False)
class Mean(Operation):
    """Over height and width."""

    def output_shape(self, *inputs: Shape) -> Shape:
        require_map(inputs[0])
        return Shape(inputs[0].c, 1, 1)


@dataclass(frozen=True, eq=False)
class Upsample(Operation):
    """Repeats each pixel."""

    factor: int

    def output_shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require_map(x)
        require_sides(self.factor)
        return Shape(x.c, x.h * self.factor, x.w * self.factor)


@dataclass(frozen=True, eq=False)
class LayerCall(Operation):
    """The `forward` of the node's layer, for one that has no lowering. Whoever runs the graph must supply it."""

    shape: Shape
    input_counts = range(1, 2**16)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.shape
