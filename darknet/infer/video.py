"""A video's frames with their objects, in order: the one pipeline behind `Detector.stream`, `track` and the demo."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial

from darknet.backends.protocol import Thresholds
from darknet.common.errors import DarknetError
from darknet.infer.detections import Detections
from darknet.infer.pipeline import DetectionPipeline
from darknet.infer.prefetch import SharedNetwork, can_work_in_pairs, in_pairs
from darknet.infer.tracking import Sightings, Tracker
from darknet.media.video import VideoSource
from darknet.media.video_input import Frame

Frames = Generator[tuple[Frame, Detections], None, None]
Choose = Callable[[Detections], Detections]  # keeps the wanted classes

_LOOK_AHEAD = 5  # frames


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
        return choose(replace(pipeline.detect([frame.pixels], thresholds)[0], seconds=frame.time))

    with closing(video.read()) as frames:
        if shared:
            yield from ((frame, shared.submit(partial(detect, frame)).result()) for frame in frames)
        elif can_work_in_pairs(pipeline) and not video.live:
            yield from in_pairs(detect, frames)
        else:
            yield from ((frame, detect(frame)) for frame in frames)


def tracked(
    results: Iterable[tuple[Frame, Detections]], tracker: Tracker, delay: int = _LOOK_AHEAD, from_start: bool = False
) -> Frames:
    """Each frame with the objects whose tracks are confirmed `delay` frames later."""
    waiting, failure = deque[tuple[Frame, Sightings]](), None
    try:
        for frame, found in results:
            waiting.append((frame, tracker.update(found, frame.time)))
            if len(waiting) > delay:
                frame, sightings = waiting.popleft()
                yield frame, sightings.confirmed(from_start)
    except DarknetError as error:  # a lost stream's last frames still count
        failure = error
    yield from ((frame, sightings.confirmed(from_start)) for frame, sightings in waiting)
    if failure:
        raise failure


def track_in_video(
    pipeline: DetectionPipeline,
    video: VideoSource,
    thresholds: Thresholds,
    choose: Choose,
    shared: SharedNetwork | None = None,
    counts: bool = False,
) -> Frames:
    """As `detect_in_video`, but yields only the objects that belong to a track, with their `tracker_id`.

    A frame waits for the next few, which confirm the tracks that begin in it. A live source's frames do not, to keep
    the delay low, unless the caller `counts` and so needs each track from its very start.
    """
    tracker = Tracker(thresholds.by_class or thresholds.score, float(video.facts.rate))
    low = thresholds._replace(score=tracker.low_thresh, by_class=())
    with closing(detect_in_video(pipeline, video, low, choose, shared)) as results:
        yield from tracked(results, tracker, _LOOK_AHEAD if counts or not video.live else 0, from_start=counts)
