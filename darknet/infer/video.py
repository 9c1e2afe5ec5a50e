"""A video's frames with their objects, in order: the one pipeline behind `Detector.stream` and `detector demo`."""

from collections.abc import Generator
from contextlib import closing

from darknet.backends.protocol import Thresholds
from darknet.infer.detections import Detections
from darknet.infer.overlapping import can_work_in_pairs, in_pairs
from darknet.infer.pipeline import DetectionPipeline
from darknet.media.video import VideoSource
from darknet.media.video_input import Frame

Frames = Generator[tuple[Frame, Detections], None, None]


def detect_in_video(pipeline: DetectionPipeline, video: VideoSource, thresholds: Thresholds) -> Frames:
    """Decoding overlaps with detection. A live source goes frame by frame, since there the delay counts most."""

    def detect(frame: Frame) -> Detections:
        return pipeline.detect([frame.pixels], thresholds)[0]

    with closing(video.read()) as frames:
        if can_work_in_pairs(pipeline) and not video.live:
            yield from in_pairs(detect, frames)
        else:
            yield from ((frame, detect(frame)) for frame in frames)
