"""How alike detections and truths are, by their masks, their keypoints or their rotated boxes."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from darknet.common.boxes import iou, overlapping_pairs
from darknet.common.choices import Task
from darknet.common.errors import DarknetError
from darknet.common.keypoints import usual_sigmas
from darknet.common.polygons import bounds, convex_ious, stacked
from darknet.formats.coco import Annotation, polygons_of, rotated_box_of
from darknet.graph.values import Floats
from darknet.infer.detections import Detections

Matrix = NDArray[np.float64]  # (detections, truths)
MEASURES = {"masks": "the masks' IoU", "keypoints": "the keypoints' OKS", "rotated": "the rotated boxes' IoU"}


def is_ignored(truth: Annotation, task: Task) -> bool:
    """Whether a detection may match it without counting: it is a crowd, or has no labelled keypoint."""
    return truth.crowd or (task == "keypoints" and not any((truth.keypoints or ())[2::3]))


def _of_masks(found: Detections, truths: Sequence[Annotation]) -> Matrix:
    from faster_coco_eval.core import mask as rle

    width, height = found.size

    def encoded(counts: Any) -> Any:
        entry = {"counts": counts, "size": [height, width]}
        return rle.frPyObjects(entry, height, width) if isinstance(counts, list) else entry

    theirs = [
        encoded(own.segmentation["counts"])
        if isinstance(own.segmentation, dict)
        else rle.merge(rle.frPyObjects(polygons_of(own), height, width))
        for own in truths
    ]
    ours = [encoded(own.run_lengths(found.size)) for own in found.local_masks()]
    return np.reshape(rle.iou(ours, theirs, [int(own.crowd) for own in truths]), (len(ours), len(theirs)))


def keypoint_distances(keypoints: Floats, truth: Annotation) -> Matrix:
    """(detections, keypoints): pixels from each labelled keypoint, and NaN for the others."""
    if len(truth.keypoints) != 3 * keypoints.shape[1]:
        raise DarknetError(f"the labels have {len(truth.keypoints) // 3} keypoints, and the model {keypoints.shape[1]}")
    own = np.reshape(truth.keypoints, (-1, 3))
    return np.where(own[:, 2] > 0, np.linalg.norm(keypoints[..., :2] - own[:, :2], axis=2), np.nan)


def _of_keypoints(keypoints: Floats, truth: Annotation) -> Matrix:
    if any((truth.keypoints or ())[2::3]):
        distances = keypoint_distances(keypoints, truth)
    else:  # as COCO does: from the box at three times its size
        corner, sides = np.reshape(truth.box, (2, 2))
        distances = np.linalg.norm(
            keypoints[..., :2] - keypoints[..., :2].clip(corner - sides, corner + 2 * sides), axis=2
        )
    return np.nanmean(
        np.exp(-(distances**2) / (8 * np.square(usual_sigmas(keypoints.shape[1])) * (truth.area + 1e-12))), 1
    )


def _of_rotated(corners: Floats, truths: Sequence[Annotation]) -> Matrix:
    theirs = stacked([rotated_box_of(truth) for truth in truths])
    pairs, matrix = overlapping_pairs(bounds(corners), bounds(theirs)), np.zeros((len(corners), len(truths)))
    matrix[pairs] = convex_ious(corners[pairs[0]], theirs[pairs[1]])
    return matrix


def similarities(found: Detections, truths: Sequence[Annotation]) -> Matrix:
    """By the detections' task."""
    if not (len(found) and truths):
        return np.zeros((len(found), len(truths)))
    if (keypoints := found.keypoints) is not None:
        return np.stack([_of_keypoints(keypoints, own) for own in truths], 1)
    return _of_masks(found, truths) if found.task == "masks" else _of_rotated(cast("Floats", found.corners), truths)


def keypoint_errors(found: Detections, truths: Sequence[Annotation]) -> list[float]:
    """In pixels, for each labelled keypoint of the truths that are found: by the best detection whose box matches."""
    errors, keypoints, edges = [], cast("Floats", found.keypoints), found.xyxy
    for truth in (own for own in truths if not is_ignored(own, "keypoints")):
        box = np.add([0, 0, *truth.box[2:]], truth.box[:2] * 2)
        for index in np.flatnonzero((iou(edges, box) > 0.5) & (found.class_id == truth.label))[:1]:
            distances = keypoint_distances(keypoints[index, None], truth)
            errors += distances[~np.isnan(distances)].tolist()
    return errors
