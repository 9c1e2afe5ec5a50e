"""Darknet's cfg-driven network engine on PyTorch.

The names in `__all__` are the public interface; the modules that hold them are private. They load on first use, so
importing the package loads neither torch nor cv2.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from darknet.compat.names import CLASSIC
from darknet.errors import DarknetError, DarknetWarning

if TYPE_CHECKING:
    from darknet.convert.exporting import export_onnx
    from darknet.convert.importing import import_model
    from darknet.convert.to_darknet import for_c_darknet
    from darknet.engine import Engine
    from darknet.formats.cfg import Section, SectionList, read_cfg
    from darknet.formats.options import option
    from darknet.infer.classifier import Classifier
    from darknet.infer.detections import Detections
    from darknet.infer.detector import Detector
    from darknet.layers.base import Context, Layer, LayerOptions
    from darknet.layers.registry import register_layer
    from darknet.network import Network
    from darknet.parse_network_cfg import parse_network_cfg
    from darknet.shape import Shape
    from darknet.tools.profiling import profile
    from darknet.tools.pruning import prune
    from darknet.tools.summary import sparsity, summarise
    from darknet.tools.surgery import fuse
    from darknet.train.events import Callback, TrainResult
    from darknet.train.evolution import evolve
    from darknet.train.trainer import Trainer
    from darknet.update.rule import UpdateArgs

__version__ = "0.1.0"
__all__ = [
    "Callback",
    "Classifier",
    "Context",
    "DarknetError",
    "DarknetWarning",
    "Detections",
    "Detector",
    "Engine",
    "Layer",
    "LayerOptions",
    "Network",
    "Section",
    "SectionList",
    "Shape",
    "TrainResult",
    "Trainer",
    "UpdateArgs",
    "evolve",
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
    "Callback": "train.events",
    "Classifier": "infer.classifier",
    "Context": "layers.base",
    "Detections": "infer.detections",
    "Detector": "infer.detector",
    "Engine": "engine",
    "Layer": "layers.base",
    "LayerOptions": "layers.base",
    "Network": "network",
    "Section": "formats.cfg",
    "SectionList": "formats.cfg",
    "Shape": "shape",
    "TrainResult": "train.events",
    "Trainer": "train.trainer",
    "UpdateArgs": "update.rule",
    "evolve": "train.evolution",
    "export_onnx": "convert.exporting",
    "for_c_darknet": "convert.to_darknet",
    "fuse": "tools.surgery",
    "import_model": "convert.importing",
    "option": "formats.options",
    "profile": "tools.profiling",
    "prune": "tools.pruning",
    "read_cfg": "formats.cfg",
    "register_layer": "layers.registry",
    "sparsity": "tools.summary",
    "summarise": "tools.summary",
}


def __getattr__(name: str) -> Any:
    if name in ("parse_network_cfg", "dnn"):  # modules, of which the first is callable
        return import_module(f"darknet.{name}")
    if name in CLASSIC:
        return getattr(import_module(CLASSIC[name]), name)
    if name not in _HOMES:
        raise AttributeError(f"module 'darknet' has no attribute {name!r}")
    return getattr(import_module(f"darknet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})
