"""Measures how familiar a data set's objects are to a pretrained detector, which tells `-fit` how much to preserve."""

from collections.abc import Sequence

from darknet.common.errors import DarknetError
from darknet.data.box_set import Labelled
from darknet.infer.load_network import pipeline_of
from darknet.media.pictures import read_listed
from darknet.metrics.average_precision import best_overlaps
from darknet.toolbox.transfer import Pretrained

_MAX_PICTURES, _ENOUGH_BOXES = 32, 200
_MIN_SCORE, _MIN_IOU = 0.1, 0.5


def share_already_found(pretrained: Pretrained, samples: Sequence[Labelled], tile: int) -> float:
    """The share of the labelled boxes that the pretrained network finds, as objects of any class.

    It looks at a few of the pictures, in tiles unless `tile` is 0. A backbone finds nothing.
    """
    if any(layer.stored() for layer in pretrained.net.layers[pretrained.filled :]):
        return 0
    pipeline = pipeline_of(pretrained.net, tile=tile)
    found = total = 0
    for sample in samples[:: len(samples) // _MAX_PICTURES + 1]:
        pixels = read_listed(sample.picture, pipeline.resize)
        if isinstance(pixels, DarknetError):  # the training reports it
            continue
        (boxes,) = pipeline.detect([pixels], pipeline.thresholds(_MIN_SCORE, None, 0.5))
        best_ious, _ = best_overlaps(sample.boxes, boxes.xywh)
        found += int((best_ious > _MIN_IOU).sum())
        total += len(best_ious)
        if total >= _ENOUGH_BOXES:
            break
    return found / max(total, 1)
