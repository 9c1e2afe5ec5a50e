"""Darknet's augmentation for detectors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from darknet.common.dialect import Dialect
from darknet.common.objects import Objects
from darknet.common.shape import Size
from darknet.data.colour import distort, random_factor
from darknet.formats.net_options import NetOptions
from darknet.media.pictures import Pixels

Draw = Callable[[], tuple[Pixels, Objects]]  # a random picture of the data set
_GREY = (128, 128, 128, 128)


class Margins(NamedTuple):
    """Source pixels cut from each side; negative ones are padding."""

    left: int
    top: int
    right: int
    bottom: int


def largest_factor(multi_scale: float) -> float:
    """The largest factor by which a head's `random=` scales the input's sides."""
    return 1.4 if multi_scale == 1 else multi_scale or 1


def shuffled_fractions(objects: Objects, size: Size, rng: np.random.Generator) -> Objects:
    """From pixels to fractions of `size`, in a random order."""
    return objects[rng.permutation(len(objects))].transformed(1 / np.array(size))


def _clipped(objects: Objects, left: int, top: int, right: int, bottom: int) -> Objects:
    """Clips objects to a rectangle, and drops those left with a side under one pixel."""
    objects = objects.clipped(left, top, right, bottom)
    return objects[(objects.sides >= 1).all(1)]


@dataclass(frozen=True)
class BoxAugmenter:
    net: NetOptions
    dialect: Dialect
    jitter: float
    resize: float
    multi_scale: float  # the head's `random=`

    def size_at(self, iteration: int, seed: int) -> Size:
        """The input size of an update, counted from 0. It changes every 10; the ends of the run use the largest."""
        net = self.net
        if not self.multi_scale:
            return net.width, net.height
        rng = np.random.default_rng([seed, iteration // 10, 1])
        steps_left = net.max_batches - iteration // 10 * 10
        if self.dialect.jitter_places_picture:
            side = 608 if steps_left < 200 else 32 * int(rng.integers(10, 20))
            return side, side
        limit = largest_factor(self.multi_scale)
        factor = limit if iteration < 10 or steps_left < 100 else random_factor(rng, limit)
        w, h = (int(factor * side / net.resize_step + 1.5) * net.resize_step for side in (net.width, net.height))
        return (net.width, net.height) if factor < 1 and (w > net.width or h > net.height) else (w, h)

    def __call__(self, draw: Draw, size: Size, rng: np.random.Generator) -> tuple[Pixels, Objects]:
        """One training picture, and its boxes as fractions."""
        mixed = rng.random() < 0.5
        if mixed and self.net.mosaic:
            pixels, objects = self._mosaic(draw, size, rng)
        else:
            pixels, objects, _ = self._one(draw, size, rng)
            if mixed and self.net.mixup:
                other, its_objects, _ = self._one(draw, size, rng)
                pixels = cv2.addWeighted(pixels, 0.5, other, 0.5, 0)
                objects = objects.joined(its_objects)
        return pixels, shuffled_fractions(objects, size, rng)

    def _margins(self, source: Size, size: Size, rng: np.random.Generator) -> Margins:
        sides = np.array(source, float)
        aspect = size[0] / size[1]
        jitter = min(self.jitter, 0.49)  # more could leave nothing of the picture
        if self.dialect.jitter_places_picture:  # squeezed a little, then placed whole at a random offset
            w, h = sides * (1 + rng.uniform(-jitter, jitter, 2))
            spare = sides * (np.array([aspect * h / w, w / h / aspect]).clip(1) - 1)
            before = spare * rng.random(2)
            return Margins(*map(int, -before), *map(int, before - spare))
        margins = (sides * rng.uniform(-jitter, jitter, (2, 2))).astype(int)
        zoom = max(self.resize, 1 / self.resize)
        shares = rng.uniform((1 - zoom) / 2, (1 - 1 / zoom) / 2 if self.resize >= 1 else 0, (2, 1))
        margins += (shares * sides).astype(int)
        if self.net.letter_box:
            margins -= ((np.array([sides[1] * aspect, sides[0] / aspect]) - sides).clip(0) / 2).astype(int)
        margins -= (margins.sum(0) - 0.95 * sides).clip(0).astype(int)  # jitter and zoom together must leave a window
        return Margins(*map(int, margins.ravel()))

    def _one(
        self, draw: Draw, size: Size, rng: np.random.Generator, quadrant: int | None = None
    ) -> tuple[Pixels, Objects, Margins]:
        """A picture at the input's size, its objects, and the padding on each side, all in input pixels."""
        source, boxes = draw()
        height, width = source.shape[:2]
        if self.net.flip and rng.random() < 0.5:
            source = cv2.flip(source, 1)
            boxes = boxes.transformed((-1, 1), (1, 0))
        m = self._margins((width, height), size, rng)
        if quadrant is not None and rng.random() < 0.5:  # all the margin goes to the sides that face the cut
            across, down = m.left + m.right, m.top + m.bottom
            left, top = across * (quadrant % 2), down * (quadrant // 2)
            m = Margins(left, top, across - left, down - top)
        sx = size[0] / max(width - m.left - m.right, 1)
        sy = size[1] / max(height - m.top - m.bottom, 1)
        # Cutting and resizing the window in one sampling; the half pixels put centres on centres, as in cv2.resize.
        matrix = np.array([[sx, 0, (0.5 - m.left) * sx - 0.5], [0, sy, (0.5 - m.top) * sy - 0.5]])
        fill = _GREY if self.dialect.jitter_places_picture else cv2.mean(source[::8, ::8])
        pixels = cv2.warpAffine(source, matrix, size, flags=cv2.INTER_LINEAR, borderValue=fill)
        moved = boxes.transformed((width * sx, height * sy), (-m.left * sx, -m.top * sy))
        objects = _clipped(moved, 0, 0, *size)
        pixels = distort(pixels, self.net, rng, hue_wraps=self.dialect.jitter_places_picture)
        padding = Margins(*(int(max(-margin, 0) * scale) for margin, scale in zip(m, (sx, sy, sx, sy), strict=True)))
        return self._blur_and_noise(pixels, objects, rng), objects, padding

    def _blur_and_noise(self, pixels: Pixels, objects: Objects, rng: np.random.Generator) -> Pixels:
        blur = (0, 1, self.net.blur)[rng.integers(3)] if self.net.blur else 0
        if blur > 1 and len(objects):
            blur = min(blur, int(objects.sides.min()) // 8)
        if blur:
            side = 17 if blur == 1 else blur // 2 * 2 + 1
            sharp = pixels
            pixels = cv2.GaussianBlur(sharp, (side, side), 0)
            if blur == 1:  # only the background
                for left, top, right, bottom in objects.edges.astype(int):
                    pixels[top:bottom, left:right] = sharp[top:bottom, left:right]
        if self.net.gaussian_noise and rng.random() < 0.5:
            noise = rng.standard_normal(pixels.shape, np.float32) * min(self.net.gaussian_noise, 127)
            pixels = cv2.add(pixels, noise.clip(0, 255).astype(np.uint8))  # Darknet's noise only brightens
        return pixels

    def _mosaic(self, draw: Draw, size: Size, rng: np.random.Generator) -> tuple[Pixels, Objects]:
        """Four full-size pictures, cropped so that a corner of each meets the cut point."""
        w, h = size
        cut_x, cut_y = (int(rng.uniform(0.2, 0.8) * side) for side in size)
        canvas = np.empty((h, w, max(self.net.channels, 3)), np.uint8)
        found = []
        for quadrant in range(4):
            pixels, objects, padding = self._one(draw, size, rng, quadrant)
            x0, x1 = (cut_x, w) if quadrant % 2 else (0, cut_x)
            y0, y1 = (cut_y, h) if quadrant // 2 else (0, cut_y)
            left = min(padding.left, cut_x) if quadrant % 2 else max(w - cut_x - padding.right, 0)
            top = min(padding.top, cut_y) if quadrant // 2 else max(h - cut_y - padding.bottom, 0)
            canvas[y0:y1, x0:x1] = pixels[top : top + y1 - y0, left : left + x1 - x0]
            moved = objects.transformed(shift=(x0 - left, y0 - top))
            bounds = (x0, y0, x1, y1) if self.net.mosaic_bound else (0, 0, w, h)
            found.append(_clipped(moved, *bounds))
        objects = Objects.joined(*found)
        return canvas, objects[(objects.sides < size).all(1)]
