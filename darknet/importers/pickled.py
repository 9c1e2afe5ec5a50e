"""Reads a PyTorch file without running anything in it. Its classes become inert stand-ins; other names are refused."""

import pickletools
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.formats.files import reading
from darknet.importers.tar_checkpoint import is_tar_checkpoint, load_tar_checkpoint

_STAND_INS = {
    "models.yolo": "Model DetectionModel Detect",
    "models.common": "Conv Bottleneck BottleneckCSP C3 SPP SPPF Focus Concat",
    "utils.activations": "SiLU Mish",
    "torch.nn.modules.activation": "SiLU Mish ReLU ReLU6 LeakyReLU",
    "torch.nn.modules.batchnorm": "BatchNorm2d SyncBatchNorm",
    "torch.nn.modules.container": "Sequential ModuleList",
    "torch.nn.modules.conv": "Conv2d",
    "torch.nn.modules.linear": "Identity",
    "torch.nn.modules.pooling": "MaxPool2d",
    "torch.nn.modules.upsampling": "Upsample",
    # A run's notes, which are not read.
    "numpy": "ndarray dtype",
    "numpy.core.multiarray": "scalar _reconstruct",
    "numpy._core.multiarray": "scalar _reconstruct",
    "pathlib": "PosixPath WindowsPath Path",
    "pathlib._local": "PosixPath WindowsPath Path",
    "argparse": "Namespace",
    "collections": "defaultdict",
}
_PLAIN = re.compile(
    r"torch\.(\w+Storage|Size|_utils\._rebuild_\w+)|collections\.OrderedDict|(builtins|__builtin__)\.set|_codecs\.encode"
    r"|dill\._dill\._load_type"
)
# Ultralytics moves its classes from release to release, and pickles its settings and its loss with the model. In its
# files, whatever these packages hold gets a stand-in, and the importer then names the blocks that it does not know.
_ULTRALYTICS = re.compile(
    r"(ultralytics|omegaconf|torch\.nn\.modules|torchvision\.transforms)\.[\w.]+|typing\.Any|types\.SimpleNamespace"
    r"|(builtins|__builtin__)\.(getattr|dict|list|tuple|int|long|float|bool|str|unicode)"
)
_DEEPEST = 16


class Inert:
    """Stands in for a pickled class. It ignores its constructor's arguments, and only stores the pickled state."""

    origin = ""  # the module of the class that it stands for
    state: dict[str, Any] = {}  # noqa: RUF012  (replaced, never changed)

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state if isinstance(state, dict) else {}

    def walk(self, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, "Inert"]]:
        """This module and those in it, each with the start of its tensors' names."""
        if depth > _DEEPEST:
            raise ValueError("modules contain themselves")
        yield prefix, self
        for name, child in self.state.get("_modules", {}).items():
            if isinstance(child, Inert):
                yield from child.walk(f"{prefix}{name}.", depth + 1)

    def tensors(self) -> dict[str, Tensor]:
        """As `state_dict` would give them."""
        found = {}
        for prefix, module in self.walk():
            for table in ("_parameters", "_buffers"):
                for name, value in module.state.get(table, {}).items():
                    if isinstance(value, Tensor):
                        found[prefix + name] = value.detach()
        return found


def _stand_in(name: str) -> type[Inert]:
    module, _, own = name.rpartition(".")
    return type(own, (Inert,), {"origin": module})


_CLASSES = {
    f"{module}.{name}": _stand_in(f"{module}.{name}") for module, names in _STAND_INS.items() for name in names.split()
}


_DILLS_NAME_FOR_TYPES = "dill._dill._load_type"


def _type_named(name: str) -> type:
    """Stands in for the function by which dill names a built-in type. Of those, only a set's content is needed."""
    return set if name == "set" else Inert


def _names_asked_for(path: Path) -> Iterator[str]:
    """The dotted names of the classes and functions that the file's pickles refer to. Nothing is unpickled."""
    with suppress(Exception):  # torch's loader has the last word on a damaged file
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                data = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
        else:
            data = path.read_bytes()
        texts = ["", ""]  # the last two, which STACK_GLOBAL takes as a module and a name
        start = 0
        while start < len(data):  # the old format is several pickles in a row
            for operation, argument, place in pickletools.genops(data[start:]):
                if operation.name in ("GLOBAL", "INST", "STACK_GLOBAL"):
                    yield ".".join(str(argument).split() if argument else texts[-2:])
                if isinstance(argument, str):
                    texts = [texts[-1], argument]
                end = place or 0
            start += end + 1


def _stand_ins_for(path: Path) -> dict[str, type[Inert]]:
    asked = set(_names_asked_for(path)) if zipfile.is_zipfile(path) else set()
    if not any(name.startswith("ultralytics.") for name in asked):
        return _CLASSES
    names = {name for name in asked if _ULTRALYTICS.fullmatch(name)}
    if any("builtin" in name for name in names):  # torch first gives Python 2's names their present spelling
        names |= {f"builtins.{name}" for name in ("getattr", "dict", "list", "tuple", "int", "float", "bool", "str")}
    return {name: _stand_in(name) for name in names} | _CLASSES


def load_pickled(path: Path) -> Any:
    """The content of a PyTorch file, with an `Inert` in place of each module."""
    if is_tar_checkpoint(path):
        return load_tar_checkpoint(path)
    with reading(path, "checkpoint") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        classes = _stand_ins_for(path)
        try:
            allowed: dict[str, Any] = {**classes, _DILLS_NAME_FOR_TYPES: _type_named, "darknet.Inert": Inert}
            with torch.serialization.safe_globals([(own, name) for name, own in allowed.items()]):
                return torch.load(file, "cpu", weights_only=True)
        except Exception:  # a damaged file can raise nearly anything
            asked = (name for name in _names_asked_for(path) if name not in classes and not _PLAIN.fullmatch(name))
            foreign = list(dict.fromkeys(asked))
    if foreign:
        known = "only plain state dicts and YOLO detectors of the usual blocks are read, and nothing in it was run"
        raise DarknetError(f"refused: this file asks for {', '.join(name[:80] for name in foreign[:5])}; {known}", path)
    problem = "this is not a PyTorch checkpoint as torch.save writes it, or it is damaged; fetch it again"
    raise DarknetError(problem, path)
