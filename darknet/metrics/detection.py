"""A detector's scores on a data set: Darknet's and COCO's, from one run of the network on each picture."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from darknet.common.boxes import edges_of, iou, overlapping_pairs, partners
from darknet.common.errors import warn
from darknet.common.shape import Size
from darknet.common.sharding import ALONE, Shard
from darknet.data.box_set import Boxes, ValidationSet
from darknet.formats.coco import Annotation
from darknet.infer.detections import Detections, best_of_each_box
from darknet.infer.detector import Detector
from darknet.media.pictures import Pixels, size_of_picture
from darknet.metrics.average_precision import Report, Tally
from darknet.metrics.coco import CocoReport, CocoTally
from darknet.metrics.evaluation import processed
from darknet.metrics.submission import VALID_FLOOR, VALID_NMS

_MAP_FLOOR, _MAP_NMS = 0.005, 0.45
_TILE_NMS = 0.5  # within a tile; between Darknet's threshold and COCO's, which share one pass


@dataclass(frozen=True)
class Evaluation:
    darknet: Report
    coco: CocoReport | None
    confusion: Counter[tuple[int, int]]  # by true class and predicted class; the background follows the last
    predictions: dict[int, Detections]  # those above the threshold, by the sample's index

    def lines(self, names: list[str]) -> list[str]:
        lines = self.darknet.lines(names)
        if self.coco:
            lines += ["", *self.coco.lines(names)]
        return lines


def _annotations(boxes: Boxes, size: Size, crowd: bool = False) -> list[Annotation]:
    sides = boxes[:, 2:4].astype(float) * size
    rows = np.concatenate([boxes[:, :2].astype(float) * size - sides / 2, sides], 1).tolist()
    labels = boxes[:, 4].astype(int).tolist()
    return [Annotation(label, tuple(box), box[2] * box[3], crowd) for box, label in zip(rows, labels, strict=True)]


def _coco_truths(truth: ValidationSet, index: int, size: Size) -> Sequence[Annotation]:
    if truth.annotated:
        return truth.annotated[index].annotations
    annotations = _annotations(truth.samples[index].boxes, size)
    if index in truth.difficult:
        annotations += _annotations(truth.difficult[index], size, crowd=True)
    return annotations


def _confusions(found: Detections, truths: Boxes, iou_thresh: float, background: int) -> Iterator[tuple[int, int]]:
    """Yields (true class, predicted class) pairs for the confusion matrix.

    Whatever its class, each box takes the free truth that it overlaps most; the most confident box chooses first.
    """
    found = best_of_each_box(found)
    free = np.ones(len(truths), np.bool_)
    labels = truths[:, 4].astype(int)
    own, theirs = edges_of(found.xywh), edges_of(truths)
    first, second = overlapping_pairs(own, theirs)
    overlaps = iou(own[first], theirs[second])
    order = np.lexsort((-overlaps, first))
    order = order[overlaps[order] > iou_thresh]
    for label, near in zip(found.class_id.tolist(), partners((first[order], second[order]), len(found)), strict=True):
        if (match := next((truth for truth in near.tolist() if free[truth]), None)) is not None:
            free[match] = False
            yield int(labels[match]), label
        else:
            yield background, label
    yield from ((label, background) for label in labels[free].tolist())


def _coco_tally(classes: int, truth: ValidationSet, caps_detections: bool) -> CocoTally | None:
    try:
        return CocoTally(classes, str(truth.coco_path or "the label files"), caps_detections)
    except ImportError:
        warn("COCO's figures are left out; they need: pip install faster-coco-eval")
        return None


def changes(before: Evaluation, after: Evaluation, iou_thresh: float = 0.5) -> list[str]:
    """Lines that say what a narrower precision has cost."""
    pairs = {f"mAP@{iou_thresh:.2f}": (before.darknet.mean_ap, after.darknet.mean_ap)}
    if before.coco and after.coco:
        pairs |= {f"COCO {name}": (before.coco.means[name], after.coco.means[name]) for name in ("AP50", "AP50:95")}
    return [f"{name}: {old:.4f} before, {new:.4f} after ({new - old:+.4f})" for name, (old, new) in pairs.items()]


def evaluate(
    detector: Detector,
    truth: ValidationSet,
    thresh: float = 0.25,
    iou_thresh: float = 0.5,
    points: int = 0,
    shard: Shard = ALONE,
    caps_detections: bool = True,
) -> Evaluation:
    """Runs the detector over the validation set and scores it. Of several processes, only rank 0 gets the scores.

    Without `caps_detections`, COCO's limit of 100 detections rises for pictures with many objects.
    """
    classes = len(truth.names)
    tally = Tally(classes, iou_thresh)
    coco = _coco_tally(classes, truth, caps_detections)
    confusion: Counter[tuple[int, int]] = Counter()
    predictions = {}

    def detect(pixels: Pixels) -> tuple[Size, Detections, Detections | None]:
        """The picture's size, and the detections by Darknet's rules and by COCO's."""
        candidates = truth.renumbered(
            detector.pipeline.candidates_in(pixels, VALID_FLOOR if coco else _MAP_FLOOR, _TILE_NMS)
        )
        found = detector.pipeline.suppress(candidates[candidates.confidence > _MAP_FLOOR], _MAP_NMS)
        for_coco = detector.pipeline.suppress(candidates, VALID_NMS, in_pixels=True) if coco else None
        return size_of_picture(pixels), found, for_coco

    pictures = [sample.picture for sample in truth.samples]
    for index, (size, found, for_coco) in processed(detect, pictures, "mAP", detector.model.resize, shard):
        boxes = truth.samples[index].boxes
        tally.add(found, boxes, truth.difficult.get(index))
        predictions[index] = found[found.confidence > thresh]
        confusion.update(_confusions(predictions[index], boxes, iou_thresh, background=classes))
        if coco and for_coco is not None:
            coco.add(for_coco, _coco_truths(truth, index, size))
    return Evaluation(tally.report(thresh, points), coco.report() if coco else None, confusion, predictions)
