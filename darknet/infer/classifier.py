"""From a picture to class probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from darknet.common.devices import Device
from darknet.common.errors import PathLike
from darknet.graph.stages import Probabilities, Resize
from darknet.graph.values import Floats
from darknet.infer.calibration import Int8Source
from darknet.infer.load_model import load_model
from darknet.infer.model import Model, Predictor
from darknet.infer.model_names import Names
from darknet.media.pictures import Pixels, crops_of
from darknet.media.sources import PictureSource, as_pixels

if TYPE_CHECKING:
    from darknet.nn.network import Network

_CONTEXT = 1.3  # a second-stage crop's side, over its box's longer one


def classify(model: Model, pictures: Sequence[Pixels], resize: Resize) -> Floats:
    """(pictures, classes) probabilities."""
    assert isinstance(model.result, Probabilities)
    (output,) = model.backend.forward(model.backend.resize(pictures, resize)).arrays()
    return model.result.compute(output)


class Classifier(Predictor):
    """A classification network with Darknet's preprocessing.

        probabilities = darknet.Classifier("my.cfg", "my.weights").predict("photo.jpg")

    `cfg`, `weights`, `names`, `device`, `dialect`, `half` and `int8` are as in `Detector`.
    """

    def __init__(
        self,
        cfg: PathLike | Network,
        weights: PathLike | None = None,
        names: Names = None,
        device: Device = None,
        *,
        dialect: str | None = None,
        half: bool | str = False,
        int8: Int8Source | None = None,
    ) -> None:
        model = load_model(cfg, weights, device, as_detector=False, dialect=dialect, half=half, int8=int8)
        super().__init__(model, names)

    def predict(self, picture: PictureSource) -> NDArray[np.float32]:
        """Each class's probability for a picture, as `Detector.detect` takes one; with a tree, the absolute ones."""
        return classify(self.model, [as_pixels(picture, self.model.resize)], self.model.resize)[0]

    def predict_boxes(self, picture: PictureSource, xyxy: NDArray[np.floating]) -> NDArray[np.float32]:
        """(boxes, classes): `predict` on a square around each box, as a second stage after a detector.

            probabilities = classifier.predict_boxes("photo.jpg", found.xyxy)

        `xyxy` has the boxes' edges in pixels.
        """
        pixels = as_pixels(picture, self.model.resize)
        corners = np.asarray(xyxy, float).reshape(-1, 2, 2)
        centres = corners.mean(1)
        reach = np.ptp(corners, axis=1).max(1, keepdims=True) * _CONTEXT / 2
        crops = crops_of(pixels, np.concatenate([centres - reach, centres + reach], 1))
        return np.array([self.predict(crop) for crop in crops], np.float32).reshape(-1, len(self.names))
