"""A model that is ready to run, whatever it was loaded from, and the names of its classes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet.backends.protocol import Backend
from darknet.common.errors import PathLike
from darknet.formats.data_file import one_name_per_class, read_names
from darknet.formats.stock import shipped
from darknet.graph.sections import Result
from darknet.graph.stages import Resize

if TYPE_CHECKING:
    import torch

    from darknet.backends.engine import Engine
    from darknet.nn.network import Network

Names = PathLike | Sequence[str] | None
_COCO_CLASSES = 80


@dataclass(frozen=True)
class Model:
    """A backend that runs a network, with the stages before and after it."""

    path: str  # of the cfg, the engine file or the ONNX file
    resize: Resize
    backend: Backend
    result: Result  # NMS for a detector
    classes: int
    names: Sequence[str]  # that came with it, if any
    engine: Engine | None = None  # if it is a Network
    reopen: Callable[[], Model] | None = None  # if it is a file

    def __reduce__(self) -> tuple[Any, ...]:
        """A backend holds native code and memory, so a copy makes its own."""
        if self.engine:
            return _on_engine, (self.engine, self.path, self.resize, self.result, self.classes, self.names)
        return _reopened, (self.reopen, self.resize)


def _reopened(reopen: Callable[[], Model], resize: Resize) -> Model:
    return replace(reopen(), resize=resize)


def _on_engine(engine: Engine, path: str, resize: Resize, result: Result, classes: int, names: Sequence[str]) -> Model:
    return Model(path, resize, engine.network_backend, result, classes, names, engine)


def names_beside(path: str) -> Path | None:
    """The .names file that goes with a cfg or a model file."""
    beside = Path(path).with_suffix(".names")
    return beside if beside.is_file() else None


def class_names(names: Names, classes: int, owner: Model | Network) -> list[str]:
    """The given names or file; else the owner's own, the .names file's beside it, COCO's, or numbers."""
    if names is None:
        names = (
            owner.names
            or names_beside(owner.path)
            or (shipped("cfg") / "coco.names" if classes == _COCO_CLASSES else ())
        )
    if isinstance(names, Sequence) and not isinstance(names, str):
        return one_name_per_class([str(name) for name in names], classes, "names" if names else None)
    return one_name_per_class(read_names(names), classes, names)


class ModelUser:
    """What `Detector` and `Classifier` share."""

    def __init__(self, model: Model, names: Names) -> None:
        self.model = model
        self.names = class_names(names, model.classes, model)

    def __repr__(self) -> str:
        width, height = self.model.resize.size
        what = f"{len(self.names)} classes, {width}x{height} pixels"
        return f"<{type(self).__name__} of {self.model.path}: {what}, on {self.backend}>"

    @property
    def engine(self) -> Engine:
        """What runs the network. A model from an engine file or an ONNX file has none."""
        if self.model.engine is None:
            raise AttributeError(f"{self.model.path} holds a graph, with no `net` or `engine`; load the cfg for those")
        return self.model.engine

    @property
    def net(self) -> Network:
        """The torch module, for a model from a cfg."""
        return self.engine.net

    @property
    def device(self) -> torch.device:
        """Where torch does this model's work. Asking imports torch."""
        import torch

        return getattr(self.model.backend, "device", torch.device("cpu"))

    @property
    def backend(self) -> str:
        """What runs the network, in words."""
        return self.model.backend.description
