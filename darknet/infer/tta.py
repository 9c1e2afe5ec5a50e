"""Test-time augmentation: a detector looks at its input at three sizes, the middle one mirrored."""

import math
from collections.abc import Iterator, Sequence

from torch import Tensor
from torch.nn import functional as F

from darknet.backends.engine import Engine
from darknet.common.errors import DarknetError
from darknet.common.shape import Shape
from darknet.nn.heads.base import Head

_VIEWS = ((1.0, False), (0.83, True), (0.67, False))
_FILL = 0.447


def _takes(engine: Engine, x: Tensor) -> bool:
    try:
        return bool(engine.net._shapes_for(Shape(*x.shape[1:])))
    except DarknetError:
        return False


def _padding_unit(heads: Sequence[Head], width: int) -> int:
    """The coarsest head's stride as a power of two, and at least 32."""
    coarsest = max((width / head.out_shape.w for head in heads if head.out_shape.w), default=1)
    return max(32, 2 ** round(math.log2(coarsest)))


def rows_of_views(engine: Engine, x: Tensor, thresh: float) -> Iterator[tuple[Head, Tensor]]:
    """Each view's candidate rows, head by head, as fractions of `x`. A network of one fixed size is only mirrored.

    With three heads or more, the largest view leaves out its coarsest, and the smallest view its finest.
    """
    heads = engine.net._heads
    h, w = x.shape[2:]
    unit = _padding_unit(heads, w)
    by_grid = sorted(heads, key=lambda head: head.out_shape.w)
    left_out = (by_grid[0], None, by_grid[-1]) if len(heads) > 2 else (None,) * 3
    for (scale, mirrored), unwanted in zip(_VIEWS, left_out, strict=True):
        view = x.flip(3) if mirrored else x
        rows, columns = h, w  # of the view, without its padding
        if scale != 1:
            sides = int(h * scale), int(w * scale)
            smaller = F.interpolate(view, sides, mode="bilinear")
            smaller = F.pad(smaller, (0, -sides[1] % unit, 0, -sides[0] % unit), value=_FILL)
            if _takes(engine, smaller):
                view = smaller
                rows, columns = sides
            elif not mirrored:
                continue
        size = view.shape[3], view.shape[2]
        for head, y in zip(heads, engine.heads(view), strict=True):
            if head is not unwanted:
                found = head.candidates(y[0], size, thresh).clone()
                found[:, 0:4:2] *= size[0] / columns
                found[:, 1:4:2] *= size[1] / rows
                if mirrored:
                    found[:, 0] = 1 - found[:, 0]
                yield head, found
