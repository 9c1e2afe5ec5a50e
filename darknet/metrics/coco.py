"""COCO's average precision, from the faster-coco-eval library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.formats.coco import Annotation
from darknet.infer.detections import Detections
from darknet.metrics.submission import VALID_FLOOR, VALID_NMS, coco_boxes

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


class CocoTally:
    """Gathers pictures' detections, then reports. It raises ImportError where the library is missing."""

    def __init__(self, classes: int, truth: str) -> None:
        import faster_coco_eval

        self._library, self._classes, self._truth = faster_coco_eval, classes, truth
        self._pictures = 0
        self._truths: list[dict[str, Any]] = []
        self._found: list[dict[str, Any]] = []

    def add(self, found: Detections, truths: Sequence[Annotation]) -> None:
        """`found` is best first."""
        self._pictures += 1
        order = np.argsort(found.class_id, kind="stable")
        labels = found.class_id[order]
        rank_in_class = np.arange(len(order)) - np.searchsorted(labels, labels)
        found = found[order[rank_in_class < _MOST]]
        for label, box, score in coco_boxes(found):
            self._append(self._found, label, box, area=box[2] * box[3], iscrowd=0, score=score)
        for truth in truths:
            self._append(self._truths, truth.label, list(truth.box), area=truth.area, iscrowd=int(truth.crowd))

    def _append(self, entries: list[dict[str, Any]], label: int, box: list[float], **more: float) -> None:
        ids = {"id": len(entries) + 1, "image_id": self._pictures, "category_id": label + 1}
        entries.append({**ids, "bbox": box, **more})

    def report(self) -> CocoReport:
        frame = {
            "images": [{"id": index + 1} for index in range(self._pictures)],
            "categories": [{"id": index + 1, "name": str(index)} for index in range(self._classes)],
        }
        sets = (self._library.COCO({**frame, "annotations": entries}) for entries in (self._truths, self._found))
        evaluator = self._library.COCOeval_faster(*sets, "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        precision = np.asarray(evaluator.eval["precision"])[..., -1].mean(1)  # IoU, class, size; -1 without truth
        all_sizes, by_size = precision[..., 0], precision[..., 1:]
        table = np.stack([all_sizes.mean(0), all_sizes[0], all_sizes[5], *by_size.mean(0).T], 1)  # as in FIGURES
        return CocoReport(np.where(table < 0, np.nan, table), self._truth)
