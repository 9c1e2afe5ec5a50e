"""Random changes of colour."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.formats.net_options import NetOptions
from darknet.media.pictures import Pixels

_LEVELS = np.arange(256, dtype=np.float32)


def random_factor(rng: np.random.Generator, limit: float) -> float:
    """A random factor: uniform between 1 and the limit, and inverted half of the time."""
    factor = 1 + rng.random() * ((limit or 1) - 1)
    return factor if rng.random() < 0.5 else 1 / factor


def distort(pixels: Pixels, net: NetOptions, rng: np.random.Generator, hue_wraps: bool) -> Pixels:
    if (net.hue, net.saturation, net.exposure) == (0, 1, 1):
        return pixels
    saturation, exposure = (_LEVELS * random_factor(rng, limit) for limit in (net.saturation, net.exposure))
    if net.channels == 1:
        return cv2.LUT(pixels, exposure.round().clip(0, 255).astype(np.uint8))
    hue = (_LEVELS + 179 * net.hue * rng.uniform(-1, 1)).round()
    return _mapped(pixels, hue if hue_wraps else hue.clip(0), saturation, exposure)


def scale_hsv(pixels: Pixels, gains: NDArray[np.float64]) -> Pixels:
    return pixels if (gains == 1).all() else _mapped(pixels, *(_LEVELS * gains[:, None]).round())


def _mapped(pixels: Pixels, hue: NDArray[Any], saturation: NDArray[Any], value: NDArray[Any]) -> Pixels:
    """Maps each of OpenCV's HSV channels through its table of 256 levels. A fourth channel stays as it is."""
    table = np.stack([hue % 180, saturation, value], 1).round().clip(0, 255)
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_BGR2HSV), table.astype(np.uint8)[None])
    colours = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)
    return np.dstack([colours, pixels[:, :, 3]]) if pixels.shape[2] == 4 else colours
