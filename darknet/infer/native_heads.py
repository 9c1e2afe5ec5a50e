"""Decodes [yolo] heads in the C library. Beside a small network, dozens of little torch calls are not cheap."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from darknet.common.shape import Size
from darknet.nn.heads.base import Head
from darknet.nn.heads.yolo import Yolo
from darknet.runtime.library import Kernels, YoloStruct

_ROOM = 2048  # candidates per head at first; more take a second pass


class NativeHeads:
    def __init__(self, heads: Sequence[Yolo], size: Size) -> None:
        self._sizes = [(head.anchors[head.mask].cpu().numpy() / size).astype(np.float32) for head in heads]
        self._heads = [
            YoloStruct(0, 0, len(sizes), head.opt.classes, head.opt.new_coords, sizes.ctypes.data, head.opt.scale_x_y)
            for head, sizes in zip(heads, self._sizes, strict=True)
        ]

    @classmethod
    def of(cls, heads: Sequence[Head], size: Size) -> "NativeHeads | None":
        """None unless every head is a plain [yolo]; a subclass may decode in its own way."""
        plain = [head for head in heads if type(head) is Yolo]
        return cls(plain, size) if len(plain) == len(heads) else None

    def candidates(self, inputs: Sequence[Tensor], thresh: float, kernels: Kernels) -> NDArray[np.float32]:
        """(n, 7): cx, cy, w, h, score, class and the box's number, from the CPU plan's channels-last outputs."""
        parts = []
        first_box = 0
        for head, x in zip(self._heads, inputs, strict=True):
            head.h, head.w = x.shape[2:]
            out = np.empty((_ROOM, 7), np.float32)
            while (count := kernels.decode_yolo(head, x.data_ptr(), thresh, first_box, out)) > len(out):
                out = np.empty((count, 7), np.float32)
            parts.append(out[:count])
            first_box += head.h * head.w * head.anchors
        return np.concatenate(parts)
