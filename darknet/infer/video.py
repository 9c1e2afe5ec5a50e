"""A video's frames with their objects, in order: the one pipeline behind `Detector.stream` and `detector demo`."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from darknet.backends.protocol import Thresholds
from darknet.infer.detections import Detections
from darknet.infer.pipeline import DetectionPipeline
from darknet.media.video import VideoSource
from darknet.media.video_input import Frame
from darknet.runtime.threads import limit_this_thread, thread_count

Frames = Generator[tuple[Frame, Detections], None, None]
_AHEAD = 4  # frames


def _in_pairs(detect: Callable[[Frame], Detections], frames: Iterable[Frame]) -> Frames:
    """Two frames at a time, on half of the threads each. One team of all threads would stall whenever the decoder or
    the encoder took a core from it."""
    pending: deque[tuple[Frame, Future[Detections]]] = deque()
    pool = ThreadPoolExecutor(2, initializer=limit_this_thread, initargs=(thread_count() // 2,))
    try:
        for frame in frames:
            pending.append((frame, pool.submit(detect, frame)))
            if len(pending) > _AHEAD:
                frame, found = pending.popleft()
                yield frame, found.result()
        for frame, found in pending:
            yield frame, found.result()
    finally:
        pool.shutdown(cancel_futures=True)


def detect_in_video(pipeline: DetectionPipeline, video: VideoSource, thresholds: Thresholds) -> Frames:
    """Decoding overlaps with detection. A live source goes frame by frame, since there the delay counts most."""

    def detect(frame: Frame) -> Detections:
        return pipeline.detect([frame.pixels], thresholds)[0]

    with closing(video.read()) as frames:
        if pipeline.backend.can_share_threads and thread_count() > 1 and not video.live:
            yield from _in_pairs(detect, frames)
        else:
            yield from ((frame, detect(frame)) for frame in frames)
