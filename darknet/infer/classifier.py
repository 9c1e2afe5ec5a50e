"""From a picture to class probabilities."""

import numpy as np
from numpy.typing import NDArray

from darknet.backends.engine import Engine
from darknet.common.errors import DarknetError, PathLike
from darknet.infer.load_model import Device, Names, class_names, ready_network
from darknet.media.pictures import Pixels, as_pixels
from darknet.media.preprocess import Fit, Kind, network_input, require_pictures
from darknet.nn.layers.softmax import Softmax
from darknet.nn.network import Network
from darknet.nn.ops.hierarchy import Hierarchy

_CONTEXT = 1.3  # a second-stage crop's side, over its box's longer one


def class_count(net: Network) -> int:
    if net._head_indices:
        raise DarknetError("this is a detector, not a classifier; use `darknet_cli detector`", net.path)
    return net.layers[net._last].outputs


def classifier_fit(net: Network) -> Kind:
    return "letterbox" if net._dialect.letterboxes else "crop"


def hierarchy_of(net: Network) -> Hierarchy | None:
    last = net.layers[net._last]
    return last.hierarchy if isinstance(last, Softmax) else None


class Classifier:
    """A classification network with Darknet's preprocessing. The arguments are those of `Detector`."""

    def __init__(
        self,
        cfg: PathLike | Network,
        weights: PathLike | None = None,
        names: Names = None,
        device: Device = None,
        *,
        dialect: str | None = None,
        half: bool | str = False,
    ) -> None:
        self.net = net = ready_network(cfg, weights, dialect, device)
        require_pictures(net.input_shape, net.path)
        self.names = class_names(names, class_count(net), net)
        self.engine = Engine(net, half=half)

    def predict(self, picture: PathLike | Pixels) -> NDArray[np.float32]:
        """Each class's probability for a picture file or a BGR array; with a tree, the absolute ones."""
        return self._probabilities(as_pixels(picture), classifier_fit(self.net))

    def predict_boxes(self, picture: PathLike | Pixels, xyxy: NDArray[np.floating]) -> NDArray[np.float32]:
        """(boxes, classes): `predict` on a square around each box, as a second stage after a detector."""
        pixels = as_pixels(picture)
        size = np.array(pixels.shape[1::-1])
        corners = np.asarray(xyxy, float).reshape(-1, 2, 2)
        centres = corners.mean(1)
        reach = np.ptp(corners, axis=1).max(1, keepdims=True) * _CONTEXT / 2
        low = np.floor(centres - reach).clip(0, size - 1).astype(int)
        high = np.ceil(centres + reach).clip(low + 1, size).astype(int)
        crops = (pixels[top:bottom, left:right] for (left, top), (right, bottom) in zip(low, high, strict=True))
        return np.array([self.predict(crop) for crop in crops], np.float32).reshape(-1, len(self.names))

    def _probabilities(self, pixels: Pixels, kind: Kind) -> NDArray[np.float32]:
        net, engine = self.net, self.engine
        x = network_input(pixels, net.input_shape, Fit.of(net.options, kind), engine.device, engine._kernels)
        y = engine(x).flatten()
        tree = hierarchy_of(net)
        return (tree.absolute(y) if tree else y).float().cpu().numpy()
