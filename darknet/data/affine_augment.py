"""YOLOv5's augmentation for detectors: mosaic, one affine warp, mixup, colour, flips."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.objects import Objects
from darknet.common.shape import Size
from darknet.data.box_augment import Draw, shuffled_fractions
from darknet.data.colour import scale_hsv
from darknet.formats.net_options import NetOptions
from darknet.graph.stages import Resize
from darknet.media.pictures import Pixels

AFFINE_KEYS = (
    "mosaic_share mixup_share close_mosaic degrees translate zoom shear perspective hsv_h hsv_s hsv_v fliplr flipud"
)
_FILL = 114
_LEAST_SIDE, _MOST_ASPECT, _LEAST_SHARE = 2, 100, 0.1  # of a box that is kept
_HALF_PIXEL = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # boxes count from a pixel's edge, OpenCV from its centre


def _resized(pixels: Pixels, size: Size) -> Pixels:
    if size == pixels.shape[1::-1]:
        return pixels
    # Averaging areas is slow, and shows only where linear sampling would skip pixels.
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if pixels.shape[1] > 2 * size[0] else cv2.INTER_LINEAR)


@dataclass(frozen=True)
class AffineAugmenter:
    net: NetOptions
    resize: Resize  # as in inference
    largest: Size  # of the inputs

    def prepare(self, pixels: Pixels, size: Size | None = None) -> Pixels:
        """Resizes a picture as inference would, without padding, for an input of `size`: by default the largest."""
        return _resized(pixels, self.resize.with_size(size or self.largest).resized_size(pixels.shape[1::-1]))

    def __call__(self, draw: Draw, size: Size, rng: np.random.Generator, progress: float) -> tuple[Pixels, Objects]:
        """One training picture, and its boxes as fractions. `draw` gives prepared pictures."""
        net = self.net
        if rng.random() < net.mosaic_share and progress < 1 - net.close_mosaic:
            pixels, objects = self._warp(*self._mosaic(draw, size, rng), size, rng)
            if rng.random() < net.mixup_share:
                other, its_objects = self._warp(*self._mosaic(draw, size, rng), size, rng)
                weight = rng.beta(32, 32)
                pixels = cv2.addWeighted(pixels, weight, other, 1 - weight, 0)
                objects = objects.joined(its_objects)
        else:
            pixels, objects = self._warp(*self._drawn(draw, size), size, rng)
        pixels = scale_hsv(pixels, 1 + rng.uniform(-1, 1, 3) * (net.hsv_h, net.hsv_s, net.hsv_v))
        boxes = shuffled_fractions(objects, size, rng)
        for flip_code, axes, share in ((0, (0, 1), net.flipud), (1, (1, 0), net.fliplr if net.flip else 0)):
            if rng.random() < share:
                pixels = cv2.flip(pixels, flip_code)
                boxes = boxes.transformed(1 - 2 * np.array(axes), axes)
        return pixels, boxes

    def _drawn(self, draw: Draw, size: Size) -> tuple[Pixels, Objects]:
        """Draws one picture, resized for `size`, with its objects in pixels."""
        pixels, boxes = draw()
        if size != self.largest:
            pixels = self.prepare(pixels, size)
        return pixels, boxes.transformed(pixels.shape[1::-1])

    def _mosaic(self, draw: Draw, size: Size, rng: np.random.Generator) -> tuple[Pixels, Objects]:
        """Four pictures that meet corner to corner, on a canvas of twice the input's sides."""
        w, h = 2 * size[0], 2 * size[1]
        canvas = np.full((h, w, self.resize.picture_channels), self._fill, np.uint8)
        found = []
        x, y = (int(rng.uniform(0.25, 0.75) * side) for side in (w, h))
        for quadrant in rng.permutation(4):
            pixels, objects = self._drawn(draw, size)
            left = x if quadrant % 2 else x - pixels.shape[1]
            top = y if quadrant // 2 else y - pixels.shape[0]
            visible = pixels[max(-top, 0) : h - top, max(-left, 0) : w - left]
            canvas[max(top, 0) :, max(left, 0) :][: visible.shape[0], : visible.shape[1]] = visible
            found.append(objects.transformed(shift=(left, top)).clipped(0, 0, w, h))
        return canvas, Objects.joined(*found)

    @property
    def _fill(self) -> int:
        return _FILL if self.net.letter_box_fill is None else self.net.letter_box_fill

    def _matrix(self, source: Size, size: Size, scale: float, rng: np.random.Generator) -> NDArray[np.float64]:
        net = self.net
        centre, tilt, turn, shear, shift = np.tile(np.eye(3), (5, 1, 1))
        angle = math.radians(net.degrees * rng.uniform(-1, 1))
        centre[:2, 2] = -np.array(source) / 2
        tilt[2, :2] = net.perspective * rng.uniform(-1, 1, 2)
        turn[:2, :2] = scale * np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        shear[0, 1], shear[1, 0] = np.tan(np.radians(net.shear * rng.uniform(-1, 1, 2)))
        shift[:2, 2] = (0.5 + net.translate * rng.uniform(-1, 1, 2)) * size
        return shift @ shear @ turn @ tilt @ centre

    def _warp(self, source: Pixels, objects: Objects, size: Size, rng: np.random.Generator) -> tuple[Pixels, Objects]:
        """Applies one random affine or perspective warp, and drops the boxes that become too small or too thin."""
        scale = 1 + self.net.zoom * rng.uniform(-1, 1)
        matrix = self._matrix(source.shape[1::-1], size, scale, rng)
        sampling = np.linalg.inv(_HALF_PIXEL) @ matrix @ _HALF_PIXEL
        fill = (self._fill,) * 4
        if self.net.perspective:
            pixels = cv2.warpPerspective(source, sampling, size, borderValue=fill)
        else:
            pixels = cv2.warpAffine(source, sampling[:2], size, borderValue=fill)
        warped = objects.warped(matrix).clipped(0, 0, *size)
        sides, uncut_area = warped.sides, objects.sides.prod(1) * scale**2
        kept = (
            (sides.min(1) > _LEAST_SIDE)
            & (sides.max(1) < _MOST_ASPECT * sides.min(1))
            & (sides.prod(1) > _LEAST_SHARE * uncut_area)
        )
        return pixels, warped[kept]
