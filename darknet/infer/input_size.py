"""A loaded model at another input size, or with another tile."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from darknet.common.errors import DarknetError
from darknet.common.limits import MAX_SIDE, MIN_TILE
from darknet.common.shape import Size
from darknet.formats.model_files import ONNX_SUFFIX, model_suffix
from darknet.infer.model import Model


def _is_side(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= MAX_SIDE


def with_input_size(model: Model, size: int | Size | None) -> Model:
    """The model with another input size: a side, or a width and a height. None keeps its own."""
    if size is None:
        return model
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(_is_side(side, 1) for side in sides):
        raise DarknetError(f"size is a side in pixels, from 1 to {MAX_SIDE}, or a width and a height; not {size!r}")
    resize = model.resize.with_size((int(sides[0]), int(sides[1])))
    if resize == model.resize:
        return model
    if model_suffix(model.path) == ONNX_SUFFIX:
        raise DarknetError("an ONNX file runs at the size of its export; export it again with -size", model.path)
    try:  # a size that the layers cannot take is refused now, and not at the first picture
        model.backend.forward(model.backend.resize([np.zeros((1, 1, resize.picture_channels), np.uint8)], resize))
    except DarknetError as error:
        raise DarknetError(f"{error}; most networks take multiples of 32") from None
    return replace(model, resize=resize)


def with_tile(model: Model, tile: int | None) -> Model:
    """The model with tiles of this side, in the picture's pixels. 0 turns tiling off, and None keeps its own."""
    if tile is None:
        return model
    if tile != 0 and not _is_side(tile, MIN_TILE):
        raise DarknetError(f"tile is a side in pixels, from {MIN_TILE} to {MAX_SIDE}, or 0 for none; not {tile!r}")
    return replace(model, resize=replace(model.resize, tile=int(tile)))
