"""From a file or a Hugging Face name to a network."""

import json
import os
import re
from pathlib import Path
from typing import Any

from darknet.common.errors import DarknetError, PathLike, import_extra
from darknet.formats.files import read_lines
from darknet.importers.pickled import load_pickled
from darknet.importers.pickled_models import model_in, training_side
from darknet.importers.resnet import import_resnet, resnet_in
from darknet.importers.ultralytics import import_ultralytics, is_from_ultralytics
from darknet.importers.yolov5 import import_yolov5
from darknet.nn.network import Network

_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".safetensors", ".ckpt", ".tar")
_WEIGHTS_NAMES = ("model.safetensors", "pytorch_model.bin")
# The importers take a file's structure on trust, and one that differs fails in any of these ways.
_LAYOUT_ERRORS = (LookupError, TypeError, ValueError, AttributeError, RuntimeError, ArithmeticError, StopIteration)


def _download(name: str) -> Path:
    """Downloads a Hugging Face model's weights and its config.json into one folder. Returns the weights' path."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    hub = import_extra("huggingface_hub", "hub")
    try:
        hub.hf_hub_download(name, "config.json")
        try:
            return Path(hub.hf_hub_download(name, _WEIGHTS_NAMES[0]))
        except hub.errors.EntryNotFoundError:
            return Path(hub.hf_hub_download(name, _WEIGHTS_NAMES[1]))
    except Exception as error:  # those of the library's HTTP client have no common base
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise DarknetError(f"no such file, and Hugging Face did not give a model of this name: {cause}", name) from None


def _is_hub_name(text: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", text)) and not text.endswith(_FILE_SUFFIXES)


def _located(source: PathLike) -> Path:
    path = Path(source)
    if path.is_dir():
        return next((path / name for name in _WEIGHTS_NAMES if (path / name).exists()), path / _WEIGHTS_NAMES[0])
    if isinstance(source, str) and _is_hub_name(source) and not path.exists():
        return _download(source)
    return path


def _read(path: Path) -> Any:
    if path.suffix != ".safetensors" or not path.is_file():
        return load_pickled(path)
    library = import_extra("safetensors.torch", "hub")
    try:
        return library.load_file(path)
    except Exception:  # its own error class is not the only one that it raises
        raise DarknetError("this safetensors file is damaged; fetch it again", path) from None


def _config(path: Path) -> dict[str, Any]:
    """timm's config.json, if it lies beside weights that are named as on the hub; otherwise empty."""
    beside = path.with_name("config.json")
    if path.name not in _WEIGHTS_NAMES or not beside.exists():
        return {}
    return json.loads("\n".join(read_lines(beside, "config")))


def import_model(source: PathLike) -> Network:
    """A .pt of YOLOv5, YOLOv8, YOLO11 or YOLO26; or a ResNet of timm or torchvision, as a file or a Hugging Face name.

        net = darknet.import_model("yolo11n.pt")

    Nothing in the file is run. The network is in eval mode, and has the classes' `names`.
    """
    path = _located(source)
    content = _read(path)
    cfg_path = f"{Path(source).stem}.cfg"
    try:
        if model := model_in(content):
            importer = import_ultralytics if is_from_ultralytics(model) else import_yolov5
            return importer(
                model, cfg_path, training_side(content, model, int(max(model.state.get("stride", [32]))))
            ).eval()
        if tensors := resnet_in(content):
            return import_resnet(tensors, _config(path), cfg_path).eval()
    except DarknetError as error:
        raise DarknetError(str(error), source) from None
    except _LAYOUT_ERRORS as error:
        cause = f"{type(error).__name__}: {error}"
        raise DarknetError(f"this network is not laid out as expected ({cause})", source) from None
    raise DarknetError("this holds neither a YOLO network nor a ResNet in timm's or torchvision's layout", source)
