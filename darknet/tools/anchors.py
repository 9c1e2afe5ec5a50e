"""Anchors for a data set: k-means on box sizes, with 1 - IoU as the distance."""

import numpy as np
from numpy.typing import NDArray

from darknet.errors import DarknetError

Sizes = NDArray[np.float64]  # (n, 2): width, height
_STARTS, _ROUNDS = 8, 300


def _shape_iou(sizes: Sizes, anchors: Sizes) -> NDArray[np.float64]:
    overlap = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    return overlap / (sizes.prod(1, keepdims=True) + anchors.prod(1) - overlap)


def _settle(sizes: Sizes, count: int, rng: np.random.Generator) -> Sizes:
    anchors = sizes[[rng.integers(len(sizes))]]
    while len(anchors) < count:  # k-means++: far boxes are the likelier next starts
        odds = (1 - _shape_iou(sizes, anchors).max(1)) ** 2 + 1e-30
        anchors = np.vstack([anchors, sizes[rng.choice(len(sizes), p=odds / odds.sum())]])
    for _ in range(_ROUNDS):
        nearest = _shape_iou(sizes, anchors).argmax(1)
        members = np.bincount(nearest, minlength=count)[:, None]
        sums = np.column_stack([np.bincount(nearest, side, count) for side in sizes.T])
        anchors, before = np.where(members > 0, sums / members.clip(1), anchors), anchors
        if np.array_equal(anchors, before):
            break
    return anchors


def fit_anchors(sizes: Sizes, count: int, seed: int) -> tuple[Sizes, float]:
    """The best anchors of several starts, by rising area, and the mean IoU of each box with its nearest one."""
    if (distinct := len(np.unique(sizes, axis=0))) < count:
        raise DarknetError(f"the labels have only {distinct} different box sizes, too few for {count} anchors")
    rng = np.random.default_rng(seed)
    tries = [_settle(sizes, count, rng) for _ in range(_STARTS)]
    scores = [float(_shape_iou(sizes, anchors).max(1).mean()) for anchors in tries]
    best = tries[int(np.argmax(scores))]
    return best[np.argsort(best.prod(1))], max(scores)
