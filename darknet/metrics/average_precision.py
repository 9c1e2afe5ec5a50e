"""Average precision as `detector map` defines it, and each picture's mistakes by the same matching."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet.common.objects import Objects
from darknet.data.validation_set import ValidationSet
from darknet.formats.picture_list import Listed
from darknet.infer.detections import Detections, as_detections

Floats = NDArray[np.float64]
THRESHOLDS = np.arange(1, 100) / 100


class Matches(NamedTuple):
    """One entry per detection."""

    nearest: NDArray[np.int64]  # the truth of its class that it overlaps most
    overlap: NDArray[np.float32]
    hit: NDArray[np.bool_]
    counts: NDArray[np.bool_]  # False if it lies on a difficult box instead


def match(found: Detections, truths: Objects, difficult: Objects | None, iou_thresh: float) -> Matches:
    """Matches detections, sorted best first, to truths. The first claim on a truth wins; there is no second choice."""
    overlap, nearest = found.best_overlaps(truths, of_own_class=True)
    matched = overlap > iou_thresh
    hit = np.zeros(len(found), np.bool_)
    _, first_claims = np.unique(nearest[matched], return_index=True)
    hit[np.flatnonzero(matched)[first_claims]] = True
    if difficult is None:
        return Matches(nearest, overlap, hit, np.ones_like(hit))
    return Matches(
        nearest, overlap, hit, matched | (found.best_overlaps(difficult, of_own_class=True)[0] <= iou_thresh)
    )


def _by_threshold(scores: Floats, hits: NDArray[np.bool_], truths: int) -> Floats:
    """Precision, recall and F1 at each of THRESHOLDS: (3, thresholds)."""

    def count_above(own: Floats) -> NDArray[np.int64]:
        return len(own) - np.searchsorted(np.sort(own), THRESHOLDS, side="right")

    true, found = count_above(scores[hits]), count_above(scores)
    with np.errstate(invalid="ignore"):
        return np.stack([true / found, true / max(truths, 1), 2 * true / np.maximum(found + truths, 1)])


class Aim(NamedTuple):
    """What a threshold is chosen for. With neither value, it is the highest F1."""

    precision: float | None = None
    recall: float | None = None

    def __str__(self) -> str:
        return " and ".join(f"{name} {value:g}" for name, value in self._asdict().items() if value is not None)


def threshold_for(by_threshold: Floats, aim: Aim) -> float | None:
    """Of the thresholds that reach the aim, the one that is best by the other measure. None if none does.

    Of several that are as good, it is the middle one.
    """
    precision, recall, f1 = np.nan_to_num(by_threshold)
    reaches = (precision >= (aim.precision or 0)) & (recall >= (aim.recall or 0)) & (f1 > 0)
    merit = f1 if (aim.precision is None) == (aim.recall is None) else recall if aim.recall is None else precision
    merit = np.where(reaches, merit + f1 / 1e6, -1)
    best = np.flatnonzero(merit == merit.max())
    return float(THRESHOLDS[best[len(best) // 2]]) if reaches.any() else None


class BestThreshold(NamedTuple):
    thresh: float
    precision: float
    recall: float
    f1: float


def _envelope(hits: NDArray[np.bool_]) -> Floats:
    """The interpolated precision: for each detection, the highest precision at its rank or a later one."""
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return np.maximum.accumulate(precision[::-1])[::-1]


def precisions(hits: NDArray[np.bool_], truths: int, points: int) -> Floats:
    """The interpolated precision at `points` evenly spaced recalls. `hits` is in order of falling score."""
    reached = np.searchsorted(hits.cumsum() * (points - 1), np.arange(points) * truths)  # integers keep ties exact
    return np.append(_envelope(hits), 0)[reached]


def average_precision(hits: NDArray[np.bool_], truths: int, points: int) -> float:
    """The mean precision at `points` recalls or, with 0 points, the area under the precision-recall curve."""
    if not truths or not len(hits):
        return 0.0
    if points:
        return float(precisions(hits, truths, points).mean())
    return float(_envelope(hits)[hits].sum() / truths)


@dataclass(frozen=True)
class Report:
    """The arrays have one entry per class. `true`, `false` and `overlap` count detections above `thresh`."""

    ap: Floats
    truths: NDArray[np.int64]
    true: NDArray[np.int64]
    false: NDArray[np.int64]
    overlap: float  # summed over the true ones
    detections: int
    thresh: float
    iou_thresh: float
    points: int
    curves: Floats  # (classes, 101): precision by recall
    by_threshold: Floats  # (3, THRESHOLDS): precision (NaN where nothing is found), recall and F1, over all classes
    by_class: Floats  # (classes, 3, THRESHOLDS): the same for each

    @property
    def best_threshold(self) -> BestThreshold:
        """The confidence threshold with the highest F1. Of several that are as good, the middle one."""
        best = np.flatnonzero(self.by_threshold[2] == self.by_threshold[2].max())
        index = best[len(best) // 2]
        return BestThreshold(float(THRESHOLDS[index]), *self.by_threshold[:, index].tolist())

    @property
    def mean_ap(self) -> float:
        return float(self.ap.mean())

    @property
    def precision(self) -> float:
        return float(self.true.sum() / max(self.true.sum() + self.false.sum(), 1))

    @property
    def recall(self) -> float:
        return float(self.true.sum() / max(self.truths.sum(), 1))

    def lines(self, names: Sequence[str], all_classes: bool = True) -> list[str]:
        """The lines of Darknet's report, with exactly its spacing. Without `all_classes`, only those with truths."""
        true, false, truths = int(self.true.sum()), int(self.false.sum()), int(self.truths.sum())
        precision, recall = self.precision, self.recall
        f1 = 2 * true / max(true + false + truths, 1)
        mean_iou = self.overlap / max(true + false, 1)
        method = f"{self.points} Recall-points" if self.points else "Area-Under-Curve for each unique Recall"
        start = f" for conf_thresh = {self.thresh:.2f},"
        lines = [
            f" detections_count = {self.detections}, unique_truth_count = {truths}  ",
            *(
                f"class_id = {i}, name = {name}, ap = {100 * self.ap[i]:.2f}%   \t"
                f" (TP = {self.true[i]}, FP = {self.false[i]}) "
                for i, name in enumerate(names)
                if all_classes or self.truths[i]
            ),
            "",
            f"{start} precision = {precision:.2f}, recall = {recall:.2f}, F1-score = {f1:.2f} ",
            f"{start} TP = {true}, FP = {false}, FN = {truths - true}, average IoU = {100 * mean_iou:.2f} % ",
            "",
            f" IoU threshold = {100 * self.iou_thresh:.0f} %, used {method} ",
            f" mean average precision (mAP@{self.iou_thresh:.2f}) = {self.mean_ap:f}, or {100 * self.mean_ap:.2f} % ",
        ]
        present = self.truths > 0
        if present.any() and not present.all():
            mean = self.ap[present].mean()
            lines.append(f" mean over the {present.sum()} classes that have truths: {100 * mean:.2f} % ")
        return lines


