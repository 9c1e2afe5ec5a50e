"""One network for several threads: the sources of `detector demo`, or the server's requests."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from darknet.infer.pipeline import DetectionPipeline
from darknet.infer.prefetch import can_work_in_pairs
from darknet.runtime.threads import limit_this_thread, thread_count

R = TypeVar("R")


class SharedNetwork:
    """Runs jobs in the order in which they come. On the CPU's kernels two run at a time, on half of the threads each;
    one that is alone gets them all."""

    def __init__(self, pipeline: DetectionPipeline) -> None:
        self.workers = 2 if can_work_in_pairs(pipeline) else 1
        self._threads = thread_count()
        self._pool = ThreadPoolExecutor(self.workers)
        self._unfinished, self._lock = 0, threading.Lock()

    def _count(self, change: int) -> None:
        with self._lock:
            self._unfinished += change

    def _run(self, job: Callable[[], R]) -> R:
        if self.workers > 1:
            limit_this_thread(self._threads if self._unfinished == 1 else self._threads // self.workers)
        try:
            return job()
        finally:
            self._count(-1)

    def submit(self, job: Callable[[], R]) -> Future[R]:
        """Queues a job. Do not cancel its future: the job would count as unfinished for ever."""
        self._count(1)
        return self._pool.submit(self._run, job)

    def close(self) -> None:
        self._pool.shutdown()
