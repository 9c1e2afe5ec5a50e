"""Ranks unlabelled pictures by how much a correction of the model's labels would teach it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.objects import Objects
from darknet.infer.detections import Detections
from darknet.media.pictures import Pixels

LOWEST_SCORE = 0.05  # that counts as a doubt
_THUMBNAIL_SIDE = 16
_UNLIKE = 0.1  # pictures whose thumbnails' correlation is this far from 1 count as wholly different
_MOST_COMPARED = 2000  # of the best pictures, with all the others
Floats = NDArray[np.float64]


class Evidence(NamedTuple):
    """What the model makes of one picture."""

    class_id: NDArray[np.int64]  # of each box
    confidence: Floats
    disagreement: Floats  # with the mirrored view, from 0 to 1
    thumbnail: NDArray[np.float32]  # of mean 0 and length 1


def _disagreement(found: Detections, other_view: Objects) -> Floats:
    return found.confidence * (1.0 - found.best_overlaps(other_view, of_own_class=True)[0])


def evidence_of(pixels: Pixels, found: Detections, in_mirror: Detections) -> Evidence:
    """Both views' boxes are those above LOWEST_SCORE, each with its best class."""
    mirrored = in_mirror.changed(task="boxes", points=None, mask_pieces=None).transformed((-1, 1), (1, 0))
    small = cv2.resize(pixels, (_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32)
    small = (small - small.mean((0, 1))).ravel()
    return Evidence(
        np.append(found.class_id, mirrored.class_id),
        np.append(found.confidence, mirrored.confidence),
        np.append(_disagreement(found, mirrored), _disagreement(mirrored, found)),
        small / max(float(np.linalg.norm(small)), 1e-6),
    )


def _usefulness(pictures: Sequence[Evidence]) -> Floats:
    """The mistakes to be expected in each picture, where one in a rare class counts for more."""
    classes, scores = (np.concatenate([getattr(own, name) for own in pictures]) for name in ("class_id", "confidence"))
    counts = np.bincount(classes, scores) + 1
    weights = np.sqrt(counts.max(initial=1) / counts).clip(max=4)

    def of(own: Evidence) -> float:
        doubt = 4 * own.confidence * (1 - own.confidence)
        may_be_missed = 1 - own.confidence.max(initial=0)  # an object that the model has no box for
        return float(weights[own.class_id] @ (doubt + own.disagreement) / 2 + may_be_missed)

    return np.array(list(map(of, pictures)))


def ranked(pictures: Sequence[Evidence]) -> list[tuple[int, float]]:
    """Each picture's index and usefulness, the best first. One that is nearly a better one's copy loses its worth."""
    usefulness, thumbnails = _usefulness(pictures), np.stack([own.thumbnail for own in pictures])
    novelty, is_left, order = np.ones(len(pictures)), np.ones(len(pictures), np.bool_), []
    for _ in range(min(len(pictures), _MOST_COMPARED)):
        order.append(best := int(np.where(is_left, usefulness * novelty, -1).argmax()))
        is_left[best] = False
        unlikeness = ((1 - thumbnails @ thumbnails[best]) / _UNLIKE).clip(0, 1)
        novelty = np.where(is_left, np.minimum(novelty, unlikeness), novelty)
    worth = usefulness * novelty
    order += [index for index in np.argsort(-worth, kind="stable").tolist() if is_left[index]]
    return [(index, float(worth[index])) for index in order]
