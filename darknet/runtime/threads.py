"""How many threads the kernels use, and whose.

In a process that has loaded torch they are torch's own, so that two pools never spin against each other. Without it
they are the library's. Nothing here imports torch.
"""

import ctypes
import os
import sys
import threading
from functools import cache
from typing import Any

_of_this_thread = threading.local()


def _loaded_torch() -> Any:
    """None also while another thread is still importing it."""
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "get_num_threads") else None


@cache
def _usable_cores() -> int:
    """Physical ones, as torch counts them: a core's second thread adds nothing to a kernel that fills its units."""
    import cv2

    allowed = cv2.getNumberOfCPUs()  # within the process's affinity and a container's quota
    if allowed <= 2:  # these lose nothing by sharing a core, and a small machine feels psutil's import
        return allowed
    import psutil

    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def thread_count() -> int:
    if limit := getattr(_of_this_thread, "limit", 0):
        return limit
    if torch := _loaded_torch():
        return torch.get_num_threads()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(asked), 1024) if asked.isdecimal() and int(asked) else _usable_cores()


def set_thread_count(count: int) -> None:
    """For the whole process. If torch is loaded later, it takes up the same count."""
    if torch := _loaded_torch():
        torch.set_num_threads(count)
    else:
        os.environ["OMP_NUM_THREADS"] = str(count)


def limit_this_thread(count: int) -> None:
    """For the kernels that the calling thread runs from now on."""
    _of_this_thread.limit = count


def torch_thread_pool() -> int | None:
    """The address of the entry to torch's OpenMP threads, if torch is loaded and has them."""
    torch = _loaded_torch()
    return _openmp_entry(torch._C.__file__) if torch else None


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
