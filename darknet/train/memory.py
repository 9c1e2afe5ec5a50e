"""How much memory training takes, and how much there is."""

import ctypes
from contextlib import suppress
from pathlib import Path

import torch

from darknet.network import Network
from darknet.shape import Shape

_GROUP_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat"),
)
_SIGNS = ("can't allocate memory", "out of memory", "_ALLOC_FAILED", "unable to find an engine")
_COPIES_OF_OUTPUTS = 3.0  # before and after the activation, and the gradients that are alive at one time
_COPIES_OF_WEIGHTS = 6  # gradient, two moments, average, and two that stand behind a failed step


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back after each step: the page faults cost a third of the time."""
    with suppress(OSError, AttributeError, TypeError):
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


def free_bytes(device: torch.device) -> int:
    """On the CPU, within a container's limit."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    import psutil

    free = psutil.virtual_memory().available
    for limit, statistics in _GROUP_FILES:
        with suppress(OSError, ValueError):
            used = dict(line.split() for line in Path(statistics).read_text().splitlines())
            free = min(free, int(Path(limit).read_text()) - int(used.get("anon", used.get("total_rss", 0))))
    return free


def rows_that_fit(net: Network, largest: Shape, free: float) -> int:
    """An estimate of the most pictures or sequences in a mini-batch, at least 1."""
    per_row = 4 * _COPIES_OF_OUTPUTS * sum(shape.size for shape in net._shapes_for(largest).values()) * net.time_steps
    return max(int((free - _COPIES_OF_WEIGHTS * net.weights_size()) / per_row), 1)


def ran_out(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in _SIGNS)
