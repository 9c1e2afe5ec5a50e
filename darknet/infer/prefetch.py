"""Keeps the processor busy: reading one picture overlaps with detecting in another, and threads share a network."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from darknet.backends.protocol import Thresholds
from darknet.common.sharding import AHEAD, map_ahead
from darknet.infer.detections import Detections
from darknet.infer.pipeline import DetectionPipeline
from darknet.media.pictures import Pixels
from darknet.media.sources import PictureSource, as_pixels, own_copy
from darknet.runtime.threads import limit_this_thread, thread_count

T = TypeVar("T")
R = TypeVar("R")
_BATCH, _BATCH_BYTES = 8, 2**28


def can_work_in_pairs(pipeline: DetectionPipeline) -> bool:
    """Whether the backend can run two pictures at once, each on half of the threads."""
    return pipeline.backend.can_share_threads and thread_count() > 1


def in_pairs(work: Callable[[T], R], items: Iterable[T]) -> Generator[tuple[T, R], None, None]:
    """Yields each item with its result, in order. Two are worked on at a time, on half of the threads each.

    One job on all threads would stall whenever a decoder or an encoder took a core from it.
    """
    return map_ahead(work, items, ThreadPoolExecutor(2, initializer=limit_this_thread, initargs=(thread_count() // 2,)))


def _batches(pictures: Iterable[Pixels]) -> Iterator[list[Pixels]]:
    """Groups the pictures. If reading one fails, those before it are yielded before the error is raised."""
    batch: list[Pixels] = []
    try:
        for pixels in pictures:
            batch.append(pixels)
            if len(batch) == _BATCH or sum(own.nbytes for own in batch) > _BATCH_BYTES:
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def detect_in_many(
    pipeline: DetectionPipeline, sources: Iterable[PictureSource], thresholds: Thresholds
) -> Iterator[Detections]:
    """Each picture's detections, in order.

    The CPU's kernels gain nothing from a batch, so they take two pictures side by side. Other backends take batches.
    """

    sources = map(own_copy, sources)  # each waits its turn while the caller goes on

    def read(source: PictureSource) -> Pixels:
        return as_pixels(source, pipeline.resize)

    if can_work_in_pairs(pipeline):
        with closing(in_pairs(lambda source: pipeline.detect([read(source)], thresholds)[0], sources)) as results:
            yield from (found for _, found in results)
    else:
        with closing(map_ahead(read, sources, ThreadPoolExecutor(min(thread_count(), AHEAD)))) as decoded:
            for batch in _batches(pixels for _, pixels in decoded):
                yield from pipeline.detect(batch, thresholds)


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
