"""Darknet's greedy non-maximum suppression, class by class."""

import numpy as np
import torch
from numpy.typing import NDArray

from darknet.nn.losses.iou import similarity
from darknet.runtime.library import Kernels

_BLOCK = 512  # rows of the similarity matrix at a time, which bounds its memory


def _suppress_in_torch(boxes: NDArray[np.float32], thresh: float, measure: tuple[str, float]) -> NDArray[np.bool_]:
    kind, beta = measure
    tensor = torch.from_numpy(boxes)
    keep = np.ones(len(boxes), np.bool_)
    for start in range(0, len(boxes), _BLOCK):
        alike = similarity(kind, tensor[start : start + _BLOCK, None], tensor, beta) > thresh
        for index, row in enumerate(alike.numpy(), start):
            if keep[index]:
                keep[index + 1 :] &= ~row[index + 1 :]
    return keep


def suppress(
    boxes: NDArray[np.float32],
    scores: NDArray[np.float32],
    classes: NDArray[np.int64],
    thresh: float,
    measure: tuple[str, float],
    kernels: Kernels | None,
) -> NDArray[np.int64]:
    """The indices of the (cx, cy, w, h) boxes that survive, best first. A threshold of 0 keeps all, as in Darknet."""
    order = np.lexsort((-scores, classes))
    if thresh and len(order) > 1:
        boxes = np.ascontiguousarray(boxes[order], np.float32)
        classes = np.ascontiguousarray(classes[order], np.int64)
        if kernels:
            kind, beta = measure
            keep = kernels.suppress(boxes, classes, thresh, beta if kind == "diou" else -1)
        else:
            groups = np.split(boxes, np.flatnonzero(np.diff(classes)) + 1)
            keep = np.concatenate([_suppress_in_torch(group, thresh, measure) for group in groups])
        order = order[keep]
    return order[np.argsort(-scores[order], kind="stable")]
