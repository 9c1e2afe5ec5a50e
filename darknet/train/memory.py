"""How much memory training takes, and how much there is."""

import ctypes
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress

import torch

from darknet.common.cgroups import cgroup_folders
from darknet.common.errors import MEMORY_SIGNS
from darknet.common.shape import Shape
from darknet.nn.network import Network

_LIMIT_FILES = ("memory.max", "memory.limit_in_bytes")  # of cgroups 2 and 1
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h
_SIGNS = (*MEMORY_SIGNS, "unable to find an engine")
_COPIES_OF_OUTPUTS = 3.0  # before and after the activation, and the gradients that are alive at one time
_COPIES_OF_WEIGHTS = 6  # gradient, two moments, average, and two that stand behind a failed step


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back after each step: the page faults cost a third of the time."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):  # another C library
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
            mallopt(_M_MMAP_MAX, 0)


def _cgroup_memory() -> Iterator[tuple[int, int]]:
    """The limit and the use of each control group that limits this process, in bytes."""
    for folder, name in itertools.product(cgroup_folders("memory"), _LIMIT_FILES):
        with suppress(OSError, ValueError):
            limit = int((folder / name).read_text("ascii"))
            statistics = dict(line.split() for line in (folder / "memory.stat").read_text("ascii").splitlines())
            yield limit, int(statistics.get("anon", statistics.get("total_rss", 0)))


def free_bytes(device: torch.device) -> int:
    """The memory that is available on the device. On the CPU, a container's or a job's limit is respected."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    import psutil

    return min([psutil.virtual_memory().available, *(limit - used for limit, used in _cgroup_memory())])


def total_bytes(device: torch.device) -> int:
    """As `free_bytes`, if nothing else used any."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    import psutil

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _cgroup_memory())])


def rows_that_fit(net: Network, largest: Shape, free: float) -> int:
    """An estimate of the most pictures or sequences in a mini-batch, at least 1."""
    per_row = 4 * _COPIES_OF_OUTPUTS * sum(shape.size for shape in net.shapes_for(largest).values()) * net.time_steps
    return max(int((free - _COPIES_OF_WEIGHTS * net.weights_size()) / per_row), 1)


def ran_out(error: BaseException) -> bool:
    """Whether the error means that memory ran out."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in _SIGNS)
