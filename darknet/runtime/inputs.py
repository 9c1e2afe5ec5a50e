"""How values enter a program: as resized pictures, or as planes, which torch has. All maps are channels-last."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Operation
from darknet.graph.passes import rewrite
from darknet.graph.stages import Resize
from darknet.graph.values import Floats
from darknet.runtime.library import KernelCall, Kernels, Kind, View, new_floats

_ROWS_PER_TASK = 8


def resize_pictures(pictures: Sequence[NDArray[np.uint8]], op: Resize, kernels: Kernels) -> Floats:
    """From (h, w, channels) BGR or grey bytes to a batch, in memory that a program reads where it lies.

    Resizing, the order of the colours and the scaling take one pass.
    """
    c, input_h, input_w = op.shape
    memory = new_floats(len(pictures) * op.shape.size)
    batch = memory[: len(pictures) * op.shape.size].reshape(-1, input_h, input_w, c)
    for canvas, picture in zip(batch, pictures, strict=True):
        pixels = np.ascontiguousarray(picture, np.uint8).reshape(*picture.shape[:2], c)
        height, width = pixels.shape[:2]
        w, h = op.resized_size((width, height))
        left, top = op.corner((w, h))
        if w < input_w or h < input_h:
            canvas.fill(op.fill)
        source = View(0, 0, height, width, c, c * width)
        target = View(1, c * (max(top, 0) * input_w + max(left, 0)), min(h, input_h), min(w, input_w), c, c * input_w)
        call = KernelCall(Kind.RESIZE, 1, source, target, View(-1, 0, h, w), block=_ROWS_PER_TASK)
        call.skip_y, call.skip_x = max(-top, 0), max(-left, 0)
        kernels.run_alone(call, pixels.ctypes.data, canvas.ctypes.data)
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
