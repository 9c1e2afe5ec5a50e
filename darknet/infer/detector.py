"""Object detection, for Python and for every `detector` command."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from darknet.backends.protocol import Thresholds
from darknet.common.devices import Device
from darknet.common.errors import DarknetError, PathLike
from darknet.formats.model_files import ONNX_SUFFIX, model_suffix
from darknet.infer.calibration import Int8Source
from darknet.infer.detections import Detections
from darknet.infer.load_model import load_model
from darknet.infer.model import ModelUser, Names
from darknet.infer.pipeline import DetectionPipeline
from darknet.infer.video import detect_in_video
from darknet.media.pictures import Pixels, as_pixels
from darknet.media.video import VideoSource

if TYPE_CHECKING:
    from darknet.nn.network import Network


class Detector(ModelUser):
    """A detection network with Darknet's preprocessing and NMS.

        found = darknet.Detector("my.cfg", "my.weights").detect("photo.jpg")

    `cfg` is a file, a stock name, a Network, an engine file, or one of our .onnx files, which runs on `backend`.
    Without `weights`, a stock network's official ones are downloaded.
    `names` is a file or a list. `device` is "cpu" or a GPU's number: by default a cfg takes the first GPU if there is
    one, and an engine file the CPU. `letter_box` overrides how the cfg and its dialect resize a picture.
    `half` is 16-bit arithmetic. `int8` is 8-bit arithmetic on the CPU, calibrated on a folder, a list or a .data file.
    `augment` also looks at the picture smaller and mirrored, at about twice the cost.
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
        super().__init__(model, names)
        self.pipeline = DetectionPipeline(model, augment)

    def detect(
        self, picture: PathLike | Pixels, thresh: float = 0.25, *, nms: float = 0.45, hier_thresh: float = 0.5
    ) -> Detections:
        """The objects in a picture file or a BGR array. `nms` is the overlap above which the weaker box goes."""
        return self.pipeline.detect([as_pixels(picture, self.model.resize)], Thresholds(thresh, nms, hier_thresh))[0]

    def stream(
        self, source: PathLike | int, thresh: float = 0.25, *, nms: float = 0.45, retry: float = 30
    ) -> Iterator[tuple[Pixels, Detections]]:
        """The BGR frames of a video file, a camera's number or a URL, each with its objects.

        A file gives every frame. A live source gives its latest, and if it is lost is retried for `retry` seconds.
        """
        results = detect_in_video(self.pipeline, VideoSource(source, retry), Thresholds(thresh, nms))
        return ((frame.pixels, found) for frame, found in results)
