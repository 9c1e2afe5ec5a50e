"""Runs a few steps on tensors, outside any plan."""

import ctypes
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from darknet.backends.cpu.native import SLACK, Kernels, Step, View, new_floats

Dims = tuple[int, ...]  # batch, channels, height, width, and the floats from one pixel to the next

_per_thread = threading.local()


def new_maps(n: int, c: int, h: int, w: int) -> Tensor:
    """Channels-last, on a cache line, with slack behind it. It is no view, so later layers may change it in place."""
    memory = torch.from_numpy(np.empty(n * c * h * w + SLACK + 16, np.float32))  # NumPy asks for huge pages
    return memory.as_strided_((n, c, h, w), (h * w * c, 1, w * c, c), -memory.data_ptr() % 64 // 4)


def readable(x: Tensor, kernels: Kernels) -> tuple[Tensor, Dims]:
    """The tensor, or a copy, as evenly spaced pixels from which whole vectors can be read."""
    (n, c, h, w), strides = x.shape, x.stride()
    pitch = max(strides[3], c)
    wanted = (h * w * pitch, 1, w * pitch, pitch)
    even = strides == wanted or all(a == b or size == 1 for a, b, size in zip(strides, wanted, x.shape, strict=True))
    reach = (n * h * w - 1) * pitch + c + SLACK
    if even and (c % kernels.lanes == 0 or 4 * (x.storage_offset() + reach) <= x.untyped_storage().nbytes()):
        return x, (n, c, h, w, pitch)
    return new_maps(n, c, h, w).copy_(x), (n, c, h, w, c)


def view(base: int, dims: Dims, picture: int = 0) -> View:
    """A buffer's pixels, from that picture on."""
    _, c, h, w, pitch = dims
    return View(base, picture * h * w * pitch, h, w, c, pitch)


def dense(n: int, c: int, h: int, w: int) -> Dims:
    return n, c, h, w, c


def _workspace(floats: int) -> int:
    """Memory that a thread keeps between launches. Fresh pages would cost more than the work that is done in them."""
    if len(getattr(_per_thread, "memory", ())) <= floats:
        _per_thread.memory = new_floats(floats)
        _per_thread.address = _per_thread.memory.ctypes.data
    return _per_thread.address


class Launch:
    """Prepared steps. The buffers that a call gives are followed by workspaces of the sizes in `work`."""

    def __init__(self, kernels: Kernels, threads: int, steps: Sequence[Step], work: Sequence[int] = ()) -> None:
        self._kernels, self._threads, self._scratch = kernels, threads, max(map(kernels.prepare, steps))
        self._starts = np.cumsum([0, *((floats + SLACK + 15) // 16 * 16 for floats in work)]).tolist()
        self.steps = (Step * len(steps))(*steps)

    def __call__(self, *buffers: Tensor | None) -> None:
        memory = _workspace(self._starts[-1] + self._threads * self._scratch)
        *work, scratch = [memory + 4 * start for start in self._starts]
        bases = [0 if tensor is None else tensor.data_ptr() for tensor in buffers]
        self._kernels.run(
            ctypes.addressof(self.steps), len(self.steps), bases + work, scratch, self._scratch, self._threads
        )
