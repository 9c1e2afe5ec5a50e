"""Task-aligned assignment: a truth trains the cells that already predict both its class and its box best."""

from typing import NamedTuple

import torch
from torch import Tensor

from darknet.graph.task_decoding import turned
from darknet.nn.losses.iou import complete_iou, gaussian_iou
from darknet.nn.ops.arrays import TORCH

_SCORE_POWER, _OVERLAP_POWER, _EPS = 0.5, 6, 1e-9
_MOST_PAIRS = 2**22  # of truths and cells that are held at a time


class Truths(NamedTuple):
    boxes: Tensor  # (batch, truths, 4): cx, cy, w, h in pixels; a fifth value is a rotated box's angle
    label: Tensor
    is_real: Tensor


class Assignment(NamedTuple):
    """Which truth each cell trains on, and towards what score. Both tensors are (batch, cells)."""

    truth: Tensor  # its index; it means nothing where the target is 0
    target: Tensor  # for the score of that truth's class


def _is_inside(truths: Truths, centres: Tensor, least_side: Tensor) -> Tensor:
    """Whether each cell's centre is in each truth: (batch, truths, cells). Small truths are widened to hold one."""
    reach = torch.maximum(truths.boxes[..., 2:4], least_side) / 2 - _EPS
    if truths.boxes.shape[-1] == 5:
        offsets = turned(TORCH, centres - truths.boxes[..., None, :2], -truths.boxes[..., None, 4:])
        return (offsets.abs() <= reach[..., None, :]).all(-1) & truths.is_real[..., None]
    x, y = ((centres[:, axis] - truths.boxes[..., axis, None]).abs() < reach[..., axis, None] for axis in (0, 1))
    return x & y & truths.is_real[..., None]


def _overlaps_and_metrics(boxes: Tensor, scores: Tensor, truths: Truths, is_inside: Tensor) -> tuple[Tensor, Tensor]:
    """The CIoU and the alignment metric of each pair: both (batch, truths, cells), and 0 outside the truth."""
    overlap_of = gaussian_iou if boxes.shape[-1] == 5 else complete_iou
    if not is_inside.is_cpu:  # on a GPU, picking out the pairs would force a synchronisation
        overlaps = overlap_of(truths.boxes[:, :, None], boxes[:, None]).clamp_min(0).where(is_inside, 0)
        own_scores = scores.transpose(1, 2).gather(1, truths.label[..., None].expand_as(overlaps))
        return overlaps, own_scores**_SCORE_POWER * overlaps**_OVERLAP_POWER
    pairs = picture, truth, cell = is_inside.nonzero(as_tuple=True)
    overlap = overlap_of(truths.boxes[picture, truth], boxes[picture, cell]).clamp_min(0)
    overlaps, metrics = boxes.new_zeros(2, *is_inside.shape)
    overlaps[pairs] = overlap
    metrics[pairs] = scores[picture, cell, truths.label[picture, truth]] ** _SCORE_POWER * overlap**_OVERLAP_POWER
    return overlaps, metrics


def _best_of_each_truth(values: Tensor, owner: Tensor, truths: int) -> Tensor:
    """For each cell, the highest value among the cells of the same truth."""
    return values.new_zeros(len(values), truths).scatter_reduce_(1, owner, values, "amax").gather(1, owner)


def _assign(boxes: Tensor, scores: Tensor, truths: Truths, is_inside: Tensor, claims: int, single: bool) -> Assignment:
    overlaps, metrics = _overlaps_and_metrics(boxes, scores, truths, is_inside)
    count, cells = metrics.shape[1:]
    best, claimed = metrics.topk(min(claims, cells), sorted=False)
    claimed = claimed.where(best > 0, cells).flatten(1)  # a spare cell takes the claims that do not count
    claimants = torch.arange(count, device=boxes.device).repeat_interleave(best.shape[2]).expand_as(claimed)
    blank = claimed.new_zeros(len(boxes), cells + 1)
    times_claimed = blank.scatter_add(1, claimed, torch.ones_like(claimed))[:, :-1]
    only_claimant = blank.scatter_add(1, claimed, claimants)[:, :-1]
    owner = torch.where(times_claimed > 1, overlaps.max(1).indices, only_claimant)
    overlap, metric = (values.gather(1, owner[:, None])[:, 0] * (times_claimed > 0) for values in (overlaps, metrics))
    best_metric = _best_of_each_truth(metric, owner, count)
    if single:
        overlap, metric = (values * (metric == best_metric) for values in (overlap, metric))
    return Assignment(owner, metric * _best_of_each_truth(overlap, owner, count) / (best_metric + _EPS))


@torch.no_grad()
def assign_cells(
    boxes: Tensor, scores: Tensor, centres: Tensor, truths: Truths, least_side: Tensor, claims: int, single: bool
) -> Assignment:
    """Assigns truths to cells.

    `boxes` is (batch, cells, 4) and `centres` (cells, 2), both in pixels; `scores` is (batch, cells, classes).
    Each truth claims its `claims` best cells, and a cell that several claim goes to the truth that it overlaps most.
    With `single`, a truth then keeps only its best cell, so that the network learns to do without NMS.
    """
    parts, step = [], max(_MOST_PAIRS // (truths.label.shape[1] * len(centres)), 1)
    for start in range(0, len(boxes), step):
        some = slice(start, start + step)
        own = Truths(*(values[some] for values in truths))
        parts.append(_assign(boxes[some], scores[some], own, _is_inside(own, centres, least_side), claims, single))
    return Assignment(*map(torch.cat, zip(*parts, strict=True)))
