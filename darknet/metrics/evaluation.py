"""Runs a network over a data set."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from darknet.backends import host
from darknet.common.errors import DarknetError, warn_once_for, with_cases
from darknet.common.limits import is_much_lost
from darknet.common.progress import progress_bar
from darknet.common.sharding import ALONE, Result, Shard
from darknet.data.box_set import Labelled
from darknet.data.class_set import Classed
from darknet.formats.picture_list import Listed
from darknet.graph.stages import Nms, Resize
from darknet.graph.values import OBJECTNESS
from darknet.infer.classifier import Classifier, classify
from darknet.infer.pipeline import DetectionPipeline
from darknet.media.pictures import Pixels, read_and_process

_RECALL_FLOOR, _RECALL_NMS, _RECALL_IOU = 0.001, 0.4, 0.5


def processed(
    work: Callable[[Pixels], Result], pictures: Sequence[Listed], title: str, resize: Resize, shard: Shard = ALONE
) -> Iterator[tuple[int, Result]]:
    """Yields each picture's index and the result of `work`. Pictures that fail to decode are reported at the end."""
    failures = []
    bar = progress_bar(title, len(pictures)) if shard.rank == 0 else nullcontext(lambda: None)
    with bar as advance:
        for index, result in enumerate(shard.map(partial(read_and_process, work, resize), pictures)):
            if isinstance(result, DarknetError):
                failures.append(str(result))
            else:
                yield index, result
            advance()
    if len(failures) == len(pictures):
        raise DarknetError(f"no picture can be read: {failures[0]}")
    if is_much_lost(len(failures), len(pictures) - len(failures)):
        raise DarknetError(
            with_cases(f"too many of {len(pictures)} pictures are damaged; replace or remove them", failures)
        )
    warn_once_for("skipped unreadable pictures", failures)


def readable(pictures: Sequence[Listed], title: str, resize: Resize) -> Iterator[tuple[int, Pixels]]:
    return processed(lambda pixels: pixels, pictures, title, resize)


def running_recall(
    pipeline: DetectionPipeline, samples: Sequence[Labelled]
) -> Iterator[tuple[int, int, int, float, float]]:
    """See `Detector.running_recall`."""
    found = total = proposals = 0
    summed = 0.0
    pictures = [sample.picture for sample in samples]
    for count, (index, pixels) in enumerate(readable(pictures, "recall", pipeline.resize), 1):
        boxes = pipeline.candidates_in(pixels, _RECALL_FLOOR, _RECALL_NMS, lambda head: head.rows[:, OBJECTNESS])
        kept = host.suppress(boxes.xywh, boxes.confidence, boxes.class_id, _RECALL_NMS, Nms())
        best, _ = samples[index].objects.best_overlaps(boxes[kept])
        found += int((best > _RECALL_IOU).sum())
        total += len(best)
        proposals += len(kept)
        summed += float(best.sum())
        yield index, found, total, proposals / count, summed / max(total, 1)


def rankings(classifier: Classifier, samples: Sequence[Classed], top: int) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Each picture's index, and its `top` likeliest classes. Both dialects take the centre crop."""
    crop = replace(classifier.model.resize, mode="crop")
    for index, pixels in readable([sample.picture for sample in samples], "accuracy", crop):
        yield index, np.argsort(-classify(classifier.model, [pixels], crop)[0], kind="stable")[:top]


def running_accuracy(
    classifier: Classifier, samples: Sequence[Classed], top: int
) -> Iterator[tuple[int, float, float]]:
    """After each picture: its index, and the top-1 and top-k accuracy so far."""
    first = among = 0
    for count, (index, ranking) in enumerate(rankings(classifier, samples, top), 1):
        label = samples[index].label
        first += ranking[0] == label
        among += label in ranking
        yield index, first / count, among / count
