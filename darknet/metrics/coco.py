"""COCO's average precision, from the faster-coco-eval library."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.boxes import connected_groups, iou, overlapping_pairs
from darknet.common.choices import Task
from darknet.formats.coco import Annotation
from darknet.infer.detections import Detections
from darknet.metrics.similarity import MEASURES, Matrix, is_ignored, keypoint_errors, similarities
from darknet.metrics.submission import VALID_FLOOR, VALID_NMS, coco_boxes

Rows = NDArray[np.float64]
_MOST, _MOST_WITH_KEYPOINTS = 100, 20  # detections of a class in a picture
_PER_TRUTH = 4  # detections that count for each truth of their class, where the limit follows the truths
_PART = 500  # boxes that the library compares with each other at a time
_LEAST_IOU = 0.49  # below its lowest threshold
FIGURES = ("AP50:95", "AP50", "AP75", "small", "medium", "large")


def _most(task: Task) -> int:
    return _MOST_WITH_KEYPOINTS if task == "keypoints" else _MOST


@dataclass(frozen=True)
class CocoReport:
    by_class: NDArray[np.float64]  # (classes, FIGURES); NaN where there is no truth
    truth: str
    is_capped: bool
    nms: float
    task: Task = "boxes"
    keypoint_error: float | None = None  # the mean, in pixels

    @property
    def means(self) -> dict[str, float]:
        known = ~np.isnan(self.by_class)
        with np.errstate(invalid="ignore"):
            return dict(zip(FIGURES, (np.nansum(self.by_class, 0) / known.sum(0)).tolist(), strict=True))

    def lines(self, names: Sequence[str]) -> list[str]:
        def shown(value: float) -> str:
            return "-" if np.isnan(value) else f"{value:.4f}"

        rows = [(name, own) for name, own in zip(names, self.by_class, strict=True) if not np.isnan(own[0])]
        measure = f", by {MEASURES[self.task]}" if self.task in MEASURES else ""
        error = f", mean keypoint error = {self.keypoint_error:.2f} pixels" if self.keypoint_error is not None else ""
        limit = f"{_most(self.task)} detections" + (
            "" if self.is_capped else f", or {_PER_TRUTH} for each labelled box"
        )
        return [
            f" COCO's evaluation, against {self.truth}{measure}: scores from {VALID_FLOOR}, NMS {self.nms}, {limit}",
            "".join(f"{title:>9}" for title in FIGURES) + "  class",
            *("".join(f"{shown(value):>9}" for value in own) + f"  {name}" for name, own in rows),
            " COCO " + ", ".join(f"{title} = {shown(value)}" for title, value in self.means.items()) + error,
        ]


def _as_rows(rows: Sequence[Sequence[float]]) -> Rows:
    return np.array(rows, np.float64).reshape(-1, 8)


def _by_class(parts: list[Rows], classes: int) -> Iterator[Rows]:
    rows = np.concatenate([_as_rows([]), *parts])
    order = np.argsort(rows[:, 0], kind="stable")
    return (rows[own] for own in np.split(order, np.searchsorted(rows[order, 0], np.arange(1, classes))))


def _independent_parts(truths: Rows, found: Rows) -> NDArray[np.int64]:
    """For a crowded picture's truths and then its detections, numbers of parts between which no box can match."""
    own, theirs = (np.concatenate([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]], 1) for rows in (truths, found))
    first, second = overlapping_pairs(own, theirs)
    can_match = (iou(own[first], theirs[second]) > _LEAST_IOU) | (truths[first, 7] > 0)
    can_match &= truths[first, 0] == found[second, 0]
    groups = connected_groups((first[can_match], len(truths) + second[can_match]), len(truths) + len(found))
    return (np.bincount(groups).cumsum() // _PART)[groups]


class CocoTally:
    """Gathers pictures' detections, then reports. It raises ImportError where the library is missing.

    The library takes memory for each class in each picture. So it gets one class at a time, with that one's pictures.
    """

    def __init__(self, classes: int, truth: str, is_capped: bool = True, task: Task = "boxes") -> None:
        import faster_coco_eval

        self._library, self._classes, self._truth = faster_coco_eval, classes, truth
        self._is_capped, self._pictures = is_capped, 0
        # For each picture, rows of the class, the picture, the box and its area; and then crowd, or the score.
        self._truths: list[Rows] = []
        self._found: list[Rows] = []
        self._task = task
        self._similarities: dict[tuple[int, int], Matrix] = {}  # by picture and class, unless boxes are compared
        self._keypoint_errors: list[float] = []

    def add(self, found: Detections, truths: Sequence[Annotation]) -> None:
        """Adds one picture's detections, sorted best first, and its truths."""
        truth_rows = _as_rows([(one.label, 0, *one.box, one.area, is_ignored(one, self._task)) for one in truths])
        order = np.argsort(found.class_id, kind="stable")
        labels = found.class_id[order]
        rank_in_class = np.arange(len(order)) - np.searchsorted(labels, labels)
        counts = np.bincount(truth_rows[:, 0].astype(int), minlength=self._classes)
        limit = _most(self._task) if self._is_capped else np.maximum(_PER_TRUTH * counts[labels], _most(self._task))
        boxes = coco_boxes(counted := found[order[rank_in_class < limit]])
        for label in np.flatnonzero(counts).tolist() if self._task != "boxes" else ():
            own, theirs = counted[counted.class_id == label], [one for one in truths if one.label == label]
            self._similarities[self._pictures + 1, label] = similarities(own, theirs)
            self._keypoint_errors += keypoint_errors(own, theirs) if self._task == "keypoints" else []
        found_rows = _as_rows([(label, 0, *box, box[2] * box[3], score) for label, box, score in boxes])

        parts = np.zeros(len(truth_rows) + len(found_rows), np.int64)
        if counts.max(initial=0) > _PART and self._task == "boxes":  # to the library, each part is a picture
            parts = _independent_parts(truth_rows, found_rows)
        truth_rows[:, 1], found_rows[:, 1] = np.split(self._pictures + 1 + parts, [len(truth_rows)])
        self._pictures += 1 + int(parts.max(initial=0))
        self._truths.append(truth_rows)
        self._found.append(found_rows)

    def _as_set(self, rows: Rows, pictures: list[int], last_key: str) -> Any:
        entries = [
            {"id": number, "image_id": int(picture), "category_id": 1, "bbox": box, "area": area, "iscrowd": 0}
            | {last_key: last if last_key == "score" else int(last)}
            for number, (_, picture, *box, area, last) in enumerate(rows.tolist(), 1)
        ]
        images, categories = [{"id": picture} for picture in pictures], [{"id": 1, "name": "the class"}]
        return self._library.COCO({"images": images, "categories": categories, "annotations": entries})

    def _figures_of_class(self, truths: Rows, found: Rows) -> list[float]:
        """One class's values of FIGURES, with -1 where there is no truth of that size."""
        pictures = np.union1d(truths[:, 1], found[:, 1]).astype(int).tolist()
        sets = self._as_set(truths, pictures, "iscrowd"), self._as_set(found, pictures, "score")
        evaluator = self._library.COCOeval_faster(*sets, "bbox")
        evaluator.params.maxDets = [max(len(found), _MOST)]  # `add` has applied the limit
        if self._task != "boxes":
            label = int(truths[0, 0])
            evaluator.computeIoU = lambda picture, _: self._similarities.get((int(picture), label), [])
        evaluator.evaluate()
        evaluator.accumulate()
        precision = np.asarray(evaluator.eval["precision"])[:, :, 0, :, -1].mean(1)  # by IoU and size
        return [precision[:, 0].mean(), precision[0, 0], precision[5, 0], *precision[:, 1:].mean(0)]

    def report(self, nms: float = VALID_NMS) -> CocoReport:
        table = np.full((self._classes, len(FIGURES)), -1.0)
        by_class = (_by_class(parts, self._classes) for parts in (self._truths, self._found))
        for label, (truths, found) in enumerate(zip(*by_class, strict=True)):
            if len(truths):
                table[label] = self._figures_of_class(truths, found)
        error = float(np.mean(self._keypoint_errors)) if self._keypoint_errors else None
        return CocoReport(np.where(table < 0, np.nan, table), self._truth, self._is_capped, nms, self._task, error)
