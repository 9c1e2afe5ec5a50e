"""A detector's scores on a data set: Darknet's and COCO's, from one run of the network on each picture."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from darknet.common.boxes import partners
from darknet.common.choices import Task, require_fractions
from darknet.common.errors import warn
from darknet.common.objects import Objects
from darknet.common.shape import Size
from darknet.common.sharding import ALONE, Shard
from darknet.common.table import Row, Table
from darknet.data.validation_set import ValidationSet
from darknet.formats.coco import Annotation, annotations_of, has_shape
from darknet.infer.detections import Detections, best_of_each_box
from darknet.infer.pipeline import DetectionPipeline
from darknet.media.pictures import Pixels, size_of_picture
from darknet.metrics.average_precision import Aim, Report, Tally, threshold_for
from darknet.metrics.coco import CocoReport, CocoTally
from darknet.metrics.evaluation import processed
from darknet.metrics.submission import VALID_FLOOR, VALID_NMS

NO_AIM = Aim()
_MAP_FLOOR, _MAP_NMS = 0.005, 0.45
_ROTATED_CANDIDATES, _CANDIDATES_PER_LABEL = 500, 20
_TILE_NMS = 0.5  # within a tile; between Darknet's threshold and COCO's, which share one pass


@dataclass(frozen=True, repr=False)
class Scores(Table):
    """A detector's scores on a data set, as `Detector.evaluate` gives them.

        scores = detector.evaluate("obj.data")
        print(scores.map50, scores.ap50, scores.ap, scores.best_thresh)

    `map50` is Darknet's mAP, and `ap50` and `ap` are COCO's. `to_dicts` has a row for each class.
    """

    darknet: Report
    coco: CocoReport | None
    confusion: Counter[tuple[int, int]]  # by true class and predicted class; the background follows the last
    predictions: dict[int, Detections]  # those above the threshold, by the sample's index
    names: list[str]
    aim: Aim = NO_AIM  # that the user has named

    def _coco_mean(self, figure: str) -> float | None:
        return _number(self.coco.means[figure]) if self.coco else None

    @property
    def map(self) -> float:
        """Darknet's mAP, at the IoU that was asked for."""
        return self.darknet.mean_ap

    @property
    def map50(self) -> float | None:
        """Darknet's mAP at an IoU of 0.5; None if another was asked for."""
        return self.map if self.darknet.iou_thresh == 0.5 else None

    @property
    def ap50(self) -> float | None:
        """COCO's AP at an IoU of 0.5: that of the masks, keypoints or rotated boxes, if the model has such a task."""
        return self._coco_mean("AP50")

    @property
    def ap(self) -> float | None:
        """COCO's AP, over the IoUs from 0.5 to 0.95."""
        return self._coco_mean("AP50:95")

    @property
    def keypoint_error(self) -> float | None:
        """The mean distance in pixels of the found objects' keypoints from their labels."""
        return self.coco.keypoint_error if self.coco else None

    @property
    def precision(self) -> float:
        """The share of the detections above `thresh` that are correct."""
        return self.darknet.precision

    @property
    def recall(self) -> float:
        """The share of the labelled objects that are found above `thresh`."""
        return self.darknet.recall

    @property
    def best_thresh(self) -> float:
        """The score threshold with the highest F1."""
        return self.darknet.best_threshold.thresh

    def thresholds(self, precision: float | None = None, recall: float | None = None) -> dict[str, float | None]:
        """Each class's threshold: for its highest F1, or to reach this precision or recall. `export` takes them.

            detector.export("sure.dkengine", thresholds=scores.thresholds(precision=0.95))

        It is None for a class that has no labels, or that no threshold brings there.
        """
        require_fractions(precision=precision or 0, recall=recall or 0)
        curves = zip(self.names, self.darknet.by_class, strict=True)
        return {name: threshold_for(own, Aim(precision, recall)) for name, own in curves}

    def threshold_rows(self) -> list[Row]:
        """For each class that has labels, its threshold for the aim or else its best, and what that gives."""
        rows = []
        for name, labels, curves in zip(self.names, self.darknet.truths, self.darknet.by_class, strict=True):
            thresh = threshold_for(curves, self.aim)
            precision, recall, _ = (None,) * 3 if thresh is None else curves[:, round(100 * thresh) - 1].tolist()
            rows += [{"name": name, "thresh": thresh, "precision": precision, "recall": recall}] * bool(labels)
        return rows

    def summary(self) -> Row:
        """The figures over all classes, by name."""
        further = () if self.keypoint_error is None else ("keypoint_error",)
        return {
            name: getattr(self, name) for name in ("map", "ap50", "ap", "precision", "recall", "best_thresh", *further)
        }

    def to_dicts(self) -> list[Row]:
        """A row for each class: its labels, hits, misses and false alarms, its APs, and its best threshold."""
        report = self.darknet
        counts = zip(self.names, report.truths.tolist(), report.true.tolist(), report.false.tolist(), strict=True)
        return [
            {
                "class_id": index,
                "class_name": name,
                "labels": labels,
                "correct": correct,
                "missed": labels - correct,
                "false_alarms": false,
                "precision": correct / (correct + false) if correct + false else None,
                "recall": correct / labels if labels else None,
                "darknet_ap": float(report.ap[index]),
                "ap50": _number(self.coco.by_class[index, 1]) if self.coco else None,
                "ap": _number(self.coco.by_class[index, 0]) if self.coco else None,
                "best_thresh": threshold_for(report.by_class[index], NO_AIM),
                **({"aimed_thresh": threshold_for(report.by_class[index], self.aim)} if self.aim != NO_AIM else {}),
            }
            for index, (name, labels, correct, false) in enumerate(counts)
        ]

    def __repr__(self) -> str:
        figures = ", ".join(f"{name} {value:.3f}" for name, value in self.summary().items() if value is not None)
        return f"<Scores on {len(self.predictions)} pictures: {figures}>"

    def lines(self, all_classes: bool = True) -> list[str]:
        """What `detector map` prints. Without `all_classes`, those that have no labels are left out."""
        return [
            *self.darknet.lines(self.names, all_classes),
            *(["", *self.coco.lines(self.names)] if self.coco else []),
        ]


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _scored_task(truth: ValidationSet, task: Task) -> Task:
    """The model's task, if the truth has its points."""
    if truth.annotated:
        is_known = any(has_shape(own, task) for image in truth.annotated for own in image.annotations)
    else:
        is_known = truth.samples[0].objects.task == task
    if not is_known and task != "boxes":
        warn(f"the labels have nothing for the task {task}, so only the boxes are scored")
    return task if is_known else "boxes"


