"""COCO's average precision, from the faster-coco-eval library."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.formats.coco import Annotation
from darknet.infer.detections import Detections
from darknet.metrics.submission import VALID_FLOOR, VALID_NMS, coco_boxes

Rows = NDArray[np.float64]
_MOST = 100  # detections of a class in a picture
FIGURES = ("AP50:95", "AP50", "AP75", "small", "medium", "large")


@dataclass(frozen=True)
class CocoReport:
    by_class: NDArray[np.float64]  # (classes, FIGURES); NaN where there is no truth
    truth: str

    @property
    def means(self) -> dict[str, float]:
        known = ~np.isnan(self.by_class)
        with np.errstate(invalid="ignore"):
            return dict(zip(FIGURES, (np.nansum(self.by_class, 0) / known.sum(0)).tolist(), strict=True))

    def lines(self, names: Sequence[str]) -> list[str]:
        def shown(value: float) -> str:
            return "-" if np.isnan(value) else f"{value:.4f}"

        rows = [(name, own) for name, own in zip(names, self.by_class, strict=True) if not np.isnan(own[0])]
        return [
            f" COCO's evaluation, against {self.truth}: scores from {VALID_FLOOR}, NMS {VALID_NMS}, {_MOST} detections",
            "".join(f"{title:>9}" for title in FIGURES) + "  class",
            *("".join(f"{shown(value):>9}" for value in own) + f"  {name}" for name, own in rows),
            " COCO " + ", ".join(f"{title} = {shown(value)}" for title, value in self.means.items()),
        ]


def _as_rows(rows: Sequence[Sequence[float]]) -> Rows:
    return np.array(rows, np.float64).reshape(-1, 8)


def _by_class(parts: list[Rows], classes: int) -> Iterator[Rows]:
    rows = np.concatenate([_as_rows([]), *parts])
    order = np.argsort(rows[:, 0], kind="stable")
    return (rows[own] for own in np.split(order, np.searchsorted(rows[order, 0], np.arange(1, classes))))


class CocoTally:
    """Gathers pictures' detections, then reports. It raises ImportError where the library is missing.

    The library takes memory for each class in each picture. So it gets one class at a time, with that one's pictures.
    """

    def __init__(self, classes: int, truth: str) -> None:
        import faster_coco_eval

        self._library, self._classes, self._truth = faster_coco_eval, classes, truth
        # For each picture, rows of the class, the picture, the box and its area; and then crowd, or the score.
        self._truths: list[Rows] = []
        self._found: list[Rows] = []

    def add(self, found: Detections, truths: Sequence[Annotation]) -> None:
        """Adds one picture's detections, sorted best first, and its truths."""
        picture = len(self._truths) + 1
        order = np.argsort(found.class_id, kind="stable")
        labels = found.class_id[order]
        rank_in_class = np.arange(len(order)) - np.searchsorted(labels, labels)
        boxes = coco_boxes(found[order[rank_in_class < _MOST]])
        self._found.append(_as_rows([(label, picture, *box, box[2] * box[3], score) for label, box, score in boxes]))
        self._truths.append(_as_rows([(one.label, picture, *one.box, one.area, one.crowd) for one in truths]))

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
        evaluator.evaluate()
        evaluator.accumulate()
        precision = np.asarray(evaluator.eval["precision"])[:, :, 0, :, -1].mean(1)  # by IoU and size
        return [precision[:, 0].mean(), precision[0, 0], precision[5, 0], *precision[:, 1:].mean(0)]

    def report(self) -> CocoReport:
        table = np.full((self._classes, len(FIGURES)), -1.0)
        by_class = (_by_class(parts, self._classes) for parts in (self._truths, self._found))
        for label, (truths, found) in enumerate(zip(*by_class, strict=True)):
            if len(truths):
                table[label] = self._figures_of_class(truths, found)
        return CocoReport(np.where(table < 0, np.nan, table), self._truth)
