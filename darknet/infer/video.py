"""A video's frames with their objects, in order: the one pipeline behind `Detector.stream`, `track` and the demo."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial

from darknet.backends.protocol import Thresholds
from darknet.infer.detections import Detections
from darknet.infer.overlapping import can_work_in_pairs, in_pairs
from darknet.infer.pipeline import DetectionPipeline
from darknet.infer.shared_network import SharedNetwork
from darknet.infer.tracking import Tracker
from darknet.media.video import VideoSource
from darknet.media.video_input import Frame

Frames = Generator[tuple[Frame, Detections], None, None]
Choose = Callable[[Detections], Detections]  # keeps the wanted classes


def detect_in_video(
    pipeline: DetectionPipeline,
    video: VideoSource,
    thresholds: Thresholds,
    choose: Choose,
    shared: SharedNetwork | None = None,
) -> Frames:
    """Yields each frame with its detections, while later frames are decoded.

    A file's frames are detected two at a time where the backend allows it. A live source goes frame by frame, to keep
    the delay low, and so does a source that takes turns with others on a `shared` network.
    """

    def detect(frame: Frame) -> Detections:
        return choose(pipeline.detect([frame.pixels], thresholds)[0])

    with closing(video.read()) as frames:
        if shared:
            yield from ((frame, shared.submit(partial(detect, frame)).result()) for frame in frames)
        elif can_work_in_pairs(pipeline) and not video.live:
            yield from in_pairs(detect, frames)
        else:
            yield from ((frame, detect(frame)) for frame in frames)


def track_in_video(
    pipeline: DetectionPipeline,
    video: VideoSource,
    thresholds: Thresholds,
    choose: Choose,
    shared: SharedNetwork | None = None,
) -> Frames:
    """As `detect_in_video`, but yields only the objects that belong to a track, with their `tracker_id`."""
    tracker = Tracker(thresholds.score, float(video.facts.rate))
    low = thresholds._replace(score=tracker.low_thresh)
    with closing(detect_in_video(pipeline, video, low, choose, shared)) as results:
        yield from ((frame, tracker.update(found, frame.time)) for frame, found in results)
