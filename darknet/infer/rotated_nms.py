"""NMS for rotated boxes."""

from typing import cast

import numpy as np

from darknet.common.boxes import area, intersection
from darknet.common.polygons import areas, convex_ious, prob_ious
from darknet.graph.values import Floats, Indices
from darknet.infer.detections import Detections


def suppress_rotated(found: Detections, thresh: float, uses_probiou: bool) -> Indices:
    """Returns the indices of the boxes that stay, best first.

    Boxes are compared by their true overlap. With ProbIoU, as in Ultralytics, a dropped box still drops weaker ones.
    """
    order = np.argsort(-found.confidence, kind="stable")
    corners, edges, labels = cast("Floats", found.corners)[order], found.xyxy[order], found.class_id[order]
    is_kept, sizes = np.ones(len(order), np.bool_), areas(corners)
    ious = prob_ious if uses_probiou else convex_ious
    for label in np.unique(labels) if thresh else ():
        waiting = np.flatnonzero(labels == label)
        lefts, tops, rights, bottoms = edges[waiting].T.copy()
        for place, best in enumerate(waiting.tolist()):
            if not (is_kept[best] or uses_probiou):
                continue
            left, top, right, bottom = edges[best]
            near = (lefts[place:] < right) & (rights[place:] > left) & (tops[place:] < bottom) & (bottoms[place:] > top)
            others = waiting[place + 1 :][near[1:]]
            if not len(others := others[is_kept[others]]):
                continue
            most = area(intersection(edges[best], edges[others]))  # that they can share
            others = others[most > (0 if uses_probiou else thresh * np.maximum(sizes[best], sizes[others]))]
            if len(others):
                overlaps = ious(corners[[best] * len(others)], corners[others])
                is_kept[others[overlaps > thresh]] = False
    return order[is_kept]
