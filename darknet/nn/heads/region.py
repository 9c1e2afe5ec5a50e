from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.dialect import AB, PJ
from darknet.formats.cfg import Section
from darknet.formats.options import inert, number_in, option
from darknet.graph.class_tree import ClassTree
from darknet.graph.decoding import DecodeRegion
from darknet.graph.values import Floats
from darknet.nn.heads.base import AnchorHead, AnchorOptions
from darknet.nn.layers.base import Context
from darknet.nn.layers.loss_layer import Target, class_tree
from darknet.nn.layers.registry import register_layer
from darknet.nn.losses.assignment import best_truth, cell_of, focal_weight, one_hot, split_truth, winners
from darknet.nn.losses.iou import centred, iou
from darknet.nn.ops.arrays import TORCH, cached_tensor, reduce_per_group

_PRIOR_ROWS = 12800  # until this many rows are seen, every box is drawn gently towards its anchor
_UNUSED = "Darknet does not use it either"


def _paths(tree: ClassTree, label: Tensor) -> Tensor:
    """(n, classes) masks of each label and its ancestors."""
    mask = torch.zeros(len(label), tree.classes + 1, dtype=torch.bool, device=label.device)
    return mask.scatter_(1, cached_tensor(tree.lineage, label.device, torch.int64)[label], True)[:, :-1]


