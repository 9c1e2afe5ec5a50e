"""A video's frames with their objects, in order: the one pipeline behind `Detector.stream` and `detector demo`."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from darknet.backends.protocol import Thresholds
from darknet.infer.detections import Detections
from darknet.infer.pipeline import DetectionPipeline
from darknet.media.pictures import Pixels
from darknet.media.video import VideoSource
from darknet.runtime.threads import limit_this_thread, thread_count

Frames = Generator[tuple[Pixels, Detections], None, None]
_AHEAD = 4  # frames


def _in_pairs(detect: Callable[[Pixels], Detections], frames: Iterable[Pixels]) -> Frames:
    """Two frames at a time, on half of the threads each. One team of all threads would stall whenever the decoder or
    the encoder took a core from it."""
    pending: deque[tuple[Pixels, Future[Detections]]] = deque()
    pool = ThreadPoolExecutor(2, initializer=limit_this_thread, initargs=(thread_count() // 2,))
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


def detect_in_video(pipeline: DetectionPipeline, video: VideoSource, thresholds: Thresholds) -> Frames:
    """Decoding overlaps with detection. A live source goes frame by frame, since there the delay counts most."""

    def detect(pixels: Pixels) -> Detections:
        return pipeline.detect([pixels], thresholds)[0]

    with closing(video.read()) as frames:
        if pipeline.backend.can_share_threads and thread_count() > 1 and not video.live:
            yield from _in_pairs(detect, frames)
        else:
            yield from ((pixels, detect(pixels)) for pixels in frames)
