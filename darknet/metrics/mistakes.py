"""What a detector got right and wrong in each picture. The counts add up to `detector map`'s TP, FP and FN."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from darknet.data.box_set import ValidationSet
from darknet.formats.picture_list import Listed
from darknet.infer.detections import Detections, as_detections
from darknet.metrics.average_precision import match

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
