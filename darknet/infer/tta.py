"""Test-time augmentation: a detector looks at its input at three sizes, the middle one mirrored."""

from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from darknet.backends import host
from darknet.backends.protocol import Backend, HeadRows, Outputs
from darknet.common.errors import DarknetError
from darknet.common.shape import Size, coarsest_stride, input_size
from darknet.graph.arrays import Array
from darknet.graph.values import Floats


class TtaView(NamedTuple):
    scale: float
    mirrored: bool
    left_out: int | None  # the head whose boxes are not used, counted from the coarsest; only with three or more


VIEWS = (TtaView(1.0, False, 0), TtaView(0.83, True, None), TtaView(0.67, False, -1))
_FILL = 0.447


def _shrunk(batch: Floats, size: Size, unit: int) -> Floats:
    """Padded on the right and below, to multiples of `unit`."""
    (n, c, _, _), (w, h) = batch.shape, size
    canvas = np.full((n, h + -h % unit, w + -w % unit, c), _FILL, np.float32)
    for target, planes in zip(canvas, batch, strict=True):
        target[:h, :w] = cv2.resize(planes.transpose(1, 2, 0), size).reshape(h, w, c)
    return canvas.transpose(0, 3, 1, 2)


def _run_view(backend: Backend, batch: Floats, view: TtaView, unit: int) -> tuple[Outputs, Size] | None:
    """The outputs, and the view's size without its padding. A network of one fixed size is only mirrored."""
    x, whole = batch[..., ::-1].copy() if view.mirrored else batch, input_size(batch.shape)
    smaller = max(int(whole[0] * view.scale), 1), max(int(whole[1] * view.scale), 1)
    with suppress(DarknetError):
        return backend.forward(_shrunk(x, smaller, unit)), smaller
    return (backend.forward(x), whole) if view.mirrored else None


def _in_whole_input(rows: Floats, padded: Size, size: Size, mirrored: bool) -> Floats:
    rows = rows.copy()
    rows[:, 0:4:2] *= padded[0] / size[0]
    rows[:, 1:4:2] *= padded[1] / size[1]
    if mirrored:
        rows[:, 0] = 1 - rows[:, 0]
    return rows


def augmented_rows(backend: Backend, inputs: Array, thresh: float) -> list[list[HeadRows]]:
    """For each picture, the rows of all views, as fractions of the input."""
    plain, batch = backend.forward(inputs), host.as_array(inputs)
    grid_widths = [input_size(x.shape)[0] for x in plain.maps]
    coarsest_first = np.argsort(grid_widths, kind="stable").tolist()
    unit = coarsest_stride(grid_widths, plain.input_size[0])
    by_picture: list[list[HeadRows]] = [[] for _ in batch]
    for view in VIEWS:
        is_plain = view.scale == 1 and not view.mirrored
        ran = (plain, plain.input_size) if is_plain else _run_view(backend, batch, view, unit)
        if ran is None:
            continue
        outputs, size = ran
        unwanted = coarsest_first[view.left_out] if len(grid_widths) > 2 and view.left_out is not None else None
        for own, heads in zip(by_picture, outputs.rows(thresh), strict=True):
            own += [
                head._replace(rows=_in_whole_input(head.rows, outputs.input_size, size, view.mirrored))
                for index, head in enumerate(heads)
                if index != unwanted
            ]
    return by_picture
