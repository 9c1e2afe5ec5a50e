"""Runs a few kernel calls on tensors, outside any program."""

import copy
import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknet.runtime.library import LINE, SLACK, KernelCall, Kernels, View, new_floats, with_slack

Dims = tuple[int, ...]  # batch, channels, height, width, and the floats from one pixel to the next

_per_thread = threading.local()


class MemoryPool:
    """Keeps the maps' memory from one training step to the next, whatever the process's allocator would do with it."""

    def __init__(self) -> None:
        self._idle: defaultdict[int, list[NDArray[np.float32]]] = defaultdict(list)
        self._purpose: object = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return MemoryPool, ()

    def clear(self) -> None:
        self._idle = defaultdict(list)

    @contextmanager
    def in_use(self, purpose: object) -> Iterator[None]:
        """Makes this the calling thread's pool. Memory that was kept for another `purpose` has wrong sizes, and is
        freed.
        """
        if purpose != self._purpose:
            self.clear()
        self._purpose = purpose
        _per_thread.pool = self
        try:
            yield
        except BaseException:
            self.clear()
            raise
        finally:
            _per_thread.pool = None

    def lend(self, floats: int) -> NDArray[np.float32]:
        idle = self._idle[floats]
        memory = idle.pop() if idle else np.empty(floats, np.float32)
        loan = memory[:]
        weakref.finalize(loan, idle.append, memory).atexit = False
        return loan


def new_maps(n: int, c: int, h: int, w: int) -> Tensor:
    """Allocates a channels-last tensor that starts on a cache line, and has slack behind it.

    It is no view, so later layers may change it in place.
    """
    floats = n * c * h * w + SLACK + LINE
    pool = getattr(_per_thread, "pool", None)
    memory = torch.from_numpy(pool.lend(floats) if pool else np.empty(floats, np.float32))  # NumPy asks for huge pages
    return memory.as_strided_((n, c, h, w), (h * w * c, 1, w * c, c), -memory.data_ptr() // 4 % LINE)


def readable(x: Tensor, kernels: Kernels, without_gaps: bool = False) -> tuple[Tensor, Dims]:
    """The tensor, or a copy, as evenly spaced pixels from which whole vectors can be read."""
    (n, c, h, w), strides = x.shape, x.stride()
    pitch = c if without_gaps else max(strides[3], c)
    wanted = (h * w * pitch, 1, w * pitch, pitch)
    even = strides == wanted or all(a == b or size == 1 for a, b, size in zip(strides, wanted, x.shape, strict=True))
    reach = (n * h * w - 1) * pitch + c + SLACK
    is_whole_vectors = c % (2 * kernels.lanes) == 0  # in 16 bits, each half of a pixel is read in vectors
    if even and (is_whole_vectors or 4 * (x.storage_offset() + reach) <= x.untyped_storage().nbytes()):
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
    """Prepared calls. The buffers that the caller gives are followed by workspaces of the sizes in `work`."""

    def __init__(self, kernels: Kernels, threads: int, calls: Sequence[KernelCall], work: Sequence[int] = ()) -> None:
        self._kernels, self._threads = kernels, threads
        self._scratch = max(map(kernels.prepare, calls))
        self._starts = np.cumsum([0, *map(with_slack, work)]).tolist()
        self.calls = (KernelCall * len(calls))(*calls)

    def copy(self) -> "Launch":
        """With calls of its own, which may be changed."""
        other = copy.copy(self)
        other.calls = type(self.calls).from_buffer_copy(self.calls)
        return other

    def __call__(self, *buffers: Tensor | None) -> None:
        memory = _workspace(self._starts[-1] + self._threads * self._scratch)
        *work, scratch = [memory + 4 * start for start in self._starts]
        bases = [0 if tensor is None else tensor.data_ptr() for tensor in buffers]
        first = ctypes.addressof(self.calls)
        self._kernels.run(first, len(self.calls), bases + work, scratch, self._scratch, self._threads)
