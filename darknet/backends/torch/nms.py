"""NMS in torch. Greedy NMS is the fixed point of "keep each box that no kept, better box overlaps", which rounds of
whole-matrix operations reach with no loop over the boxes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from darknet.backends.protocol import Thresholds
from darknet.common.shape import Shape, Size
from darknet.graph.decoding import Decode, class_scores, passes_gate
from darknet.graph.stages import Nms
from darknet.graph.values import BOX, Floats, Indices
from darknet.nn.losses.iou import similarity
from darknet.nn.ops.arrays import TORCH

SCORE, CLASS, BOX_ID, KEPT, EXACT = range(4, 9)  # the columns of `select` that follow the box
_BLOCK = 512  # boxes that are settled at a time on the host, which bounds the matrices' memory
_MOST_CANDIDATES = 1024  # on a device
_ROUNDS = 12


def _overlaps(better: Tensor, worse: Tensor, thresh: float, op: Nms) -> Tensor:
    return similarity(op.overlap, better[:, None], worse, op.beta) > (thresh or torch.inf)


def _settle(eligible: Tensor, removes: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
    """Runs some rounds of NMS from the guess `keep`. Returns the new guess, and whether it is final.

    Each round decides one more link of a chain of overlapping boxes.
    """
    before = keep
    for _ in range(_ROUNDS):
        before = keep
        keep = eligible & ~(removes & before[:, None]).any(0)
    return keep, (keep == before).all()


def keep_sorted(boxes: Floats, classes: Indices, thresh: float, op: Nms) -> NDArray[np.bool_]:
    """NMS on the host, for any number of boxes sorted by class and then best first. Returns a mask of those kept."""
    masks = []
    for of_class in np.split(boxes, np.flatnonzero(np.diff(classes)) + 1):
        kept = torch.empty(0, 4)
        for block in torch.from_numpy(of_class).split(_BLOCK):
            eligible = ~_overlaps(kept, block, thresh, op).any(0)
            removes = _overlaps(block, block, thresh, op).triu(1)
            keep, is_final = _settle(eligible, removes, eligible)
            while not is_final:
                keep, is_final = _settle(eligible, removes, keep)
            kept = torch.cat([kept, block[keep]])
            masks.append(keep)
    return torch.cat(masks).numpy()


def _scores(decoder: Decode, rows: Tensor, thresh: float, op: Nms) -> Tensor:
    """Each row's score for each class, with -1 for what the host's path would leave out."""
    eligible = rows[:, BOX].isfinite().all(1, keepdim=True)
    if decoder.has_objectness_gate:
        eligible &= passes_gate(rows, thresh)
    scores = torch.where(eligible, class_scores(rows).nan_to_num(-1), -1)
    if not op.best_class:
        return scores
    best, label = scores.max(1, keepdim=True)
    return torch.full_like(scores, -1).scatter_(1, label, best)


def select(
    decoders: Sequence[Decode], size: Size, op: Nms, thresholds: Thresholds, share: Tensor, *maps: Tensor
) -> list[Tensor]:
    """Decoding and NMS for one picture, in tensors of fixed sizes, so that the host waits only for one small copy.

    The result has a row for each candidate, best first. It is not EXACT if there are too many candidates, or too long
    a chain of overlapping ones. `share` is how much of the input's width and height the picture covers.
    """
    classes = max(decoder.classes for decoder in decoders)
    all_boxes, all_scores = [], []
    for decoder, x in zip(decoders, maps, strict=True):
        rows = decoder.all_rows(TORCH, x.float(), Shape(*x.shape[1:]), size)[0]
        all_boxes.append(rows[:, BOX])
        all_scores.append(F.pad(_scores(decoder, rows, thresholds.score, op), (0, classes - decoder.classes), value=-1))
    flat = torch.cat(all_scores).flatten()
    scores, index = flat.topk(min(op.top_k or _MOST_CANDIDATES, len(flat)))
    box, label = index // classes, index % classes
    boxes = torch.cat(all_boxes)[box]

    in_picture, eligible = boxes / share.repeat(2), scores > thresholds.score
    removes = _overlaps(in_picture, in_picture, 0 if op.top_k else thresholds.overlap, op) & (label[:, None] == label)
    keep, is_final = _settle(eligible, removes.triu(1), eligible)
    exact = is_final if op.top_k else is_final & ((flat > thresholds.score).sum() <= len(scores))
    columns = (scores, label, box, keep, exact.expand_as(keep))
    return [torch.cat([boxes, torch.stack([column.float() for column in columns], 1)], 1)]
