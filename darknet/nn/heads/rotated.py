import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.formats.options import choices, option
from darknet.graph.stages import Nms
from darknet.nn.heads.task_branch import BranchOptions, Labels, Matches, TaskBranch
from darknet.nn.layers.base import Context
from darknet.nn.layers.loss_layer import Target
from darknet.nn.layers.registry import register_layer
from darknet.nn.losses.task_aligned import Truths
from darknet.nn.ops.arrays import TORCH, pair

_LEAST_SIDE = 2  # pixels, of a truth that is trained


def _rotated_truths(labels: Labels, target: Target) -> Truths:
    """From corners to centre, longer side, shorter side and the longer side's angle, in pixels."""
    corners = labels.points[..., :4, :2] * pair(target.size, labels.points)
    first, second = (corners[..., 1:3, :] - corners[..., :2, :]).unbind(-2)
    is_longer = first.norm(dim=-1, keepdim=True) >= second.norm(dim=-1, keepdim=True)
    long, short = torch.where(is_longer, first, second), torch.where(is_longer, second, first)
    sides, angle = torch.stack([long, short], -2).norm(dim=-1), torch.atan2(long[..., 1:], long[..., :1])
    angle = (angle + math.pi / 4) % math.pi - math.pi / 4  # the range of a predicted one
    is_real = labels.is_real & (sides[..., 1] >= _LEAST_SIDE)
    return Truths(torch.cat([corners.mean(-2), sides.clamp_min(_LEAST_SIDE), angle], -1), labels.label, is_real)


@register_layer("rotated")
class Rotated(TaskBranch):
    """Turns each of the heads' boxes by an angle. C Darknet has no such section.

    Beside [anchor_free], each input has one channel. Beside anchors, it has four for each: the cosine and sine of twice
    the angle and of four times it; the head's width is then the longer side.
    """

    @dataclass(frozen=True, kw_only=True)
    class Options(BranchOptions):
        radians: bool = option(False, "A single channel is the angle itself, not a logit for -45 to 135 degrees.")
        angle_gain: float = option(1.0, "The factor on the angle's own loss.", least=0)
        overlap: str = option(
            "iou",
            "For NMS. With probiou, as in Ultralytics, a dropped box still drops others.",
            choices=choices("iou", "probiou"),
        )

    opt: Options
    task = "rotated"
    loss_part_names = ("angle",)

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx, is_direct=opt.radians)

    def nms_from(self, of_heads: Nms) -> Nms:
        return replace(
            of_heads, task="rotated", clip=False, overlap="probiou" if self.opt.overlap == "probiou" else "iou"
        )

    def for_anchors(self, labels: Labels, target: Target) -> Labels:
        truths = _rotated_truths(labels, target)
        boxes = truths.boxes[..., :4] / pair(target.size, truths.boxes).repeat(2)
        return labels._replace(boxes=torch.where(truths.is_real[..., None], boxes, 0.5), is_real=truths.is_real)

    def rotated_targets(self, raw: Tensor, labels: Labels, target: Target) -> tuple[Tensor, Truths]:
        return self.levels[0].angles(TORCH, raw), _rotated_truths(labels, target)

    def loss_terms(self, matches: Matches, labels: Labels, maps: Sequence[Tensor], target: Target) -> list[Tensor]:
        long, short, angle = _rotated_truths(labels, target).boxes[matches.picture, matches.truth, 2:].unbind(1)
        if self.levels[0].values == 1:  # the boxes' overlap trains the angle too, but says little of a square's
            errors = (2 * (self.levels[0].angles(TORCH, matches.raw)[:, 0] - angle)).sin().square()
            each = errors * (-(long / short).log().square() / 9).exp()
            return [self.opt.angle_gain * (matches.score @ each) / matches.score.sum().clamp_min(1)]
        aims = torch.stack([part(times * angle) for times in (2, 4) for part in (torch.cos, torch.sin)], 1)
        return [self.opt.angle_gain * F.smooth_l1_loss(matches.raw, aims, reduction="none", beta=0.2).sum(1).mean()]
