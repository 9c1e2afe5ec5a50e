"""Whatever a caller may pass as a picture, as BGR bytes."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, PathLike
from darknet.graph.stages import Resize
from darknet.media.levels import as_bytes
from darknet.media.pictures import Pixels, decode_bytes, in_colour, read_picture, with_warnings

if TYPE_CHECKING:
    from PIL.Image import Image


class Tensor(Protocol):
    """Stands for torch's, which this package does not import."""

    def detach(self) -> Any: ...


PictureSource: TypeAlias = "PathLike | NDArray[Any] | bytes | bytearray | memoryview | Image | Tensor"
_ROUNDING = 1e-3  # by which a tensor's values may pass 0 and 1


def _is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: a caller who has such a value has imported its module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _swap_red_and_blue(values: NDArray[Any]) -> NDArray[Any]:
    return values[:, :, [2, 1, 0, 3][: values.shape[2]]] if values.shape[2] >= 3 else values


def _from_pil(image: Any, resize: Resize | None) -> NDArray[Any]:
    from PIL import ImageOps

    try:
        image = ImageOps.exif_transpose(image)
    except (OSError, ValueError) as error:
        raise DarknetError(f"cannot read this PIL image: {error}") from None
    if image.mode.startswith(("I", "F")):  # grey, in 16 or 32 bits
        values = np.asarray(image)[:, :, None]
        if values.dtype.kind != "f" and 0 <= values.min() <= values.max() < 2**16:
            values = values.astype(np.uint16)
        return as_bytes(values, resize.value_range if resize else "")
    return _swap_red_and_blue(np.asarray(image.convert("RGBA" if image.mode == "RGBA" else "RGB")))


def _from_tensor(tensor: Any) -> NDArray[Any]:
    planes = tensor.detach().cpu()
    planes = planes[0] if planes.ndim == 4 and len(planes) == 1 else planes
    if planes.ndim != 3 or len(planes) not in (1, 3, 4) or not planes.numel():
        shape = tuple(tensor.shape)
        raise DarknetError(f"a picture tensor is (3, height, width) RGB, not {shape}; detect_many takes a batch")
    if planes.is_floating_point():
        low, high = float(planes.min()), float(planes.max())
        if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
            raise DarknetError(f"a float tensor's values lie from 0 to 1, not from {low:g} to {high:g}")
        planes = (planes.float() * 255).round().byte()
    return _swap_red_and_blue(planes.permute(1, 2, 0).numpy())


def _from_array(picture: NDArray[Any], resize: Resize | None) -> Pixels:
    channels, value_range = (resize.picture_channels, resize.value_range) if resize else (3, "")
    values = picture[:, :, None] if picture.ndim == 2 else picture
    is_readable = values.dtype in (np.uint8, np.uint16) or (value_range and values.dtype.kind in "uif")
    if not is_readable or values.ndim != 3 or values.shape[2] not in (1, 3, 4) or not values.size:
        raise DarknetError(f"a picture array is (height, width, 3) uint8 BGR, not {picture.shape} {picture.dtype}")
    return in_colour(as_bytes(values[:, :, :channels], value_range))


def own_copy(source: PictureSource) -> PictureSource:
    """The picture in a form that its owner cannot change afterwards."""
    lent: Any = source
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    if isinstance(source, np.ndarray):
        return source.copy()
    if _is_instance(source, "PIL.Image", "Image"):
        with suppress(OSError, ValueError):  # which `as_pixels` reports
            return lent.copy()
    return lent.detach().clone() if _is_instance(source, "torch", "Tensor") else source


def as_pixels(source: PictureSource, resize: Resize | None = None) -> Pixels:
    """A path, a file's bytes, a PIL image, an RGB tensor, or a grey, BGR or BGRA array.

    An array holds 8 or 16 bits, unless the network has a value range.
    """
    if isinstance(source, np.ndarray):
        return _from_array(source, resize)
    if isinstance(source, str | os.PathLike):
        return read_picture(source, resize)
    if isinstance(source, bytes | bytearray | memoryview):
        return with_warnings(decode_bytes(bytes(source), "the given bytes", resize), "the given bytes")
    if _is_instance(source, "PIL.Image", "Image"):
        return _from_array(_from_pil(source, resize), resize)
    if _is_instance(source, "torch", "Tensor"):
        return _from_array(_from_tensor(source), resize)
    kinds = "a path or a BGR array of bytes, a PIL image, an RGB tensor or a file's bytes"
    raise DarknetError(f"a picture is {kinds}, not {type(source).__name__}")
