"""How many threads the kernels use, and whose. Nothing here imports torch.

In a process that has loaded torch they are torch's own, so that two pools never spin against each other. Without it
they are the library's.
"""

import ctypes
import itertools
import math
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any

from darknet.common.cgroups import cgroup_folders

_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])  # of cgroups 2 and 1
_of_this_thread = threading.local()


def _loaded_torch() -> Any:
    """The torch module if it is imported. None otherwise, and also while another thread is still importing it."""
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "get_num_threads") else None


@cache
def cpu_quota() -> int | None:
    """The cores' worth of time that a container or a job allows."""
    quotas = []
    for folder, names in itertools.product(cgroup_folders("cpu"), _QUOTA_FILES):
        with suppress(OSError, ValueError):
            allowed, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            quotas += [math.ceil(allowed / period)] if allowed > 0 else []
    return min(quotas, default=None)


@cache
def _usable_cores() -> int:
    """The physical cores that the process may use. A core's second thread adds nothing to a kernel that fills it."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if allowed <= 2:  # these lose nothing by sharing a core, and a small machine feels psutil's import
        return allowed
    import psutil

    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def thread_count() -> int:
    if limit := getattr(_of_this_thread, "limit", 0):
        return limit
    words = os.environ.get("OMP_NUM_THREADS", "")
    asked = min(int(words), 1024) if words.isdecimal() else 0
    torch = _loaded_torch()
    count = torch.get_num_threads() if torch else asked or _usable_cores()
    return count if asked else min(count, cpu_quota() or count)


def set_thread_count(count: int) -> None:
    """Sets the thread count of the whole process. If torch is loaded later, it takes up the same count."""
    os.environ["OMP_NUM_THREADS"] = str(count)
    if torch := _loaded_torch():
        torch.set_num_threads(count)


def shorten_openmp_spinning() -> None:
    """Makes OpenMP's waiting threads spin for about a millisecond at most, not ten. Call it before torch loads."""
    if "OMP_WAIT_POLICY" not in os.environ and "torch" not in sys.modules:
        os.environ.setdefault("GOMP_SPINCOUNT", "15000")
        os.environ.setdefault("KMP_BLOCKTIME", "1")  # the same for the OpenMP of Windows and macOS, in milliseconds


def keep_torch_within_quota() -> None:
    """Limits the process's threads to a container's CPU quota, which torch would ignore."""
    if cpu_quota():
        set_thread_count(thread_count())


def limit_this_thread(count: int) -> None:
    """Sets how many threads the kernels use when this thread calls them, from now on."""
    _of_this_thread.limit = count


def torch_thread_pool() -> int | None:
    """The address of the entry to torch's OpenMP threads, if torch is loaded and has them."""
    torch = _loaded_torch()
    return _openmp_entry(torch._C.__file__) if torch else None


def make_forks_safe() -> None:
    """For a process that uses torch's threads through torch alone. The lookup registers the fork handler."""
    torch_thread_pool()


@cache
def _openmp_entry(library: str) -> int | None:
    try:
        runtime = ctypes.CDLL(library)
        parallel, pause = runtime.GOMP_parallel, runtime.omp_pause_resource_all
    except (OSError, AttributeError):
        return None
    # A forked child would wait for ever on its parent's OpenMP threads, so they are ended first; they restart on use.
    os.register_at_fork(before=lambda: pause(1))
    return ctypes.cast(parallel, ctypes.c_void_p).value
