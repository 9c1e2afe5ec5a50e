"""Boxes and their names on a picture."""

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np

from darknet.common.shape import Size
from darknet.data.box_set import Boxes
from darknet.infer.detections import Detections
from darknet.media.pictures import Pixels
from darknet.media.text import draw_text, render_text

SHEET_PICTURES = 16
_CELL = 400  # the largest side of a picture on a sheet


def _colour(class_id: int) -> tuple[int, ...]:
    """Golden-ratio steps keep neighbouring classes' hues apart."""
    return tuple(int(255 * value) for value in colorsys.hsv_to_rgb((0.3 + 0.618034 * class_id) % 1, 0.65, 1))


def by_box(found: Detections) -> list[list[int]]:
    """The entries of each box, best first, with the boxes in the order of their best entries."""
    groups: dict[int, list[int]] = {}
    for index, box in enumerate(found.box_id.tolist()):
        groups.setdefault(box, []).append(index)
    return list(groups.values())


def _entry_text(found: Detections, index: int, names: Sequence[str], score: bool) -> str:
    name = names[found.class_id[index]]
    return f"{name} {found.confidence[index]:.0%}" if score else name


def draw_detections(
    pixels: Pixels, found: Detections, names: Sequence[str], scores: bool = True, notes: Sequence[str] = ()
) -> Pixels:
    canvas, (height, width) = pixels.copy(), pixels.shape[:2]
    line, scale = max(round(max(height, width) / 400), 1), max(max(height, width) / 1500, 0.35)
    corners = found.xyxy.clip(0, np.array([width - 1, height - 1] * 2)).round().astype(int).tolist()
    for entries in reversed(by_box(found)):
        (left, top, right, bottom), colour = corners[entries[0]], _colour(int(found.class_id[entries[0]]))
        text = ", ".join(_entry_text(found, index, names, scores) for index in entries)
        mask = render_text(f"{text} [{notes[entries[0]]}]" if notes else text, scale, max(line // 2, 1))
        down, across = mask.shape[:2]
        x, y = max(min(left, width - across), 0), max(top - down, 0)
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, line)
        canvas[y : y + down, x : x + across] = colour
        draw_text(canvas, mask, x, y)
    return canvas


def truth_as_detections(boxes: Boxes, size: Size) -> Detections:
    return Detections(boxes[:, :4], np.ones_like(boxes[:, 0]), boxes[:, 4].astype(int), np.arange(len(boxes)), size)


def draw_sheet(pictures: Sequence[Pixels], captions: Sequence[str] = ()) -> Pixels:
    """Pictures side by side, in a square."""
    columns, cell = math.ceil(len(pictures) ** 0.5), min(max(128, *(max(one.shape) for one in pictures)), _CELL)
    sheet = np.full((math.ceil(len(pictures) / columns) * (cell + 2), columns * (cell + 2), 3), 255, np.uint8)
    for index, pixels in enumerate(pictures):
        h, w = (max(side * cell // max(pixels.shape[:2]), 1) for side in pixels.shape[:2])
        top, left = (place * (cell + 2) for place in divmod(index, columns))
        sheet[top : top + h, left : left + w] = cv2.resize(pixels, (w, h), interpolation=cv2.INTER_AREA)
        if captions:
            draw_caption(sheet, captions[index], (left, top), 0.45)
    return sheet


def draw_caption(pixels: Pixels, text: str, corner: Size = (0, 0), scale: float | None = None) -> Pixels:
    """In place, legible on any background."""
    mask, (left, top) = render_text(text, scale or max(max(pixels.shape) / 1200, 0.45)), corner
    pixels[top : top + mask.shape[0], left : left + mask.shape[1]] = 0
    draw_text(pixels, mask, left, top, 255)
    return pixels
