"""Makes batches in worker processes. A batch depends on the seed and its number alone, not on who makes it."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any

import cv2
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from darknet.common.errors import DarknetError

Batch = tuple[NDArray[Any], NDArray[Any]]


class _Batches(Dataset[Batch | DarknetError]):
    def __init__(self, make: Callable[[int], Batch]) -> None:
        self._make = make

    def __getitem__(self, iteration: int) -> Batch | DarknetError:
        try:
            return self._make(iteration)
        except DarknetError as error:  # raised here, it would reach the user wrapped in a traceback
            return error


def _as_is(batch: Any) -> Any:
    """Arrays travel through a pipe. Tensors would need shared memory, of which containers have little."""
    return batch


def _start_worker(parent: int, _: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group; the main process decides how a run ends
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(0)
    end_with_parent(parent)  # after a SIGKILL, it would wait for ever to hand over its batch


def end_with_parent(parent: int) -> None:
    """From now on, this process ends when that one does."""

    def watch() -> None:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def copies_in_memory(workers: int) -> int:
    """Of what the batches are made from. Forked workers share the parent's; on Windows and macOS each gets its own."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return 1 if method == "fork" else 1 + workers


def load_batches(make: Callable[[int], Batch], iterations: range, workers: int) -> Generator[Batch, None, None]:
    loader = DataLoader(
        _Batches(make),
        batch_size=None,
        sampler=iterations,
        num_workers=workers,
        collate_fn=_as_is,
        generator=torch.Generator(),  # or the loader would draw from the global one
        worker_init_fn=partial(_start_worker, os.getpid()),
    )
    for batch in loader:
        if isinstance(batch, DarknetError):
            raise batch
        yield batch
