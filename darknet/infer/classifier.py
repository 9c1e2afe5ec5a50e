"""From a picture to class probabilities."""

import numpy as np
from numpy.typing import NDArray

from darknet.data.fitting import Fit, network_input, require_pictures
from darknet.data.pictures import Pixels, as_pixels
from darknet.engine import Engine
from darknet.errors import DarknetError, PathLike
from darknet.infer.loading import Device, Names, class_names, ready_network
from darknet.layers.softmax import Softmax
from darknet.network import Network
from darknet.ops.hierarchy import Hierarchy


def class_count(net: Network) -> int:
    if net._head_indices:
        raise DarknetError("this is a detector, not a classifier; use `darknet_cli detector`", net.path)
    return net.layers[net._last].outputs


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
        self.names = class_names(names, class_count(net), net.path)
        self.engine = Engine(net, half=half)

    def predict(self, picture: PathLike | Pixels) -> NDArray[np.float32]:
        """Each class's probability for a picture file or a BGR array; with a tree, the absolute ones."""
        return self._probabilities(as_pixels(picture), "letterbox" if self.net._dialect.letterboxes else "crop")

    def _probabilities(self, pixels: Pixels, fit: Fit) -> NDArray[np.float32]:
        engine, tree = self.engine, hierarchy_of(self.net)
        y = engine(network_input(pixels, self.net.input_shape, fit, engine.device, engine._kernels)).flatten()
        return (tree.absolute(y) if tree else y).float().cpu().numpy()
