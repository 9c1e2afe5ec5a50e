"""How values enter a program: as resized pictures, or as planes, which torch has. All maps are channels-last."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from darknet.common.shape import Size
from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Operation
from darknet.graph.passes import rewrite
from darknet.graph.stages import Resize
from darknet.graph.values import Floats
from darknet.runtime.library import KernelCall, Kernels, Kind, View, address_of, new_floats
from darknet.runtime.threads import thread_count

_ROWS_PER_TASK = 8


def _opencv_taps(source: int, target: int, kept: range, is_across: bool) -> NDArray[np.int32]:
    """(kept, 2): the Taps of kernels/resize.h, by OpenCV's own arithmetic."""
    places = ((np.array(kept) + 0.5) * (1 / (target / source)) - 0.5).astype(np.float32)
    places = places.clip(0, source - 1) if is_across else places
    first = np.floor(places)
    weights = np.rint(np.stack([1 - (places - first), places - first], 1) * 2048).astype(np.int16)
    return np.concatenate([first.astype(np.int32)[:, None], weights.view(np.int32)], 1)


@lru_cache(64)
def _resize_call(op: Resize, picture: Size, kernels: Kernels) -> tuple[KernelCall, Floats]:
    """The call for a picture of this size, and the array that it points at."""
    c = op.shape.c
    w, h = op.resized_size(picture)
    input_w, input_h = op.input_size(picture)
    left, top = op.corner(picture)
    source = View(0, 0, picture[1], picture[0], c, c * picture[0])
    target = View(1, c * (max(top, 0) * input_w + max(left, 0)), min(h, input_h), min(w, input_w), c, c * input_w)
    call = KernelCall(Kind.RESIZE, 1, source, target, View(-1, 0, h, w), block=_ROWS_PER_TASK)
    call.skip_y, call.skip_x = max(-top, 0), max(-left, 0)
    taps = new_floats(2 * (target.w + target.h))
    if op.as_opencv and c > 1:
        columns = _opencv_taps(picture[0], w, range(call.skip_x, call.skip_x + target.w), is_across=True)
        rows = _opencv_taps(picture[1], h, range(call.skip_y, call.skip_y + target.h), is_across=False)
        taps.view(np.int32)[: columns.size + rows.size] = np.concatenate([columns, rows]).ravel()
        call.kind, call.weights = Kind.RESIZE_AS_OPENCV, taps.ctypes.data
    kernels.prepare(call)
    return call, taps


def resize_pictures(pictures: Sequence[NDArray[np.uint8]], op: Resize, kernels: Kernels) -> Floats:
    """From (h, w, channels) BGR or grey bytes to a batch, in memory that a program reads where it lies.

    Resizing, the order of the colours and the scaling take one pass. The pictures must have one `input_size`.
    """
    c, (input_w, input_h) = op.shape.c, op.input_size(pictures[0].shape[1::-1])
    count = len(pictures) * input_h * input_w * c
    batch = new_floats(count)[:count].reshape(-1, input_h, input_w, c)
    for canvas, picture in zip(batch, pictures, strict=True):
        pixels = np.ascontiguousarray(picture, np.uint8).reshape(*picture.shape[:2], c)
        call, _taps = _resize_call(op, (pixels.shape[1], pixels.shape[0]), kernels)
        top, left = divmod(call.y.offset // c, input_w)
        if call.y.h < input_h:
            canvas[:top] = canvas[top + call.y.h :] = op.fill
        if call.y.w < input_w:
            canvas[:, :left] = canvas[:, left + call.y.w :] = op.fill
        kernels.run(ctypes.addressof(call), 1, [address_of(pixels), address_of(canvas)], 0, 0, thread_count())
    return batch.transpose(0, 3, 1, 2)


@dataclass(frozen=True, eq=False)
class Interleave(Operation):
    """From one plane for each channel to pixels."""


def as_pixels(x: Floats) -> Floats:
    """A view of a batch with the channels as its last axis."""
    return x.transpose(0, 2, 3, 1) if x.ndim == 4 else x


def is_channels_last(x: Floats) -> bool:
    return as_pixels(x).flags.c_contiguous


def reading_planes(graph: Graph) -> Graph:
    planes = Node(graph.input.op)
    return rewrite(graph, lambda node, _: Node(Interleave(), (planes,)) if node is graph.input else None)
