"""The shape of one row of a layer's output."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from darknet.common.errors import ShapeError

Size = tuple[int, int]  # width, height


class Shape(NamedTuple):
    """Channels, height and width. `Shape(n)` is a flat vector: n values that are not a picture."""

    c: int
    h: int = 0
    w: int = 0

    @property
    def flat(self) -> bool:
        """Whether it is a vector, and no picture."""
        return self.h == 0

    @property
    def size(self) -> int:
        """The count of values."""
        return self.c if self.flat else self.c * self.h * self.w

    @property
    def dims(self) -> tuple[int, ...]:
        """A tensor's dimensions after the batch."""
        return (self.c,) if self.flat else (self.c, self.h, self.w)

    def __str__(self) -> str:
        return str(self.c) if self.flat else f"{self.w} x {self.h} x {self.c}"


def input_size(dims: Sequence[int]) -> Size:
    """The width and height of a batch with these dimensions. A flat vector counts as one pixel."""
    return (dims[3], dims[2]) if len(dims) == 4 else (1, 1)


def slide(x: Shape, channels: int, span: int, stride: tuple[int, int], padding: int) -> Shape:
    """The result of sliding a window of side `span` over x. `padding` is the total of both sides."""
    if min(x.h, x.w) + padding < span:
        raise ShapeError(f"has a {span} x {span} window, larger than its {x} input; raise width and height")
    return Shape(channels, (x.h + padding - span) // stride[0] + 1, (x.w + padding - span) // stride[1] + 1)


def coarsest_stride(grid_widths: Iterable[int], width: int) -> int:
    """Of maps with these widths, for an input of that one: a power of two, and at least 32. A flat map has none."""
    cells = min((own for own in grid_widths if own > 1), default=width)
    return max(32, 2 ** round(math.log2(width / cells)))
