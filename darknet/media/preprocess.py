"""The part of preprocessing that OpenCV does, on bytes, before a backend resizes."""

import cv2

from darknet.common.errors import warn
from darknet.graph.stages import Resize
from darknet.media.pictures import Pixels, size_of_picture

LACKS_FOURTH = "pictures have no fourth channel, though the network takes one; it is filled with white"
_TO_NETWORK_ORDER = {1: cv2.COLOR_BGR2GRAY, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}
_TO_BGR = {1: cv2.COLOR_GRAY2BGR, 3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGR}


def with_channels_for(pixels: Pixels, op: Resize) -> Pixels:
    """BGR, or BGRA for a network of four channels."""
    if pixels.shape[2] >= op.picture_channels:
        return pixels
    warn(LACKS_FOURTH)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA)


def in_network_order(pixels: Pixels, channels: int) -> Pixels:
    """(h, w, channels): grey, RGB or RGBA."""
    return cv2.cvtColor(pixels, _TO_NETWORK_ORDER[channels]).reshape(*pixels.shape[:2], -1)


def as_bgr(in_order: Pixels) -> Pixels:
    """From the network's order, to be looked at."""
    return cv2.cvtColor(in_order, _TO_BGR[in_order.shape[2]])


def prepare_bytes(pixels: Pixels, op: Resize) -> Pixels:
    """Grey, BGR or BGRA, as the network needs. With `as_opencv` it has its final size too."""
    if op.as_opencv:
        pixels = cv2.resize(pixels, op.resized_size(size_of_picture(pixels)))
    return in_network_order(pixels, 1) if op.shape.c == 1 else with_channels_for(pixels, op)
