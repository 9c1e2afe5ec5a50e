"""Boxes and their names on a picture."""

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np

from darknet.data.box_set import Boxes
from darknet.data.pictures import Pixels
from darknet.infer.detector import Detections
from darknet.shape import Size

SHEET_PICTURES = 16
_CELL = 400  # the largest side of a picture on a sheet
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def _colour(class_id: int) -> tuple[int, ...]:
    """Golden-ratio steps keep neighbouring classes' hues apart."""
    return tuple(int(255 * value) for value in colorsys.hsv_to_rgb((0.3 + 0.618034 * class_id) % 1, 0.65, 1))


def by_box(found: Detections) -> list[list[int]]:
    """The entries of each box, best first, with the boxes in the order of their best entries."""
    groups: dict[int, list[int]] = {}
    for index, box in enumerate(found.box_id.tolist()):
        groups.setdefault(box, []).append(index)
    return list(groups.values())


def draw_detections(
    pixels: Pixels, found: Detections, names: Sequence[str], scores: bool = True, notes: Sequence[str] = ()
) -> Pixels:
    canvas, (height, width) = pixels.copy(), pixels.shape[:2]
    line, scale = max(round(max(height, width) / 400), 1), max(max(height, width) / 1500, 0.35)
    corners = found.xyxy.clip(0, np.array([width - 1, height - 1] * 2)).round().astype(int).tolist()
    for entries in reversed(by_box(found)):
        (left, top, right, bottom), colour = corners[entries[0]], _colour(int(found.class_id[entries[0]]))
        text = ", ".join(names[found.class_id[i]] + f" {found.confidence[i]:.0%}" * scores for i in entries)
        text += f" [{notes[entries[0]]}]" if notes else ""
        (across, down), below = cv2.getTextSize(text, _FONT, scale, max(line // 2, 1))
        x, y = max(min(left, width - across - 2), 0), max(top, down + below + 1)
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, line)
        cv2.rectangle(canvas, (x, y - down - below - 1), (x + across + 2, y), colour, cv2.FILLED)
        cv2.putText(canvas, text, (x + 1, y - below), _FONT, scale, (0, 0, 0), max(line // 2, 1), cv2.LINE_AA)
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
    scale = scale or max(max(pixels.shape) / 1200, 0.45)
    (across, down), below = cv2.getTextSize(text, _FONT, scale, 1)
    cv2.rectangle(pixels, corner, (corner[0] + across + 5, corner[1] + down + below + 3), (0, 0, 0), cv2.FILLED)
    cv2.putText(pixels, text, (corner[0] + 3, corner[1] + down + 2), _FONT, scale, (255,) * 3, 1, cv2.LINE_AA)
    return pixels
