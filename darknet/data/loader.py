"""Makes batches in worker processes. A batch depends on the seed and its number alone, not on who makes it."""

import json
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import warn
from darknet.common.signals import STOP_SIGNALS

Batch = tuple[NDArray[Any], NDArray[Any]]
MakeBatch = Callable[[int], Batch]
_MAX_RESTARTS = 3  # of each worker
_HEADER_BYTES = 128  # an array's shape and type, as JSON


def _send(channel: socket.socket, array: NDArray[Any]) -> None:
    channel.sendall(json.dumps([array.shape, array.dtype.str]).encode().ljust(_HEADER_BYTES))
    channel.sendall(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _fill(channel: socket.socket, array: NDArray[Any]) -> NDArray[Any]:
    """Usually takes one system call, and so does not compete with the training step for Python's lock."""
    rest = array.reshape(-1).view(np.uint8).data
    while rest:
        if not (count := channel.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return array


def _receive(channel: socket.socket) -> NDArray[Any]:
    shape, dtype = json.loads(_fill(channel, np.empty(_HEADER_BYTES, np.uint8)).tobytes())
    return _fill(channel, np.empty(shape, dtype))


def _work(make: MakeBatch, iterations: range, channel: socket.socket, parent: int) -> None:
    for number in STOP_SIGNALS:  # sent to the whole group; the main process decides how a run ends
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(0)
    end_with_parent(parent)  # after a SIGKILL, it would wait for ever to hand over its batch
    with suppress(Exception):  # the main process then makes that batch itself, and meets the same error
        for iteration in iterations:
            for array in make(iteration):
                _send(channel, array)


def _start_method() -> Literal["fork", "spawn"]:
    """Forked workers start at once, and share the picture cache. A program that avoids forks gets none."""
    wanted = multiprocessing.get_start_method(allow_none=True)
    return "fork" if wanted == "fork" or (wanted is None and sys.platform == "linux") else "spawn"


class _Worker:
    """One loader process. It has a socket of its own, so its death, as for want of memory, disturbs no other.

    Batches travel through the socket, since containers have little shared memory.
    """

    def __init__(self, make: MakeBatch, iterations: range) -> None:
        self._make, self._iterations = make, iterations
        self._restarts = 0
        self._start()

    def _start(self) -> None:
        self._channel, its_end = socket.socketpair()
        for end in (self._channel, its_end):
            end.settimeout(None)
        arguments = self._make, self._iterations, its_end, os.getpid()
        context: Any = multiprocessing.get_context(_start_method())
        self._process = context.Process(target=_work, args=arguments, daemon=True)
        # A spawned process would run the user's script again, and so start another run. It needs nothing from there.
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            self._process.start()
        finally:
            sys.modules["__main__"] = script
            its_end.close()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def close(self) -> None:
        self._channel.close()

    def receive(self) -> Batch | None:
        """The next batch, or None if the process has died."""
        with suppress(EOFError, OSError):
            return _receive(self._channel), _receive(self._channel)
        return None

    def next_batch(self, received: Batch | None) -> Batch:
        """Passes on what was received. If that is nothing, makes the batch here, and restarts a few times."""
        iteration, self._iterations = self._iterations[0], self._iterations[1:]
        if received is not None or self._restarts > _MAX_RESTARTS:
            return received or self._make(iteration)
        self.kill()
        self.close()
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
    return 1 if _start_method() == "fork" else 1 + workers


def load_batches(make: MakeBatch, iterations: range, workers: int) -> Generator[Batch, None, None]:
    """While the caller trains on one batch, a thread receives the next."""
    if not (workers and iterations):
        yield from map(make, iterations)
        return
    with ExitStack() as channels, ThreadPoolExecutor(1) as receiver, ExitStack() as processes:
        team = []
        for index in range(workers):
            team.append(worker := _Worker(make, iterations[index::workers]))
            channels.callback(worker.close)
            processes.callback(worker.kill)  # which also wakes the thread
        coming = receiver.submit(team[0].receive)
        for place in range(len(iterations)):
            batch = team[place % workers].next_batch(coming.result())
            if place + 1 < len(iterations):
                coming = receiver.submit(team[(place + 1) % workers].receive)
            yield batch
