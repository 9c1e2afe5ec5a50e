"""The loss of one branch of an [anchor_free] head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.common.shape import Size
from darknet.graph.anchor_free import DecodeDistances
from darknet.graph.task_decoding import turned
from darknet.nn.losses.iou import complete_iou, gaussian_iou
from darknet.nn.losses.task_aligned import Assignment, Truths, assign_cells
from darknet.nn.ops.arrays import TORCH, pair

_CLAIMS, _ONE_TO_ONE_CLAIMS = 10, 7  # the top-k: how many cells each truth claims
_VARIANCE_FLOOR = 0.01  # in square cells


class Cells(NamedTuple):
    """The grid cells of all levels, one level after another."""

    places: Tensor  # (cells, 2): column and row
    strides: Tensor  # (cells, 2): a cell's width and height in pixels
    second_stride: Tensor  # (2,): the second level's stride, or the first's if there is only one
    size: Tensor  # (2,): the input's width and height


def cells_of(grids: Sequence[Size], size: Size, like: Tensor) -> Cells:
    strides = [pair(size, like) / pair(grid, like) for grid in grids]
    places = torch.cat([TORCH.cells(h, w, like) for w, h in grids])
    by_cell = torch.cat([stride.expand(w * h, 2) for stride, (w, h) in zip(strides, grids, strict=True)])
    return Cells(places, by_cell, strides[:2][-1], pair(size, like))


def _boxes(op: DecodeDistances, entries: Tensor, places: Tensor, angles: Tensor | None) -> Tensor:
    """In cells. With angles, they are rotated, and the angle is their fifth value."""
    boxes = op.boxes(TORCH, entries, places)
    if angles is None:
        return boxes
    return torch.cat([turned(TORCH, boxes[..., :2] - places - 0.5, angles) + places + 0.5, boxes[..., 2:], angles], -1)


def _scaled(boxes: Tensor, factors: Tensor) -> Tensor:
    return torch.cat([boxes[..., :4] * factors.repeat(1, 2), boxes[..., 4:]], -1)


def assign(
    op: DecodeDistances, entries: Tensor, cells: Cells, truths: Truths, one_to_one: bool, angles: Tensor | None = None
) -> Assignment:
    entries = entries.detach()
    boxes = _scaled(_boxes(op, entries, cells.places, None if angles is None else angles.detach()), cells.strides)
    scores = entries[..., 4 * op.bins :].sigmoid()
    centres = (cells.places + 0.5) * cells.strides
    claims = _ONE_TO_ONE_CLAIMS if one_to_one else _CLAIMS
    return assign_cells(boxes, scores, centres, truths, cells.second_stride, claims, one_to_one)


def _distribution_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """DFL, for (n, 4, bins) and (n, 4): cross-entropy against the two bins around each true distance."""
    distances = distances.clamp(0, logits.shape[2] - 1.01)
    below = distances.long()
    logs = logits.log_softmax(2).gather(2, torch.stack([below, below + 1], 2))
    return -torch.lerp(logs[..., 0], logs[..., 1], distances - below)


def loss_terms(
    op: DecodeDistances,
    entries: Tensor,
    cells: Cells,
    truths: Truths,
    assignment: Assignment,
    angles: Tensor | None = None,
) -> Tensor:
    """The losses of boxes, classes and distances, before their gains, for (batch, cells, entry) predictions.

    With (batch, cells, 1) `angles`, the boxes and the truths are rotated ones.
    """
    owner, target = assignment
    logits = entries[..., 4 * op.bins :]
    aims = torch.zeros_like(logits).scatter_(2, truths.label.gather(1, owner)[..., None], target[..., None])
    of_classes = F.binary_cross_entropy_with_logits(logits, aims, reduction="sum")

    target = target.flatten()
    # On a device, picking out the matches would wait for it. The others have a weight of 0.
    index = target.nonzero()[:, 0] if target.is_cpu else torch.arange(len(target), device=target.device)
    if not len(index):
        return torch.stack([of_classes * 0, of_classes, of_classes * 0])
    picture, cell = index // len(cells.places), index % len(cells.places)
    matched, places, strides = entries[picture, cell], cells.places[cell], cells.strides[cell]
    truth = _scaled(truths.boxes[picture, owner[picture, cell]], 1 / strides)
    boxes = _boxes(op, matched[None], places, None if angles is None else angles[None, picture, cell])[0]
    offset = places + 0.5 - truth[:, :2]
    if angles is None:
        of_boxes = 1 - complete_iou(boxes, truth)
    else:
        of_boxes, offset = 1 - gaussian_iou(boxes, truth, _VARIANCE_FLOOR), turned(TORCH, offset, -truth[:, 4:])
    distances = torch.cat([truth[:, 2:4] / 2 + offset, truth[:, 2:4] / 2 - offset], 1)
    if op.bins > 1:
        of_sides = _distribution_loss(matched[:, : 4 * op.bins].unflatten(1, (4, op.bins)), distances)
    else:
        of_sides = (matched[:, :4] - distances).abs() * (strides / cells.size).repeat(1, 2)
    weight = target[index]
    return torch.stack([weight @ of_boxes, of_classes, weight @ of_sides.mean(1)]) / target.sum().clamp_min(1)
