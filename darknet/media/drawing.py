"""Labelled boxes, captions and sheets of pictures."""

import colorsys
import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from darknet.common.shape import Size
from darknet.media.pictures import Pixels
from darknet.media.text import draw_text, render_text

SHEET_PICTURES = 16
_CELL = 400  # the largest side of a picture on a sheet


def _colour(class_id: int) -> tuple[int, ...]:
    """Golden-ratio steps keep neighbouring classes' hues apart."""
    return tuple(int(255 * value) for value in colorsys.hsv_to_rgb((0.3 + 0.618034 * class_id) % 1, 0.65, 1))


def draw_boxes(pixels: Pixels, boxes: Iterable[tuple[ArrayLike, int, str]]) -> Pixels:
    """On a copy. Each box has its left, top, right and bottom in pixels, a class for its colour, and a label."""
    canvas, (height, width) = pixels[:, :, :3].copy(), pixels.shape[:2]
    line, scale = max(round(max(height, width) / 400), 1), max(max(height, width) / 1500, 0.35)
    limits = np.array([width - 1, height - 1] * 2)
    for corners, class_id, label in boxes:
        left, top, right, bottom = np.clip(corners, 0, limits).round().astype(int).tolist()
        colour, mask = _colour(class_id), render_text(label, scale, max(line // 2, 1))
        down, across = mask.shape[:2]
        x, y = max(min(left, width - across), 0), max(top - down, 0)
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, line)
        canvas[y : y + down, x : x + across] = colour
        draw_text(canvas, mask, x, y)
    return canvas


def draw_sheet(pictures: Sequence[Pixels], captions: Sequence[str] = ()) -> Pixels:
    """Pictures side by side, in a square."""
    columns, cell = math.ceil(len(pictures) ** 0.5), min(max(128, *(max(one.shape) for one in pictures)), _CELL)
    sheet = np.full((math.ceil(len(pictures) / columns) * (cell + 2), columns * (cell + 2), 3), 255, np.uint8)
    for index, pixels in enumerate(pictures):
        h, w = (max(side * cell // max(pixels.shape[:2]), 1) for side in pixels.shape[:2])
        top, left = (place * (cell + 2) for place in divmod(index, columns))
        sheet[top : top + h, left : left + w] = cv2.resize(pixels[:, :, :3], (w, h), interpolation=cv2.INTER_AREA)
        if captions:
            draw_caption(sheet, captions[index], (left, top), 0.45)
    return sheet


def draw_caption(pixels: Pixels, text: str, corner: Size = (0, 0), scale: float | None = None) -> Pixels:
    """In place, legible on any background."""
    mask, (left, top) = render_text(text, scale or max(max(pixels.shape) / 1200, 0.45)), corner
    pixels[top : top + mask.shape[0], left : left + mask.shape[1]] = 0
    draw_text(pixels, mask, left, top, 255)
    return pixels
