"""The frames of `detector demo` with their objects, in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from darknet.infer.detections import Detections
from darknet.infer.detector import Detector
from darknet.media.pictures import Pixels
from darknet.nn.layers.recurrent import Recurrent

Detect = Callable[[Pixels], Detections]
_AHEAD = 4  # frames


def can_pair(detector: Detector) -> bool:
    """Whether frames are independent, and run on CPU threads that can be shared out."""
    remembers = any(isinstance(layer, Recurrent) for layer in detector.net.layers)
    return detector.backend.startswith("C kernels") and torch.get_num_threads() > 1 and not remembers


def one_by_one(detect: Detect, frames: Iterable[Pixels]) -> Generator[tuple[Pixels, Detections], None, None]:
    for pixels in frames:
        yield pixels, detect(pixels)


def in_pairs(detect: Detect, frames: Iterable[Pixels]) -> Generator[tuple[Pixels, Detections], None, None]:
    """Two frames at a time, on half of the threads each. One team of all threads would stall whenever the decoder or
    the encoder took a core from it."""
    threads = torch.get_num_threads()
    pending: deque[tuple[Pixels, Future[Detections]]] = deque()
    pool = ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(threads // 2,))
    try:
        for pixels in frames:
            pending.append((pixels, pool.submit(detect, pixels)))
            if len(pending) > _AHEAD:
                pixels, found = pending.popleft()
                yield pixels, found.result()
        for pixels, found in pending:
            yield pixels, found.result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
