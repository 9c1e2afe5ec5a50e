"""Decoding and NMS on an accelerator, in tensors of fixed sizes, so that the host waits only for one small copy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.backends.cuda.replay import Replay
from darknet.common.shape import Size
from darknet.nn.heads.base import AnchorHead, Head
from darknet.nn.losses.iou import similarity

KEPT, EXACT = 7, 8  # columns of the result
_MOST = 1024  # candidates
_ROUNDS = 12


class Thresholds(NamedTuple):
    score: float
    hierarchy: float
    overlap: float


def _scores(head: Head, rows: Tensor, thresh: float, hier_thresh: float) -> Tensor:
    """(rows, classes), with -1 for the rows that the host's path would leave out."""
    eligible = rows[:, :4].isfinite().all(1)
    if isinstance(head, AnchorHead):
        eligible &= rows[:, 4] > thresh
    return torch.where(eligible[:, None], head.scores(rows, hier_thresh).nan_to_num(-1), -1)


def _only_best(scores: Tensor) -> Tensor:
    best, label = scores.max(1, keepdim=True)
    return torch.full_like(scores, -1).scatter_(1, label, best)


def _survivors(passed: Tensor, removes: Tensor) -> tuple[Tensor, Tensor]:
    """Which boxes stay, and whether that has settled.

    Greedy NMS is the fixed point of "keep what no kept better box overlaps"; each round settles one more link.
    """
    keep = before = passed
    for _ in range(_ROUNDS):
        before = keep
        keep = passed & ~(removes & before[:, None]).any(0)
    return keep, (keep == before).all()


def select_on_device(
    heads: Sequence[Head],
    inputs: Sequence[Tensor],
    size: Size,
    share: Tensor,
    thresholds: Thresholds,
) -> Tensor:
    """(n, 9), best first: cx, cy, w, h in the input, score, class, the box's number, whether it is kept, and whether
    the result is exact. It is not if there are too many candidates, or too long a chain of overlapping ones.

    `share` is how much of the input's width and height the picture covers.
    """
    thresh, hier_thresh, nms = thresholds
    classes = max(head.opt.classes for head in heads)
    all_boxes, all_scores = [], []
    for head, x in zip(heads, inputs, strict=True):
        rows = head.decode(head.forward(x), size)[0]
        own = _scores(head, rows, thresh, hier_thresh)
        if getattr(heads[-1].opt, "best_class", False):
            own = _only_best(own)
        all_boxes.append(rows[:, :4])
        all_scores.append(F.pad(own, (0, classes - own.shape[1]), value=-1))
    flat = torch.cat(all_scores).flatten().float()  # as on the host; a half could not hold a box's number either
    scores, index = flat.topk(min(_MOST, len(flat)))
    box, label = index // classes, index % classes
    boxes = torch.cat(all_boxes)[box].float()

    kind, beta = heads[-1].nms
    measured = boxes / share.repeat(2)
    alike = similarity(kind, measured[:, None], measured, beta) > (nms or torch.inf)
    keep, settled = _survivors(scores > thresh, (alike & (label[:, None] == label)).triu(1))
    exact = settled & ((flat > thresh).sum() <= len(scores))
    columns = (scores, label, box, keep, exact.expand_as(keep))
    return torch.cat([boxes, torch.stack([column.float() for column in columns], 1)], 1)


def selector(heads: Sequence[Head], size: Size, thresholds: Thresholds, on_gpu: bool) -> Callable[..., list[Tensor]]:
    """`select_on_device` as a function of the share and the inputs. A user's own head might not stand a replay."""

    def select(share: Tensor, *inputs: Tensor) -> list[Tensor]:
        return [select_on_device(heads, inputs, size, share, thresholds)]

    ours = all(type(head).__module__.startswith("darknet.nn.") for head in heads)
    return Replay(select) if on_gpu and ours else select