def _coco_truths(truth: ValidationSet, index: int, size: Size) -> Sequence[Annotation]:
    if truth.annotated:
        return truth.annotated[index].annotations
    annotations = annotations_of(truth.samples[index].objects, size)
    if index in truth.difficult:
        annotations += annotations_of(truth.difficult[index], size, crowd=True)
    return annotations


def _confusions(found: Detections, truths: Objects, iou_thresh: float, background: int) -> Iterator[tuple[int, int]]:
    """Yields (true class, predicted class) pairs for the confusion matrix.

    Whatever its class, each box takes the free truth that it overlaps most; the most confident box chooses first.
    """
    found = best_of_each_box(found)
    free = np.ones(len(truths), np.bool_)
    labels = truths.class_id
    first, second, overlaps = found.overlaps(truths)
    order = np.lexsort((-overlaps, first))
    order = order[overlaps[order] > iou_thresh]
    for label, near in zip(found.class_id.tolist(), partners((first[order], second[order]), len(found)), strict=True):
        if (match := next((truth for truth in near.tolist() if free[truth]), None)) is not None:
            free[match] = False
            yield int(labels[match]), label
        else:
            yield background, label
    yield from ((label, background) for label in labels[free].tolist())


def _coco_tally(classes: int, truth: ValidationSet, caps_detections: bool, task: Task) -> CocoTally | None:
    try:
        return CocoTally(classes, str(truth.coco_path or "the label files"), caps_detections, task)
    except ImportError:
        warn("COCO's figures are left out; they need: pip install faster-coco-eval")
        return None


def changes(before: Scores, after: Scores, iou_thresh: float = 0.5) -> list[str]:
    """Lines that say what a narrower precision has cost."""
    pairs = {f"mAP@{iou_thresh:.2f}": (before.darknet.mean_ap, after.darknet.mean_ap)}
    if before.coco and after.coco:
        pairs |= {f"COCO {name}": (before.coco.means[name], after.coco.means[name]) for name in ("AP50", "AP50:95")}
    return [f"{name}: {old:.4f} before, {new:.4f} after ({new - old:+.4f})" for name, (old, new) in pairs.items()]


def evaluate(
    pipeline: DetectionPipeline,
    truth: ValidationSet,
    thresh: float = 0.25,
    iou_thresh: float = 0.5,
    points: int = 0,
    shard: Shard = ALONE,
    caps_detections: bool = True,
    nms: float | None = None,
) -> Scores:
    """Runs the detector over the validation set and scores it. Of several processes, only rank 0 gets the scores.

    Without `caps_detections`, COCO's limit of 100 detections rises for pictures with many objects.
    `nms` takes the place of both Darknet's and COCO's thresholds.
    """
    classes = len(truth.names)
    tally = Tally(classes, iou_thresh)
    coco = _coco_tally(classes, truth, caps_detections, _scored_task(truth, pipeline.nms.task))
    confusion: Counter[tuple[int, int]] = Counter()
    predictions = {}
    most_rotated = _ROTATED_CANDIDATES + _CANDIDATES_PER_LABEL * max(len(own.objects) for own in truth.samples)
    in_tiles, darknets, cocos = (_TILE_NMS, _MAP_NMS, VALID_NMS) if nms is None else (nms,) * 3

    def detect(pixels: Pixels) -> tuple[Size, Detections, Detections | None]:
        """The picture's size, and the detections by Darknet's rules and by COCO's."""
        candidates = truth.renumbered(pipeline.candidates_in(pixels, VALID_FLOOR if coco else _MAP_FLOOR, in_tiles))
        if candidates.task == "rotated":  # whose NMS is slow, and a barely trained network passes every cell
            candidates = candidates[np.argsort(-candidates.confidence, kind="stable")[:most_rotated]]
        found = pipeline.suppress(candidates[candidates.confidence > _MAP_FLOOR], darknets)
        for_coco = pipeline.suppress(candidates, cocos, in_pixels=True) if coco else None
        return size_of_picture(pixels), found, for_coco

    pictures = [sample.picture for sample in truth.samples]
    for index, (size, found, for_coco) in processed(detect, pictures, "mAP", pipeline.resize, shard):
        boxes = truth.samples[index].objects
        tally.add(found, boxes, truth.difficult.get(index))
        predictions[index] = found[found.confidence > thresh].with_own_masks()
        confusion.update(_confusions(predictions[index], boxes, iou_thresh, background=classes))
        if coco and for_coco is not None:
            coco.add(for_coco, _coco_truths(truth, index, size))
    return Scores(
        tally.report(thresh, points), coco.report(cocos) if coco else None, confusion, predictions, truth.names
    )
