"""Boxes and their names on a picture."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from darknet.data.pictures import Pixels
from darknet.infer.detector import Detections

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


def draw_detections(pixels: Pixels, found: Detections, names: Sequence[str]) -> Pixels:
    canvas, (height, width) = pixels.copy(), pixels.shape[:2]
    line, scale = max(round(max(height, width) / 400), 1), max(max(height, width) / 1500, 0.35)
    corners = found.xyxy.clip(0, np.array([width - 1, height - 1] * 2)).round().astype(int).tolist()
    for entries in reversed(by_box(found)):
        (left, top, right, bottom), colour = corners[entries[0]], _colour(int(found.class_id[entries[0]]))
        text = ", ".join(f"{names[found.class_id[i]]} {found.confidence[i]:.0%}" for i in entries)
        (across, down), below = cv2.getTextSize(text, _FONT, scale, max(line // 2, 1))
        x, y = max(min(left, width - across - 2), 0), max(top, down + below + 1)
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, line)
        cv2.rectangle(canvas, (x, y - down - below - 1), (x + across + 2, y), colour, cv2.FILLED)
        cv2.putText(canvas, text, (x + 1, y - below), _FONT, scale, (0, 0, 0), max(line // 2, 1), cv2.LINE_AA)
    return canvas
