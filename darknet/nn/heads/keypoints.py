from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.common.errors import DarknetError
from darknet.common.keypoints import usual_sigmas
from darknet.formats.options import option
from darknet.nn.heads.task_branch import BranchOptions, Labels, Matches, TaskBranch
from darknet.nn.layers.base import Context
from darknet.nn.layers.loss_layer import Target
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.arrays import TORCH, pair


@register_layer("keypoints")
class Keypoints(TaskBranch):
    """Gives each of the heads' boxes some keypoints. Each input has x, y and a visibility for every one and anchor.

    C Darknet has no such section.
    """

    @dataclass(frozen=True, kw_only=True)
    class Options(BranchOptions):
        visibility: bool = option(True, "With 0, a keypoint is only x and y.")
        centred: bool = option(False, "Offsets count cells from the cell's centre, not double cells from its corner.")
        mirror: tuple[int, ...] = option(
            (), "For each keypoint, the one that a flip makes it; else nothing is flipped."
        )
        keypoint_gain: float = option(12.0, "The factor on the loss of 1 - OKS.", least=0)
        distance_gain: float = option(0.0, "The factor on the distances, as shares of their objects' sizes.", least=0)
        visibility_gain: float = option(1.0, "The factor on the visibility's cross-entropy.", least=0)

    opt: Options
    task = "keypoints"
    loss_part_names = ("keypoint", "visibility")

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx, keypoint_values=2 + opt.visibility, is_direct=opt.centred)
        self.count = self.levels[0].decoded_values // 3
        if opt.mirror and sorted(opt.mirror) != list(range(self.count)):
            raise ctx.error(f"mirror= must name each of the keypoints 0 to {self.count - 1} once", "mirror")

    def loss_terms(self, matches: Matches, labels: Labels, maps: Sequence[Tensor], target: Target) -> list[Tensor]:
        if labels.points.shape[2] != self.count:
            raise DarknetError(f"the truths have {labels.points.shape[2]} keypoints, and the network {self.count}")
        opt, size, own = self.opt, pair(target.size, matches.raw), (matches.picture, matches.truth)
        places, logits = (part[0] for part in self.levels[0].keypoints(TORCH, matches.raw[None], matches.places))
        is_labelled = (labels.points[own][..., 2] > 0).to(places.dtype)
        area = (labels.boxes[own][:, 2:] * size).prod(1)
        errors = places * matches.strides[:, None] - labels.points[own][..., :2] * size
        squares = errors.square().sum(2) / area[:, None]
        misses = 1 - torch.exp(-squares / (8 * places.new_tensor(usual_sigmas(self.count)) ** 2))
        each = opt.keypoint_gain * misses + opt.distance_gain * (squares + 1e-5).sqrt()
        of_places = ((each * is_labelled).sum(1) / is_labelled.sum(1).clamp_min(1)).mean()
        if not opt.visibility:
            return [of_places, of_places * 0]
        return [of_places, opt.visibility_gain * F.binary_cross_entropy_with_logits(logits[..., 0], is_labelled)]
