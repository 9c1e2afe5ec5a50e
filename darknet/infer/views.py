"""Test-time augmentation: a detector looks at its input at three sizes, the middle one mirrored."""

import math
from collections.abc import Iterator

from torch import Tensor
from torch.nn import functional as F

from darknet.engine import Engine
from darknet.errors import DarknetError
from darknet.layers.head import Head
from darknet.shape import Shape

_VIEWS = ((1.0, False), (0.83, True), (0.67, False))
_FILL = 0.447


def _takes(engine: Engine, x: Tensor) -> bool:
    try:
        return bool(engine.net._shapes_for(Shape(*x.shape[1:])))
    except DarknetError:
        return False


def rows_of_views(engine: Engine, x: Tensor, thresh: float) -> Iterator[tuple[Head, Tensor]]:
    """Each view's candidate rows, head by head, as fractions of `x`. A network of one fixed size is only mirrored.

    With three heads or more, the largest view leaves out its coarsest, and the smallest view its finest.
    """
    heads, (h, w) = engine.net._heads, x.shape[2:]
    by_grid = sorted(heads, key=lambda head: head.out_shape.w)
    stride = max(32, 2 ** round(math.log2(max(layer.out_shape.w and w / layer.out_shape.w for layer in by_grid) or 1)))
    left_out = (by_grid[0], None, by_grid[-1]) if len(heads) > 2 else (None,) * 3
    for (scale, mirrored), unwanted in zip(_VIEWS, left_out, strict=True):
        rows, columns, view = int(h * scale), int(w * scale), x.flip(3) if mirrored else x
        if scale != 1:
            smaller = F.interpolate(view, (rows, columns), mode="bilinear")
            smaller = F.pad(smaller, (0, -columns % stride, 0, -rows % stride), value=_FILL)
            if not (resizes := _takes(engine, smaller)) and not mirrored:
                continue
            view, rows, columns = (smaller, rows, columns) if resizes else (view, h, w)
        size = view.shape[3], view.shape[2]
        for head, y in zip(heads, engine.heads(view), strict=True):
            if head is not unwanted:
                found = head.candidates(y[0], size, thresh).clone()
                found[:, 0:4:2] *= size[0] / columns
                found[:, 1:4:2] *= size[1] / rows
                found[:, 0] = 1 - found[:, 0] if mirrored else found[:, 0]
                yield head, found
