"""Detections, drawn on their picture."""

from collections.abc import Sequence

import numpy as np

from darknet.common.shape import Size
from darknet.graph.values import Floats
from darknet.infer.detections import Detections
from darknet.media.drawing import draw_boxes
from darknet.media.pictures import Pixels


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
    """On a copy, with the best boxes on top. `notes` has a remark for each entry."""
    corners, boxes = found.xyxy, []
    for entries in reversed(by_box(found)):
        best = entries[0]
        label = ", ".join(_entry_text(found, index, names, scores) for index in entries)
        boxes.append((corners[best], int(found.class_id[best]), f"{label} [{notes[best]}]" if notes else label))
    return draw_boxes(pixels, boxes)


def truth_as_detections(boxes: Floats, size: Size) -> Detections:
    return Detections(boxes[:, :4], np.ones_like(boxes[:, 0]), boxes[:, 4].astype(int), np.arange(len(boxes)), size)
