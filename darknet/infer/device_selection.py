"""Decoding and NMS on an accelerator, in tensors of fixed sizes, so that the host waits only for one small copy."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.layers.head import AnchorHead, Head
from darknet.ops.boxes import pair, similarity
from darknet.shape import Size

_MOST = 1024  # candidates
_ROUNDS = 12


def select_on_device(
    heads: Sequence[Head],
    inputs: Sequence[Tensor],
    size: Size,
    share: tuple[float, float],
    thresh: float,
    hier_thresh: float,
    nms: float,
) -> Tensor:
    """(n, 9), best first: cx, cy, w, h in the input, score, class, the box's number, whether it is kept, and whether
    the result is exact. It is not if there are too many candidates, or too long a chain of overlapping ones.

    `share` is how much of the input's width and height the picture covers.
    """
    classes, all_boxes, all_scores = max(head.opt.classes for head in heads), [], []
    for head, x in zip(heads, inputs, strict=True):
        rows = head.decode(head.forward(x), size)[0]
        eligible = rows[:, :4].isfinite().all(1) & ((rows[:, 4] > thresh) | (not isinstance(head, AnchorHead)))
        own = torch.where(eligible[:, None], head.scores(rows, hier_thresh).nan_to_num(-1), -1)
        if getattr(heads[-1].opt, "best_class", False):
            own = torch.full_like(own, -1).scatter_(1, *own.max(1, keepdim=True)[::-1])
        all_boxes.append(rows[:, :4])
        all_scores.append(F.pad(own, (0, classes - own.shape[1]), value=-1))
    flat = torch.cat(all_scores).flatten()
    scores, index = flat.topk(min(_MOST, len(flat)))
    box, label, passed = index // classes, index % classes, scores > thresh
    boxes = torch.cat(all_boxes)[box]

    # Greedy NMS is the fixed point of "keep what no kept better box overlaps"; each round settles one more link.
    measured, (kind, beta) = boxes / pair(share, boxes).repeat(2), heads[-1].nms
    alike = similarity(kind, measured[:, None], measured, beta) > (nms or torch.inf)
    removes = (alike & (label[:, None] == label)).triu(1)
    keep = before = passed
    for _ in range(_ROUNDS):
        keep, before = passed & ~(removes & keep[:, None]).any(0), keep
    exact = (keep == before).all() & ((flat > thresh).sum() <= len(scores))
    columns = (scores, label, box, keep, exact.expand_as(keep))
    return torch.cat([boxes, torch.stack([column.to(boxes.dtype) for column in columns], 1)], 1)