class Tally:
    """Gathers pictures' detections, then reports."""

    def __init__(self, classes: int, iou_thresh: float) -> None:
        self._iou_thresh = iou_thresh
        self._truths = np.zeros(classes, np.int64)
        self._parts = [np.zeros((0, 3))]  # class, score, and the IoU of a true positive or else 0

    def add(self, found: Detections, truths: Objects, difficult: Objects | None = None) -> None:
        self._truths += np.bincount(truths.class_id, minlength=len(self._truths))
        matches = match(found, truths, difficult, self._iou_thresh)
        rows = np.column_stack([found.class_id, found.confidence, matches.overlap * matches.hit])
        self._parts.append(rows[matches.counts])

    def report(self, thresh: float, points: int) -> Report:
        rows, classes = np.concatenate(self._parts), len(self._truths)
        label, score, overlap = rows[np.lexsort((-rows[:, 1], rows[:, 0]))].T
        hits, sure = overlap > 0, score > thresh
        by_class, scores = (np.split(own, np.searchsorted(label, np.arange(1, classes))) for own in (hits, score))
        rankings = list(zip(by_class, self._truths.tolist(), strict=True))
        return Report(
            ap=np.array([average_precision(own, truths, points) for own, truths in rankings]),
            truths=self._truths,
            true=np.bincount(label[sure & hits].astype(int), minlength=classes),
            false=np.bincount(label[sure & ~hits].astype(int), minlength=classes),
            overlap=float(overlap[sure].sum()),
            detections=len(rows),
            thresh=thresh,
            iou_thresh=self._iou_thresh,
            points=points,
            curves=np.array([precisions(own, truths, 101) for own, truths in rankings]),
            by_threshold=_by_threshold(score, hits, int(self._truths.sum())),
            by_class=np.array([_by_threshold(own, *ranking) for own, ranking in zip(scores, rankings, strict=True)]),
        )


CONFIDENT = 0.5
_UNLABELLED_IOU = 0.1


@dataclass(frozen=True)
class Outcome:
    picture: Listed
    correct: Detections
    false_alarms: Detections
    missed: Detections  # of the labels
    unlabelled: Detections  # the false alarms that are confident, and far from any label of any class

    @property
    def mistakes(self) -> int:
        return len(self.false_alarms) + len(self.missed)


def outcomes(predictions: Mapping[int, Detections], truth: ValidationSet, iou_thresh: float) -> Iterator[Outcome]:
    for index, found in predictions.items():
        sample = truth.samples[index]
        matches = match(found, sample.objects, truth.difficult.get(index), iou_thresh)
        false_alarms = found[matches.counts & ~matches.hit]
        labels = as_detections(sample.objects, found.size)
        missed = labels[np.setdiff1d(np.arange(len(labels)), matches.nearest[matches.hit])]
        is_alone = false_alarms.best_overlaps(sample.objects)[0] < _UNLABELLED_IOU
        unlabelled = false_alarms[is_alone & (false_alarms.confidence >= CONFIDENT)]
        yield Outcome(sample.picture, found[matches.hit], false_alarms, missed, unlabelled)