@register_layer("region")
class Region(AnchorHead):
    """The detection layer of YOLOv2 and YOLO9000."""

    @dataclass(frozen=True, kw_only=True)
    class Options(AnchorOptions):
        coords: int = option(4, "Box values per anchor; those past 4 are not trained.", least=4)
        softmax: bool = option(False, "A softmax over the classes.")
        tree: str | None = option(None, "A class hierarchy: `name parent` on each line.")
        background: bool = option(False, "Objectness is a background class instead.", only=PJ)
        thresh: float = option(0.5, "A prediction with more IoU than this is not pushed towards background.")
        bias_match: bool = option(False, "Match truths by the anchors' sizes, not the predicted ones.")
        rescore: bool = option(False, "Objectness aims at the IoU.")
        object_scale: float = option(1.0, "The factor on a match's objectness delta.")
        noobject_scale: float = option(1.0, "The factor on the other objectness deltas.")
        class_scale: float = option(1.0, "The factor on class deltas.")
        coord_scale: float = option(1.0, "The factor on box deltas.")
        max: int = option(200, "Training: the most boxes per picture.", least=1, defaults={PJ: 30})
        focal_loss: bool = option(False, "Focal loss for the classes.", only=AB)
        classfix: int = option(0, "-1: all objectness aims at the IoU; 1, 2: ignored ones learn classes.", only=AB)
        absolute: str = inert(_UNUSED)
        log: str = inert(_UNUSED)
        sqrt: str = inert(_UNUSED)

    opt: Options
    decoder: DecodeRegion
    count_key = "num"

    @classmethod
    def input_channels(cls, section: Section, classes: int) -> int:
        return int(number_in(section, "num", 1)) * (int(number_in(section, "coords", 4)) + 1 + classes)

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx, tuple(range(opt.num)))
        self.tree = self.decoder.tree
        if self.tree and self.tree.classes != opt.classes:
            raise ctx.error(f"classes={opt.classes}, but its tree has {self.tree.classes}", "classes")

    def new_decoder(self, anchors: Floats, ctx: Context) -> DecodeRegion:
        opt = self.opt
        return DecodeRegion(
            classes=opt.classes,
            anchors=anchors,
            coords=opt.coords,
            softmax=opt.softmax,
            background=opt.background,
            transposed=ctx.dialect.region_transposed,
            tree=class_tree(opt.tree, ctx),
            walks_from_root=ctx.dialect.tree_walks_from_root,
        )

    def loss(self, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        opt, obj = self.opt, self.opt.coords
        grid = y.shape[3], y.shape[2]
        places = self.all_places(grid, target.size)
        entries = self.output_entries(y)
        offsets = torch.cat([self.decoder.offsets(TORCH, entries), entries[..., 2:4]], -1)
        predicted = self.boxes(entries, places).flatten(1, 3)
        out, offsets = entries.flatten(0, 3), offsets.flatten(0, 3)
        objectness = out[:, obj]
        truth, label, real = split_truth(target.truth, len(y), opt.classes, self.class_map)

        overlap, nearest = best_truth(predicted, truth, real)
        delta = self._unmatched_delta(out, overlap.flatten(), label.gather(1, nearest).flatten())
        if target.seen < _PRIOR_ROWS:
            delta[:-1, :4] = 0.01 * torch.cat([0.5 - offsets[:, :2], -offsets[:, 2:]], 1)

        column, row = cell_of(truth, *grid)
        anchor, picture = (torch.arange(n, device=y.device) for n in (opt.num, len(y)))
        first = (((picture[:, None] * grid[1] + row) * grid[0] + column) * opt.num).flatten()
        truth, label, predicted = truth.flatten(0, 1), label.flatten(), predicted.flatten(0, 1)
        sizes = places.anchor if opt.bias_match else predicted[first[:, None] + anchor, 2:]
        best = iou(centred(sizes), centred(truth[:, None, 2:])).argmax(1)
        index = first + best
        spare = len(out)
        slots = torch.where(real.flatten(), index, spare)
        last = winners(slots, spare, last=True)
        cell = torch.stack([column, row], -1).flatten(0, 1)
        wanted = torch.cat([truth[:, :2] * places.grid - cell, (truth[:, 2:] / places.anchor[best]).log()], 1)
        gain = 2 - truth[:, 2:3] * truth[:, 3:] if self.dialect.region_favours_small_boxes else 1
        delta[last, :4] = opt.coord_scale * gain * (wanted - offsets[index])
        delta[last, obj] = opt.object_scale * (self._objectness_aim(predicted[index], truth) - objectness[index])
        self._write_classes(delta[:, obj + 1 :], out[index, obj + 1 :], slots, label)

        delta = delta[:-1]
        before = delta.square().sum()
        delta[:, :2] *= offsets[:, :2] * (1 - offsets[:, :2])
        if not opt.background:
            delta[:, obj] *= objectness * (1 - objectness)
        cost = before if self.dialect.region_cost_before_gradient else delta.square().sum()
        return self.channels(delta.view(entries.shape)), cost

    def _unmatched_delta(self, out: Tensor, overlap: Tensor, label: Tensor) -> Tensor:
        """The deltas before any truth is matched: a row per prediction, and a spare one.

        `overlap` is each prediction's best IoU with a truth, and `label` that truth's class.
        """
        opt, obj = self.opt, self.opt.coords
        delta = out.new_zeros(len(out) + 1, out.shape[1])
        objectness = out[:, obj]
        ignored = overlap > opt.thresh
        idle = overlap - objectness if opt.classfix == -1 else (float(opt.background) - objectness) * ~ignored
        delta[:-1, obj] = opt.noobject_scale * idle
        if opt.classfix > 0:
            weight = ignored * objectness if opt.classfix == 2 else ignored
            errors = self._class_error(out[:, obj + 1 :], label)
            delta[:-1, obj + 1 :] = weight[:, None] * errors * self._classes_taught(label)
        return delta

    def _objectness_aim(self, predicted: Tensor, truth: Tensor) -> Tensor | int:
        if self.opt.background:
            return 0
        return iou(predicted, truth) if self.opt.rescore else 1

    def _class_error(self, outputs: Tensor, label: Tensor) -> Tensor:
        hot = _paths(self.tree, label).to(outputs) if self.tree else one_hot(label, self.opt.classes, outputs)
        error = self.opt.class_scale * (hot - outputs)
        if self.opt.focal_loss and not self.tree:
            return error * focal_weight(outputs.gather(1, label[:, None]))
        return error

    def _classes_taught(self, label: Tensor) -> Tensor:
        """The classes that each label says something about: with a tree, only the groups on its path."""
        if self.tree is None:
            return torch.ones(len(label), self.opt.classes, dtype=torch.bool, device=label.device)
        return reduce_per_group(_paths(self.tree, label).float(), self.tree, "amax") > 0

    def _write_classes(self, delta: Tensor, outputs: Tensor, slots: Tensor, label: Tensor) -> None:
        """For each class of each prediction, the last truth that teaches it wins."""
        spare = len(delta) - 1
        order = torch.arange(len(slots), device=slots.device)
        first = winners(slots, spare, last=False)
        taught = self._classes_taught(label)
        if self.dialect.region_keeps_classes and not (self.opt.softmax or self.tree):
            taught = (first != spare)[:, None] | (one_hot(label, self.opt.classes, outputs) > 0)
        leader = order.new_zeros(spare + 1).scatter_(0, first, order)[slots]  # the first truth at the same slot
        claims = torch.where(taught & (slots != spare)[:, None], order[:, None], -1)
        winner = torch.full_like(claims, -1).scatter_reduce_(0, leader[:, None].expand_as(claims), claims, "amax")
        errors = self._class_error(outputs, label).gather(0, winner.clamp_min(0))
        delta[first] = torch.where(winner >= 0, errors, delta[first])
