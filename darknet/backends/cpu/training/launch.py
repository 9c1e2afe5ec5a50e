"""Runs a few steps on tensors, outside any plan."""

import ctypes
import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from darknet.backends.cpu.native import SLACK, Kernels, Step, View, new_floats

X, Y, OTHER, KERNEL, WORK = range(5)  # the buffers of a launch
Dims = tuple[int, ...]  # batch, channels, height, width, and the floats from one pixel to the next

_per_thread = threading.local()


def new_maps(n: int, c: int, h: int, w: int) -> Tensor:
    """Channels-last, with slack behind it. It is no view, so later layers may change it in place."""
    return torch.from_numpy(new_floats(n * c * h * w)).as_strided_((n, c, h, w), (h * w * c, 1, w * c, c))


def readable(x: Tensor, kernels: Kernels) -> tuple[Tensor, Dims]:
    """The tensor, or a copy, as evenly spaced pixels from which whole vectors can be read."""
    (n, c, h, w), strides = x.shape, x.stride()
    pitch = max(strides[3], c)
    wanted = (h * w * pitch, 1, w * pitch, pitch)
    even = strides == wanted or all(a == b or size == 1 for a, b, size in zip(strides, wanted, x.shape, strict=True))
    end = x.storage_offset() + (n * h * w - 1) * pitch + c + (SLACK if c % kernels.lanes else 0)
    if even and 4 * end <= x.untyped_storage().nbytes():
        return x, (n, c, h, w, pitch)
    return new_maps(n, c, h, w).copy_(x), (n, c, h, w, c)


def view(base: int, dims: Dims) -> View:
    return View(base, 0, dims[2], dims[3], dims[1], dims[4])


def dense(n: int, c: int, h: int, w: int) -> Dims:
    return n, c, h, w, c


def _workspace(floats: int) -> int:
    """Memory that a thread keeps between launches. Fresh pages would cost more than the work that is done in them."""
    if len(getattr(_per_thread, "memory", ())) <= floats:
        _per_thread.memory = new_floats(floats)
        _per_thread.address = _per_thread.memory.ctypes.data
    return _per_thread.address


class Launch:
    """Prepared steps. `work` floats of the buffer WORK pass values between them; packed weights lie at its start."""

    def __init__(self, kernels: Kernels, threads: int, steps: Sequence[Step], work: int = 0) -> None:
        self._kernels, self._threads, self._work = kernels, threads, (work + SLACK + 15) // 16 * 16
        self._scratch = max(map(kernels.prepare, steps))
        self._steps = (Step * len(steps))(*steps)

    def __call__(self, x: Tensor, y: Tensor, other: Tensor | None = None, kernel: Tensor | None = None) -> None:
        work = _workspace(self._work + self._threads * self._scratch)
        bases = [0 if tensor is None else tensor.data_ptr() for tensor in (x, y, other, kernel)]
        steps = type(self._steps).from_buffer_copy(self._steps)  # other threads may be using the same launch
        steps[-1].weights = work if self._work > SLACK else bases[KERNEL]
        scratch = work + 4 * self._work
        self._kernels.run(ctypes.addressof(steps), len(steps), [*bases, work], scratch, self._scratch, self._threads)
