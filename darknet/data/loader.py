"""Makes batches in worker processes. A batch depends on the seed and its number alone, not on who makes it."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

import cv2
from numpy.typing import NDArray

from darknet.common.errors import warn
from darknet.common.signals import STOP_SIGNALS

Batch = tuple[NDArray[Any], NDArray[Any]]
MakeBatch = Callable[[int], Batch]
_MAX_RESTARTS = 3  # of each worker


def _work(make: MakeBatch, iterations: range, pipe: Connection, parent: int) -> None:
    for number in STOP_SIGNALS:  # sent to the whole group; the main process decides how a run ends
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(0)
    end_with_parent(parent)  # after a SIGKILL, it would wait for ever to hand over its batch
    with suppress(Exception):  # the main process then makes that batch itself, and meets the same error
        for iteration in iterations:
            pipe.send(make(iteration))


class _Worker:
    """One loader process. It has a pipe of its own, so its death, as for want of memory, disturbs no other.

    Batches travel through the pipe, since containers have little shared memory.
    """

    def __init__(self, make: MakeBatch, iterations: range) -> None:
        self._make, self._iterations = make, iterations
        self._restarts = 0
        self._start()

    def _start(self) -> None:
        self._pipe, its_end = multiprocessing.Pipe(duplex=False)
        arguments = self._make, self._iterations, its_end, os.getpid()
        self._process = multiprocessing.Process(target=_work, args=arguments, daemon=True)
        self._process.start()
        its_end.close()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def next_batch(self) -> Batch:
        """Receives the next batch. If the process has died, makes the batch here, and restarts it a few times."""
        iteration, self._iterations = self._iterations[0], self._iterations[1:]
        if self._pipe.closed:
            return self._make(iteration)
        with suppress(EOFError, OSError):
            return self._pipe.recv()
        self.stop()
        batch = self._make(iteration)
        self._restarts += 1
        if self._restarts <= _MAX_RESTARTS:
            warn("a loader process has ended, perhaps for want of memory, and another takes its place")
            self._start()
        else:
            warn("loader processes keep ending, so the main one makes their batches; lower -workers")
        return batch


def end_with_parent(parent: int) -> None:
    """Starts a thread that ends this process when the process `parent` ends."""

    def watch() -> None:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def copies_in_memory(workers: int) -> int:
    """How many copies of the picture cache there will be.

    Forked workers share the parent's; on Windows and macOS each gets its own.
    """
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return 1 if method == "fork" else 1 + workers


def load_batches(make: MakeBatch, iterations: range, workers: int) -> Generator[Batch, None, None]:
    if not workers:
        yield from map(make, iterations)
        return
    with ExitStack() as stack:
        team = []
        for index in range(workers):
            team.append(_Worker(make, iterations[index::workers]))
            stack.callback(team[-1].stop)
        for place in range(len(iterations)):
            yield team[place % workers].next_batch()
