"""Darknet's cfg-driven network engine on PyTorch.

    found = darknet.Detector("my.cfg", "my.weights").detect("photo.jpg")
    net = darknet.parse_network_cfg("my.cfg")

Start with these:

    Detector             finds objects in pictures and videos, and gives Detections; also evaluates and exports
    Counter, VideoWriter count tracked objects, and write a video
    check                finds the faults of a data set
    Classifier           gives a picture's class probabilities
    Trainer              trains as the `train` commands do
    parse_network_cfg    builds a Network, which is a torch.nn.Module
    DetectionDataset     with Network.loss, for a training loop of your own
    Engine               runs a Network on the fast kernels
    export_engine        writes one file that runs without torch; see also export_onnx
    register_layer       adds a section of your own to the cfg format

The functions of Darknet's own darknet.py are here too, for old scripts, but are not listed; each has its own
`help`. `darknet.dnn` stands in for `cv2.dnn`. All other modules are private. Names load on first use, so importing the
package loads neither torch nor cv2.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from darknet.common.errors import DarknetError, DarknetWarning
from darknet.compat.names import CLASSIC

if TYPE_CHECKING:
    from darknet.backends.engine import Engine
    from darknet.common.shape import Shape
    from darknet.data.detection_dataset import DetectionDataset
    from darknet.detector import Detector
    from darknet.export.c_darknet import for_c_darknet
    from darknet.export.engine_file import export_engine
    from darknet.export.onnx_file import export_onnx
    from darknet.formats.cfg import Section, SectionList, read_cfg
    from darknet.formats.options import option
    from darknet.importers.dispatch import import_model
    from darknet.infer.classifier import Classifier
    from darknet.infer.counting import Counter
    from darknet.infer.detections import Detections
    from darknet.media.video_file import VideoWriter
    from darknet.metrics.detection import Scores
    from darknet.nn.layers.base import Context, Layer, LayerOptions
    from darknet.nn.layers.registry import register_layer
    from darknet.nn.network import Network
    from darknet.nn.optim.optimizer import UpdateArgs
    from darknet.parse_network_cfg import parse_network_cfg
    from darknet.toolbox.profiling import profile
    from darknet.toolbox.pruning import prune
    from darknet.toolbox.summary import sparsity, summarise
    from darknet.toolbox.surgery import fuse
    from darknet.train.checking import check
    from darknet.train.evolution import evolve
    from darknet.train.trainer import Callback, Trainer, TrainResult

__version__ = "0.1.0"
__all__ = [
    "Callback",
    "Classifier",
    "Context",
    "Counter",
    "DarknetError",
    "DarknetWarning",
    "DetectionDataset",
    "Detections",
    "Detector",
    "Engine",
    "Layer",
    "LayerOptions",
    "Network",
    "Scores",
    "Section",
    "SectionList",
    "Shape",
    "TrainResult",
    "Trainer",
    "UpdateArgs",
    "VideoWriter",
    "check",
    "evolve",
    "export_engine",
    "export_onnx",
    "for_c_darknet",
    "fuse",
    "import_model",
    "option",
    "parse_network_cfg",
    "profile",
    "prune",
    "read_cfg",
    "register_layer",
    "sparsity",
    "summarise",
]
__all__ += CLASSIC

_HOMES = {
    "Callback": "train.trainer",
    "Classifier": "infer.classifier",
    "Context": "nn.layers.base",
    "Counter": "infer.counting",
    "DetectionDataset": "data.detection_dataset",
    "Detections": "infer.detections",
    "Detector": "detector",
    "Engine": "backends.engine",
    "Layer": "nn.layers.base",
    "LayerOptions": "nn.layers.base",
    "Network": "nn.network",
    "Scores": "metrics.detection",
    "Section": "formats.cfg",
    "SectionList": "formats.cfg",
    "Shape": "common.shape",
    "TrainResult": "train.trainer",
    "Trainer": "train.trainer",
    "UpdateArgs": "nn.optim.optimizer",
    "VideoWriter": "media.video_file",
    "check": "train.checking",
    "evolve": "train.evolution",
    "export_engine": "export.engine_file",
    "export_onnx": "export.onnx_file",
    "for_c_darknet": "export.c_darknet",
    "fuse": "toolbox.surgery",
    "import_model": "importers.dispatch",
    "option": "formats.options",
    "profile": "toolbox.profiling",
    "prune": "toolbox.pruning",
    "read_cfg": "formats.cfg",
    "register_layer": "nn.layers.registry",
    "sparsity": "toolbox.summary",
    "summarise": "toolbox.summary",
}


def __getattr__(name: str) -> Any:
    if name in ("parse_network_cfg", "dnn", "darknet"):  # modules, of which the first is callable
        return import_module(f"darknet.{name}")
    if name in CLASSIC:
        return getattr(import_module(CLASSIC[name]), name)
    if name not in _HOMES:
        raise AttributeError(f"module 'darknet' has no attribute {name!r}")
    return getattr(import_module(f"darknet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    # Without the names for old scripts, whose ctypes would come first in `help`.
    return sorted({*__all__, *globals()} - set(CLASSIC))
