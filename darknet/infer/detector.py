"""Object detection, for Python and for every `detector` command."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from darknet.backends.protocol import Thresholds
from darknet.common.devices import Device
from darknet.common.errors import DarknetError, PathLike
from darknet.common.shape import Size
from darknet.common.thresholds import USUAL_OVERLAP, USUAL_SCORE, UsualThreshold
from darknet.formats.model_files import ONNX_SUFFIX, model_suffix
from darknet.formats.picture_list import expand_source
from darknet.infer.calibration import Int8Source
from darknet.infer.class_choice import Classes, class_numbers, of_classes
from darknet.infer.detections import Detections
from darknet.infer.input_size import with_input_size, with_tile
from darknet.infer.load_model import load_model
from darknet.infer.model import Names, Predictor
from darknet.infer.pipeline import DetectionPipeline
from darknet.infer.prefetch import detect_in_many
from darknet.infer.video import detect_in_video, track_in_video
from darknet.media.pictures import Pixels
from darknet.media.sources import PictureSource, as_pixels
from darknet.media.video import VideoSource

if TYPE_CHECKING:
    from darknet.nn.network import Network


class Detector(Predictor):
    """A detection network with Darknet's preprocessing and NMS.

        found = darknet.Detector("my.cfg", "my.weights").detect("photo.jpg")

    `cfg` is a file, a stock name, a Network, an engine file, or one of our .onnx files, which runs on `backend`.
    Without `weights`, a stock network's official ones are downloaded.
    `names` is a file or a list. `device` is "cpu" or a GPU's number: by default a cfg takes the first GPU if there is
    one, and an engine file the CPU. `letter_box` overrides how the cfg and its dialect resize a picture.
    `half` is 16-bit arithmetic. `int8` is 8-bit arithmetic on the CPU, calibrated on a folder, a list or a .data file.
    `augment` also looks at the picture smaller and mirrored, at about twice the cost.
    `size` is the input's side, or its width and height, in place of the model's.
    `tile` cuts larger pictures into tiles of that many pixels a side; 0 turns off the model's own tiling.
    """

    def __init__(
        self,
        cfg: PathLike | Network,
        weights: PathLike | None = None,
        names: Names = None,
        device: Device = None,
        *,
        dialect: str | None = None,
        letter_box: bool | None = None,
        half: bool | str = False,
        int8: Int8Source | None = None,
        augment: bool = False,
        backend: str | None = None,
        size: int | Size | None = None,
        tile: int | None = None,
    ) -> None:
        if augment and model_suffix(cfg) == ONNX_SUFFIX:
            raise DarknetError("an ONNX file takes no augmentation", str(cfg))
        model = load_model(
            cfg,
            weights,
            device,
            as_detector=True,
            dialect=dialect,
            letter_box=letter_box,
            half=half,
            int8=int8,
            provider=backend,
        )
        model = with_tile(with_input_size(model, size), tile)
        super().__init__(model, names)
        self.pipeline = DetectionPipeline(model, augment)

    def _thresholds(self, thresh: float, nms: float, hier_thresh: float = 0.5) -> Thresholds:
        for name, value in (("thresh", thresh), ("nms", nms), ("hier_thresh", hier_thresh)):
            if not (hasattr(value, "__float__") and 0 <= value <= 1):
                raise DarknetError(f"{name} is a fraction from 0 to 1, such as 0.25, not {value!r}")
        score, overlap = (None if isinstance(value, UsualThreshold) else value for value in (thresh, nms))
        return self.pipeline.thresholds(score, overlap, hier_thresh)

    def _finisher(self, classes: Classes) -> Callable[[Detections], Detections]:
        """A function that gives a result this detector's class names, and keeps only these classes."""
        numbers = class_numbers(classes, self.names)
        return lambda found: of_classes(replace(found, names=self.names), numbers)

    def detect(
        self,
        picture: PictureSource,
        thresh: float = USUAL_SCORE,
        *,
        nms: float = USUAL_OVERLAP,
        hier_thresh: float = 0.5,
        classes: Classes = None,
    ) -> Detections:
        """The objects in a picture: a path, a BGR array, a PIL image, a file's bytes, or a (3, h, w) RGB tensor.

        `thresh` is the lowest score, and `nms` the overlap above which the weaker box goes. If left out, they are the
        model's own, where it has any. `classes` keeps only those, by name or number.
        """
        thresholds, finish = self._thresholds(thresh, nms, hier_thresh), self._finisher(classes)
        return finish(self.pipeline.detect([as_pixels(picture, self.model.resize)], thresholds)[0])

    def detect_many(
        self,
        sources: Iterable[PictureSource] | PathLike,
        thresh: float = USUAL_SCORE,
        *,
        nms: float = USUAL_OVERLAP,
        hier_thresh: float = 0.5,
        classes: Classes = None,
    ) -> Iterator[Detections]:
        """`detect` on each picture, in order, and faster than a loop. One path is a folder, a glob pattern or a list.

        It reads a few pictures ahead, and copies them, so a generator may refill one array.
        """
        thresholds, finish = self._thresholds(thresh, nms, hier_thresh), self._finisher(classes)
        if isinstance(sources, str | os.PathLike):
            sources = [picture.path for picture in expand_source(os.fspath(sources))]
        is_one_array = getattr(sources, "ndim", 4) != 4
        if is_one_array or isinstance(sources, bytes | bytearray) or not isinstance(sources, Iterable):
            raise DarknetError("detect_many takes several pictures, as in a list; `detect` takes one")
        return (finish(found) for found in detect_in_many(self.pipeline, sources, thresholds))

    def _video(self, source: PathLike | int, retry: float) -> VideoSource:
        return VideoSource(source, retry, value_range=self.model.resize.value_range)

    def stream(
        self,
        source: PathLike | int,
        thresh: float = USUAL_SCORE,
        *,
        nms: float = USUAL_OVERLAP,
        retry: float = 30,
        classes: Classes = None,
    ) -> Iterator[tuple[Pixels, Detections]]:
        """The BGR frames of a video file, a camera's number or a URL, each with its objects.

        A file gives every frame. A live source gives its latest, and if it is lost is retried for `retry` seconds.
        """
        thresholds, finish = self._thresholds(thresh, nms), self._finisher(classes)
        results = detect_in_video(self.pipeline, self._video(source, retry), thresholds, finish)
        return ((frame.pixels, found) for frame, found in results)

    def track(
        self,
        source: PathLike | int,
        thresh: float = USUAL_SCORE,
        *,
        nms: float = USUAL_OVERLAP,
        retry: float = 30,
        classes: Classes = None,
    ) -> Iterator[tuple[Pixels, Detections]]:
        """As `stream`, and each object has a lasting number in `tracker_id`.

            for frame, found in detector.track("clip.mp4", classes=["person"]):
                print(found.tracker_id)

        An object gets a track once it has scored above `thresh` in three frames, and keeps it down to a score of 0.1.
        """
        thresholds, finish = self._thresholds(thresh, nms), self._finisher(classes)
        results = track_in_video(self.pipeline, self._video(source, retry), thresholds, finish)
        return ((frame.pixels, found) for frame, found in results)
