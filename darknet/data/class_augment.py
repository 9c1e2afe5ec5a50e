"""Darknet's augmentation for classifiers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.data.colour import distort, random_factor
from darknet.formats.net_options import NetOptions
from darknet.media.pictures import Pixels

Weights = NDArray[np.float32]  # one per class
Draw = Callable[[], tuple[Pixels, Weights]]  # a random picture of the data set


@dataclass(frozen=True)
class ClassAugmenter:
    net: NetOptions

    def __call__(self, draw: Draw, rng: np.random.Generator) -> tuple[Pixels, Weights]:
        net = self.net
        pixels, truth = self._one(draw, rng)
        patches = [name for name in ("cutmix", "mosaic") if getattr(net, name)]
        if (patches or net.mixup) and rng.random() < 0.5:
            if patches:
                own = truth.copy()
                for left, top, right, bottom in self._patches(patches[rng.integers(len(patches))], rng):
                    other, its_truth = self._one(draw, rng)
                    pixels[top:bottom, left:right] = other[top:bottom, left:right]
                    share = (right - left) * (bottom - top) / (net.width * net.height)
                    truth = truth + (its_truth - own) * share
            else:
                other, its_truth = self._one(draw, rng)
                pixels = cv2.addWeighted(pixels, 0.5, other, 0.5, 0)
                truth = (truth + its_truth) / 2
        if net.blur and rng.random() < 0.25:
            side = 15 if net.blur == 1 else net.blur // 2 * 2 + 1
            pixels = cv2.GaussianBlur(pixels, (side, side), 0)
        return pixels, truth

    def _patches(self, kind: str, rng: np.random.Generator) -> list[tuple[int, int, int, int]]:
        """The rectangles that other pictures fill."""
        w, h = self.net.width, self.net.height
        if kind == "mosaic":
            x, y = (int(rng.uniform(0.2, 0.8) * side) for side in (w, h))
            return [(x, 0, w, y), (0, y, x, h), (x, y, w, h)]
        across, down = (int(rng.uniform(0.3, 0.8) * side) for side in (w, h))
        left, top = int(rng.integers(w - across + 1)), int(rng.integers(h - down + 1))
        return [(left, top, left + across, top + down)]

    def _crop_range(self) -> tuple[int, int]:
        net = self.net
        low = net.min_crop or int((net.min_ratio or 1) * net.width)
        high = net.max_crop or int((net.max_ratio or 2) * net.width)
        return min(low, high), max(low, high)

    def _one(self, draw: Draw, rng: np.random.Generator) -> tuple[Pixels, Weights]:
        """Draws one picture, and applies a random crop, rotation, flip and change of colour."""
        net = self.net
        source, truth = draw()
        height, width = source.shape[:2]
        side = max(net.width, net.height)
        if net.center:
            aspect, short, turn = 1.0, side, 0.0
        else:
            aspect = random_factor(rng, net.aspect)
            short = int(rng.integers(*self._crop_range(), endpoint=True))
            turn = math.radians(net.angle * rng.uniform(-1, 1))
        scale = short / min(height, width * aspect)
        room = (np.array([width * scale / aspect, height * scale]) - side).clip(0) / 2
        shift = room * rng.uniform(-1, 1, 2)
        if net.center:
            shift[:] = 0
        rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
        linear = rotation * [aspect / scale, 1 / scale]
        offset = (np.array([width, height]) - 1) / 2 + linear @ (shift - (side - 1) / 2)
        matrix = np.column_stack([linear, offset])
        pixels = cv2.warpAffine(source, matrix, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        if net.flip and rng.random() < 0.5:
            pixels = cv2.flip(pixels, 1)
        return cv2.resize(distort(pixels, net, rng, hue_wraps=True), (net.width, net.height)), truth
