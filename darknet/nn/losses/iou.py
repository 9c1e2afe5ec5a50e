"""Overlap measures, and Darknet's deltas for the IoU losses. Boxes are (..., 4): centre x, centre y, width, height."""

import math

import torch
from torch import Tensor


def _edges(boxes: Tensor) -> tuple[Tensor, Tensor]:
    half = boxes[..., 2:4] / 2
    return boxes[..., :2] - half, boxes[..., :2] + half


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b > 0, a / b, 0)


def _overlap_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    (a_low, a_high), (b_low, b_high) = _edges(a), _edges(b)
    # One axis at a time: the operands broadcast to predictions x truths, and a last axis of 2 vectorises badly.
    width, height = (
        (torch.minimum(a_high[..., i], b_high[..., i]) - torch.maximum(a_low[..., i], b_low[..., i])).clamp_min_(0)
        for i in range(2)
    )
    overlap = width * height
    return overlap, _area(a[..., 2:4]) + _area(b[..., 2:4]) - overlap


def iou(a: Tensor, b: Tensor) -> Tensor:
    overlap, union = _overlap_and_union(a, b)
    return (overlap / union).nan_to_num_(0, 0, 0)


def _aspect_terms(box: Tensor, truth: Tensor, overlap: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """CIoU's difference of aspect angles, its penalty v, and the weight alpha."""
    angle = torch.atan(truth[..., 2] / truth[..., 3]) - torch.atan(box[..., 2] / box[..., 3])
    v = 4 / math.pi**2 * angle**2
    return angle, v, v / (1 - overlap + v + 1e-6)


def similarity(kind: str, a: Tensor, b: Tensor, beta: float = 0.6) -> Tensor:
    """giou, diou (with Darknet's exponent `beta`) or ciou; anything else is plain IoU."""
    plain = iou(a, b)
    if kind not in ("giou", "diou", "ciou"):
        return plain
    (a_low, a_high), (b_low, b_high) = _edges(a), _edges(b)
    hull = torch.maximum(a_high, b_high) - torch.minimum(a_low, b_low)
    if kind == "giou":
        return plain - _ratio(_area(hull) - _overlap_and_union(a, b)[1], _area(hull))
    distance = _ratio((a[..., :2] - b[..., :2]).square().sum(-1), hull.square().sum(-1))
    if kind == "diou":
        return plain - distance**beta
    _, v, alpha = _aspect_terms(a, b, plain)
    return plain - distance - alpha * v


def complete_iou(box: Tensor, truth: Tensor, eps: float = 1e-7) -> Tensor:
    """CIoU for autograd, with the weight of its aspect term held constant."""
    (low, high), (true_low, true_high) = _edges(box), _edges(truth)
    overlap = _area((torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp_min(0))
    plain = overlap / (_area(box[..., 2:]) + _area(truth[..., 2:]) - overlap + eps)
    diagonal = (torch.maximum(high, true_high) - torch.minimum(low, true_low)).square().sum(-1) + eps
    angle = (truth[..., 2] / (truth[..., 3] + eps)).atan() - (box[..., 2] / (box[..., 3] + eps)).atan()
    v = 4 / math.pi**2 * angle**2
    alpha = (v / (v - plain + (1 + eps)).clamp_min(eps)).detach()
    return plain - (box[..., :2] - truth[..., :2]).square().sum(-1) / diagonal - alpha * v


def centred(sizes: Tensor) -> Tensor:
    """Boxes of these (..., 2) sizes around one point, for comparing shapes."""
    return torch.cat([torch.zeros_like(sizes), sizes], -1)


def iou_loss_delta(kind: str, box: Tensor, truth: Tensor) -> Tensor:
    """The delta of (x, y, w, h) for iou, giou, diou or ciou.

    These are the C's formulas, not the true gradients: the overlap is not clamped at 0, the sizes get twice their
    share, and the distance term pushes them outwards. Published recipes were tuned on them.
    """
    (low, high), (true_low, true_high) = _edges(box), _edges(truth)
    inner = torch.minimum(high, true_high) - torch.maximum(low, true_low)
    hull = torch.maximum(high, true_high) - torch.minimum(low, true_low)
    apart = (inner <= 0).any(-1, keepdim=True)
    overlap, hull_area = _area(inner)[..., None], _area(hull)[..., None]
    union = (_area(box[..., 2:]) + _area(truth[..., 2:]))[..., None] - overlap
    low_outside, high_outside = (low < true_low).to(box.dtype), (high > true_high).to(box.dtype)

    def outwards(inside: Tensor, outside: Tensor) -> Tensor:
        """The gain from moving one edge of each axis outwards. flip(-1) gives the length of that edge."""
        d_overlap = inner.flip(-1) * inside
        d_union = box[..., 2:].flip(-1) - d_overlap
        gain = torch.where(union > 0, (union * d_overlap - overlap * d_union) / union**2, 0)
        if kind != "giou":
            return gain
        hull_gain = (hull_area * d_union - union * hull.flip(-1) * outside) / hull_area**2
        return torch.where(apart, hull_gain, gain + hull_gain)

    at_low, at_high = outwards(low > true_low, low_outside), outwards(high < true_high, high_outside)
    delta = torch.cat([at_high - at_low, at_high + at_low], -1)
    if kind not in ("diou", "ciou"):
        return delta

    offset = truth[..., :2] - box[..., :2]
    distance, diagonal = offset.square().sum(-1, keepdim=True), hull.square().sum(-1, keepdim=True)
    centre = 2 * (offset * diagonal - hull * (high_outside - low_outside) * distance) / diagonal**2
    size = hull * (high_outside + low_outside) * distance / diagonal**2
    if kind == "ciou":
        angle, _, alpha = _aspect_terms(box, truth, (overlap / union)[..., 0])
        size = size + (8 / math.pi**2 * alpha * angle)[..., None] * torch.stack([box[..., 3], -box[..., 2]], -1)
    pull = torch.cat([centre, size], -1)
    return torch.where(apart, pull, delta + pull)


def _covariance(boxes: Tensor, floor: float) -> tuple[Tensor, Tensor, Tensor]:
    along, across = (boxes[..., 2:4].square() / 12 + floor).unbind(-1)
    cos, sin = boxes[..., 4].cos(), boxes[..., 4].sin()
    return along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin


def gaussian_iou(a: Tensor, b: Tensor, floor: float = 0) -> Tensor:
    """ProbIoU of (..., 5) rotated boxes, by the Gaussians that have their covariances, with `floor` added to those."""
    first, second = _covariance(a, floor), _covariance(b, floor)
    xx, yy, xy = (one + other for one, other in zip(first, second, strict=True))
    (dx, dy), determinant = (a[..., :2] - b[..., :2]).unbind(-1), xx * yy - xy**2
    apart = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (determinant + 1e-7)
    own = [(x * y - both**2).clamp_min(1e-20) for x, y, both in (first, second)]
    distance = apart / 4 + (determinant / (4 * own[0].sqrt() * own[1].sqrt() + 1e-7) + 1e-7).log() / 2
    return 1 - (1 - (-distance.clamp(1e-7, 100)).exp() + 1e-7).sqrt()
