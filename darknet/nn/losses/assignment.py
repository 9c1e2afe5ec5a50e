"""Pieces shared by the box losses, which do without loops over truths and without waiting for the device.

Darknet handles truths one by one, and a later truth overwrites an earlier one. Here every candidate pairing is
computed at once and written to its prediction's slot; those that lose, or do not apply, go to a spare last slot.
"""

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.nn.losses.iou import iou

_NO_FRACTION = 2  # a box value above this must be in pixels


def split_truth(
    truth: Tensor, rows: int, classes: int, class_map: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """(batch, truths, 5) lists as boxes, classes and a mask of the real ones. A list ends at its first x = 0."""
    if truth.shape[0] != rows or (truth.dim() == 3 and truth.shape[2] != 5) or truth[0].numel() % 5:
        found = tuple(truth.shape)
        raise DarknetError(f"box truths must be ({rows}, boxes, 5): centre x, centre y, w, h, class; got {found}")
    truth = truth.reshape(rows, truth[0].numel() // 5, 5)
    real = (truth[..., 0] != 0).cumprod(1).bool()
    if truth.is_cpu:  # on a GPU, finding the longest list would force a synchronisation
        if (truth[real][:, :4] > _NO_FRACTION).any():
            raise DarknetError("box truths must be fractions of the picture, and these are in pixels")
        longest = int(real.sum(1).max())
        truth, real = truth[:, :longest], real[:, :longest]
    if not truth.shape[1]:
        truth, real = truth.new_zeros(rows, 1, 5), real.new_zeros(rows, 1)
    label = truth[..., 4].long()
    real = real & (label >= 0) & (label < (classes if class_map is None else len(class_map)))
    label = label * real
    boxes = torch.where(real[..., None], truth[..., :4], 0.5)
    return boxes, label if class_map is None else class_map[label], real


def best_truth(predicted: Tensor, boxes: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """For (batch, n, 4) predictions, the best IoU with a truth and that truth's index, both (batch, n)."""
    boxes = boxes * real[..., None]
    step = max(2**20 // (predicted.shape[1] * boxes.shape[1]), 1) if predicted.is_cpu else len(predicted)
    columns = predicted.transpose(1, 2).contiguous().transpose(1, 2)  # each coordinate contiguous
    parts = [iou(p[:, None], b[:, :, None]).max(1) for p, b in zip(columns.split(step), boxes.split(step), strict=True)]
    return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])


def cell_of(points: Tensor, width: int, height: int) -> tuple[Tensor, Tensor]:
    """The column and row of (..., 2) picture-relative points."""
    return (points[..., 0] * width).long().clamp(0, width - 1), (points[..., 1] * height).long().clamp(0, height - 1)


def winners(slots: Tensor, spare: int, last: bool) -> Tensor:
    """`slots` with all but the first (or last) claim on each slot sent to the spare one."""
    order = torch.arange(len(slots), device=slots.device)
    chosen = order.new_zeros(spare + 1).scatter_reduce_(0, slots, order, "amax" if last else "amin", include_self=False)
    return torch.where(chosen[slots] == order, slots, spare)


def rows_where(matters: Tensor) -> Tensor | slice:
    """An index of at least the rows that matter. On a GPU it is all rows, since picking would wait for the device."""
    return matters.nonzero()[:, 0] if matters.is_cpu else slice(None)


def one_hot(label: Tensor, classes: int, like: Tensor) -> Tensor:
    return like.new_zeros(len(label), classes).scatter_(1, label[:, None], 1)


def focal_weight(p: Tensor) -> Tensor:
    """Darknet's factor on a class delta under focal loss, from the true class's output."""
    p = p.clamp_min(1e-15)
    return -0.5 * (1 - p) * (2 * p * p.log() + p - 1)
