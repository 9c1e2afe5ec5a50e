"""A model that is ready to run, whatever it was loaded from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from darknet.backends.protocol import Backend
from darknet.common.errors import DarknetError
from darknet.common.limits import MAX_SIDE, MIN_TILE
from darknet.common.shape import Size
from darknet.formats.class_names import one_name_per_class
from darknet.formats.data_file import DataFile
from darknet.formats.runs import ONNX_SUFFIX, model_suffix
from darknet.graph.model_graph import Result
from darknet.graph.stages import Resize
from darknet.infer.model_names import Names, class_names, names_given_data

if TYPE_CHECKING:
    from darknet.backends.engine import Engine
    from darknet.nn.network import Network


@dataclass(frozen=True)
class Model:
    """A backend that runs a network, with the stages before and after it."""

    path: str  # of the cfg, the engine file or the ONNX file
    resize: Resize
    backend: Backend
    result: Result  # NMS for a detector
    classes: int
    names: Sequence[str]  # that came with it, if any
    reopen: Callable[[], Model] | None = None  # unless the backend can be pickled
    came_as_int8: bool = False
    weights: Path | None = None  # the file that they came from
    own_score: float | None = None  # the threshold that an export's NMS was given
    open_network: Callable[[], Network] | None = None  # if the backend runs the compiled graph of a cfg
    layers: int = 0  # of its cfg, if it has one
    dialect_line: str | None = None  # if that is read in another dialect than the default

    @property
    def engine(self) -> Engine | None:
        """The backend, if the model is a Network."""
        return cast("Engine", self.backend) if hasattr(self.backend, "net") else None

    def network(self) -> Network | None:
        """None for an export. This may load torch."""
        if self.open_network:
            return self.open_network()
        return self.engine.net if self.engine else None

    def __reduce__(self) -> tuple[Any, ...]:
        """A file's backend holds native code and memory, so a copy opens the file again."""
        return (
            (_reopened, (self.reopen, self.resize, self.weights))
            if self.reopen
            else (Model, tuple(vars(self).values()))
        )

    def with_input_size(self, size: int | Size | None) -> Model:
        """The model with another input size: a side, or a width and a height. None keeps its own."""
        if size is None:
            return self
        sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
        if len(sides) != 2 or not all(_is_side(side, 1) for side in sides):
            raise DarknetError(f"size is a side in pixels, from 1 to {MAX_SIDE}, or a width and a height; not {size!r}")
        resize = self.resize.with_size((int(sides[0]), int(sides[1])))
        if resize == self.resize:
            return self
        if model_suffix(self.path) == ONNX_SUFFIX:
            raise DarknetError("an ONNX file runs at the size of its export; export it again with -size", self.path)
        try:  # a size that the layers cannot take is refused now, and not at the first picture
            self.backend.forward(
                self.backend.resize([np.zeros((1, 1, resize.picture_channels), np.uint8)], resize.with_full_padding())
            )
        except DarknetError as error:
            fix = "most networks take multiples of 32"
            raise DarknetError(f"cannot run at {sides[0]} x {sides[1]}; {fix}. At that size, {error}") from None
        return replace(self, resize=resize)

    def with_tile(self, tile: int | None) -> Model:
        """The model with tiles of this side, in the picture's pixels. 0 turns tiling off, and None keeps its own."""
        if tile is None:
            return self
        if tile != 0 and not _is_side(tile, MIN_TILE):
            raise DarknetError(f"tile is a side in pixels, from {MIN_TILE} to {MAX_SIDE}, or 0 for none; not {tile!r}")
        return replace(self, resize=replace(self.resize, tile=int(tile)))


def _is_side(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= MAX_SIDE


def _reopened(reopen: Callable[[], Model], resize: Resize, weights: Path | None) -> Model:
    return replace(reopen(), resize=resize, weights=weights)


def checked_names_given_data(data: DataFile, model: Model, renames: bool = True) -> list[str]:
    """As `names_given_data`, with a warning if the data's count of these same classes is another."""
    names, listed = names_given_data(data, model.classes, model, renames), data.listed_names()
    if names == one_name_per_class(listed, max(model.classes, len(listed))):
        data.check_classes(model.classes, model.path)
    return names


class Predictor:
    """What `Detector` and `Classifier` share."""

    def __init__(self, model: Model, names: Names) -> None:
        self.model = model
        self.names = class_names(names, model.classes, model)

    def __repr__(self) -> str:
        width, height = self.model.resize.size
        what = f"{len(self.names)} classes, {width}x{height} pixels"
        return f"<{type(self).__name__} of {self.model.path}: {what}, on {self.backend}>"

    @property
    def backend(self) -> str:
        """What runs the network, in words."""
        return self.model.backend.description
