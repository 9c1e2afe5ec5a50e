"""Darknet's cfg-driven network engine on PyTorch.

    found = darknet.Detector("my.cfg", "my.weights").detect("photo.jpg")
    net = darknet.parse_network_cfg("my.cfg")

Start with these:

    Detector             finds objects in pictures and videos, and gives Detections; also evaluates, labels, exports
    Counter, VideoWriter count tracked objects, and write a video
    check                finds the faults of a data set
    convert_dataset      converts and merges data sets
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

from darknet.common.errors import DarknetError as DarknetError
from darknet.common.errors import DarknetWarning as DarknetWarning
from darknet.compat import CLASSIC

if TYPE_CHECKING:  # `_NAMES` again, for editors
    from darknet.backends.engine import Engine as Engine
    from darknet.common.shape import Shape as Shape
    from darknet.data.conversion import convert_dataset as convert_dataset
    from darknet.data.detection_dataset import DetectionDataset as DetectionDataset
    from darknet.detector import Detector as Detector
    from darknet.export.c_darknet import for_c_darknet as for_c_darknet
    from darknet.export.engine_file import export_engine as export_engine
    from darknet.export.onnx_file import export_onnx as export_onnx
    from darknet.formats.cfg import Section as Section
    from darknet.formats.cfg import SectionList as SectionList
    from darknet.formats.cfg import read_cfg as read_cfg
    from darknet.formats.options import option as option
    from darknet.importers.dispatch import import_model as import_model
    from darknet.infer.classifier import Classifier as Classifier
    from darknet.infer.counting import Counter as Counter
    from darknet.infer.detections import Detections as Detections
    from darknet.media.video_file import VideoWriter as VideoWriter
    from darknet.metrics.detection import Scores as Scores
    from darknet.nn.layers.base import Context as Context
    from darknet.nn.layers.base import Layer as Layer
    from darknet.nn.layers.base import LayerOptions as LayerOptions
    from darknet.nn.layers.registry import register_layer as register_layer
    from darknet.nn.network import Network as Network
    from darknet.nn.optim.optimizer import UpdateArgs as UpdateArgs
    from darknet.parse_network_cfg import parse_network_cfg as parse_network_cfg
    from darknet.toolbox.profiling import profile as profile
    from darknet.toolbox.pruning import prune as prune
    from darknet.toolbox.summary import sparsity as sparsity
    from darknet.toolbox.summary import summarise as summarise
    from darknet.toolbox.surgery import fuse as fuse
    from darknet.train.checking import check as check
    from darknet.train.evolution import evolve as evolve
    from darknet.train.trainer import Callback as Callback
    from darknet.train.trainer import Trainer as Trainer
    from darknet.train.trainer import TrainResult as TrainResult

__version__ = "0.2.0"

_NAMES = {
    "backends.engine": "Engine",
    "common.shape": "Shape",
    "data.conversion": "convert_dataset",
    "data.detection_dataset": "DetectionDataset",
    "detector": "Detector",
    "export.c_darknet": "for_c_darknet",
    "export.engine_file": "export_engine",
    "export.onnx_file": "export_onnx",
    "formats.cfg": "Section SectionList read_cfg",
    "formats.options": "option",
    "importers.dispatch": "import_model",
    "infer.classifier": "Classifier",
    "infer.counting": "Counter",
    "infer.detections": "Detections",
    "media.video_file": "VideoWriter",
    "metrics.detection": "Scores",
    "nn.layers.base": "Context Layer LayerOptions",
    "nn.layers.registry": "register_layer",
    "nn.network": "Network",
    "nn.optim.optimizer": "UpdateArgs",
    "toolbox.profiling": "profile",
    "toolbox.pruning": "prune",
    "toolbox.summary": "sparsity summarise",
    "toolbox.surgery": "fuse",
    "train.checking": "check",
    "train.evolution": "evolve",
    "train.trainer": "Callback Trainer TrainResult",
}
_HOMES = {name: f"darknet.{module}" for module, names in _NAMES.items() for name in names.split()} | CLASSIC
__all__ = ["DarknetError", "DarknetWarning", "parse_network_cfg", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("parse_network_cfg", "dnn", "darknet"):  # modules, of which the first is callable
        return import_module(f"darknet.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'darknet' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    # Without the names for old scripts, whose ctypes would come first in `help`.
    return sorted({*__all__, *globals()} - set(CLASSIC))
