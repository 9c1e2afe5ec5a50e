"""The structures of Darknet's own darknet.py, and its functions on pictures. Python frees the memory."""

import math
import os
import random
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_char_p, c_float, c_int, c_void_p, string_at
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from darknet.backends.torch.resize import resize_planes
from darknet.common.errors import DarknetError
from darknet.common.shape import Shape
from darknet.graph.stages import PICTURE_CHANNELS, Resize, ResizeMode
from darknet.media.pictures import in_network_order, read_picture, with_channels_for

Floats = NDArray[np.float32]


class IMAGE(Structure):
    """RGB planes of floats from 0 to 1."""

    _fields_ = (("w", c_int), ("h", c_int), ("c", c_int), ("data", POINTER(c_float)))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "data":  # NumPy's pointers keep their array alive, but a field holds only the address
            self.__dict__["pointer"] = value


class BOX(Structure):
    """A box's centre and size."""

    _fields_ = tuple((name, c_float) for name in "xywh")


@dataclass
class DETECTION:
    """One box, with a score for each class in `prob`."""

    bbox: BOX
    classes: int
    prob: Floats
    objectness: float
    best_class_idx: int


@dataclass
class DETNUMPAIR:
    """One picture's boxes in a batch, and their count."""

    num: int
    dets: list[DETECTION]


@dataclass
class METADATA:
    """The count of classes, and their names."""

    classes: int
    names: list[bytes]


def floats_at(data: Any, shape: tuple[int, ...]) -> Floats:
    """A view of a ctypes pointer's or an array's memory."""
    if hasattr(data, "contents"):
        return np.ctypeslib.as_array(data, shape)
    array = np.asarray(data, np.float32)
    count = math.prod(shape)
    if array.size < count:
        raise DarknetError(f"the network takes {count} values, but was given {array.size}")
    return array.ravel()[:count].reshape(shape)


def planes_of(image: IMAGE) -> Floats:
    if not isinstance(image, IMAGE) or not image.data:
        raise DarknetError(f"this takes an IMAGE from make_image or load_image, not {type(image).__name__}")
    return floats_at(image.data, (image.c, image.h, image.w))


def _image_of(planes: Any) -> IMAGE:
    planes = np.ascontiguousarray(planes, np.float32)
    return IMAGE(*planes.shape[::-1], planes.ctypes.data_as(POINTER(c_float)))


def make_image(w: int, h: int, c: int) -> IMAGE:
    """A black IMAGE of that size, with `c` channels."""
    return _image_of(np.zeros((c, h, w), np.float32))


def copy_image_from_bytes(image: IMAGE, data: Any) -> None:
    """From interleaved RGB bytes."""
    planes = planes_of(image)
    is_pointer = isinstance(data, c_char_p | c_void_p) or hasattr(data, "contents")
    values = np.frombuffer(string_at(data, planes.size) if is_pointer else data, np.uint8)
    if values.size != planes.size:
        sides = f"{image.w} x {image.h} x {image.c}"
        raise DarknetError(f"the IMAGE holds {sides} values, not {values.size}; resize the frame to it")
    np.divide(values.reshape(image.h, image.w, image.c).transpose(2, 0, 1), np.float32(255), out=planes)


def array_to_image(array: NDArray[Any]) -> tuple[IMAGE, Floats]:
    """From a (height, width, channels) array of bytes: the IMAGE, and a view of its floats."""
    image = _image_of(array.transpose(2, 0, 1) / np.float32(255))
    return image, planes_of(image).ravel()


def _resized(image: IMAGE, w: int, h: int, mode: ResizeMode) -> IMAGE:
    planes = torch.from_numpy(planes_of(image))[None]
    return _image_of(resize_planes(planes, Resize(Shape(len(planes[0]), h, w), mode))[0].clone())


def load_image(path: str | bytes, w: int = 0, h: int = 0, c: int = 3) -> IMAGE:
    """0, 0 keeps the size. `c` is 1 for grey, and 4 for RGBA."""
    op = Resize(Shape(c if c in PICTURE_CHANNELS else 3, 1, 1))
    pixels = with_channels_for(read_picture(os.fsdecode(path), op), op)
    image = array_to_image(in_network_order(pixels, op.shape.c))[0]
    return resize_image(image, w, h) if w and h else image


def resize_image(image: IMAGE, w: int, h: int) -> IMAGE:
    """A copy, stretched to that size."""
    return _resized(image, w, h, "stretch")


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    """A copy of that size, which keeps its aspect and is padded."""
    return _resized(image, w, h, "letterbox")


def rgbgr_image(image: IMAGE) -> None:
    """Swaps red and blue, in place."""
    planes = planes_of(image)
    planes[:3] = planes[2::-1].copy()


def c_array(kind: Any, values: Sequence[float]) -> Any:
    """A ctypes array of that type, with these values."""
    return (kind * len(values))(*values)


def sample(probs: Sequence[float]) -> int:
    """A random index, by those odds."""
    return random.choices(range(len(probs)), list(probs))[0]


def free_image(*_: object) -> None:
    """Does nothing, as the other `free_` functions."""


free_detections = free_batch_detections = free_network_ptr = free_ptrs = free_image
