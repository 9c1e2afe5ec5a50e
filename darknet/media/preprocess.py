"""The part of preprocessing that OpenCV does, on bytes, before a backend resizes."""

import cv2

from darknet.graph.stages import Resize
from darknet.media.pictures import Pixels, size_of_picture


def in_network_order(pixels: Pixels, channels: int) -> Pixels:
    """(h, w, channels), RGB or grey."""
    conversion = cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY
    return cv2.cvtColor(pixels, conversion).reshape(*pixels.shape[:2], -1)


def prepare_bytes(pixels: Pixels, op: Resize) -> Pixels:
    """BGR or grey, as the network needs. With `as_opencv` it has its final size too, as OpenCV's users have it."""
    if op.as_opencv:
        pixels = cv2.resize(pixels, op.resized_size(size_of_picture(pixels)))
    return pixels if op.shape.c == 3 else in_network_order(pixels, 1)
