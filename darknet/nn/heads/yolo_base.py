"""The options and the loss that yolo and Gaussian_yolo share."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from darknet.common.dialect import AB, PJ
from darknet.formats.options import choices, option
from darknet.graph.decoding import Places
from darknet.graph.stages import Nms
from darknet.nn.heads.base import AnchorHead, AnchorOptions
from darknet.nn.layers.base import Context
from darknet.nn.layers.loss_layer import Target
from darknet.nn.losses.assignment import best_truth, cell_of, focal_weight, one_hot, rows_where, split_truth, winners
from darknet.nn.losses.iou import centred, iou, similarity
from darknet.nn.ops.arrays import pair

_OVERLAPS = choices("iou", "giou", "diou", "ciou")
_NMS_KINDS = choices("default", "greedynms", "diounms", "cornersnms")


@dataclass(frozen=True, kw_only=True)
class YoloOptions(AnchorOptions):
    mask: tuple[int, ...] = option((), "This layer's anchors, counted from 0; all if absent.", least=0)
    ignore_thresh: float = option(0.5, "A prediction with more IoU than this is not pushed towards background.")
    truth_thresh: float = option(1.0, "A prediction with more IoU than this is trained as a match.")
    scale_x_y: float = option(1.0, "Stretches the range of a centre around its cell.", only=AB)
    iou_loss: str = option("mse", "The box loss.", choices=choices("mse") | _OVERLAPS, only=AB)
    iou_normalizer: float = option(0.75, "The factor on box deltas.", only=AB, defaults={PJ: 1.0})
    obj_normalizer: float = option(1.0, "The factor on objectness deltas.", only=AB)
    cls_normalizer: float = option(1.0, "The factor on the true class, with counters_per_class only.", only=AB)
    delta_normalizer: float = option(1.0, "The factor on all deltas.", only=AB)
    iou_thresh: float = option(1.0, "Anchors more similar to a truth than this are trained too.", only=AB)
    iou_thresh_kind: str = option("iou", "That similarity.", choices=_OVERLAPS, only=AB)
    max_delta: float | None = option(None, "The limit on an IoU loss's deltas, and on class weights.", least=0, only=AB)
    label_smooth_eps: float = option(0.0, "Label smoothing.", least=0, most=1, only=AB)
    objectness_smooth: bool = option(False, "Objectness aims at the IoU.", only=AB)
    counters_per_class: tuple[int, ...] = option((), "Boxes per class; rare classes weigh more.", least=0, only=AB)
    nms_kind: str = option(
        "default", "NMS by IoU, or by DIoU with exponent 0.6 or beta_nms.", choices=_NMS_KINDS, only=AB
    )
    beta_nms: float = option(0.6, "The exponent of diounms.", least=0, only=AB)


class YoloHead(AnchorHead):
    """The base of [yolo] and [Gaussian_yolo]. A subclass supplies the decoder and `box_delta`."""

    corner = 0.0  # from the predicted point to the centre, in box sizes
    smooth_trains_classes: ClassVar[bool] = False  # objectness_smooth treats an ignored prediction as a weak match
    always_shares_boxes: ClassVar[bool] = False  # box deltas are averaged over their classes even without iou_thresh
    loss_part_names = ("box", "objectness", "class")
    class_weights: Tensor

    def __init__(self, opt: Any, ctx: Context) -> None:
        super().__init__(opt, ctx, opt.mask or tuple(range(opt.num)))
        if opt.nms_kind != "default":
            self.nms = Nms("diou", opt.beta_nms if opt.nms_kind == "diounms" else 0.6)
        if opt.nms_kind == "cornersnms":
            ctx.warn("nms_kind=cornersnms is run as greedynms", "nms_kind")
        if opt.counters_per_class and len(opt.counters_per_class) != opt.classes:
            counts = f"{len(opt.counters_per_class)} counts for classes={opt.classes}"
            raise ctx.error(f"counters_per_class has {counts}; give one for each class", "counters_per_class")
        weights = torch.ones(opt.classes)
        if opt.counters_per_class:
            counters = torch.tensor(opt.counters_per_class).clamp_min(1)
            weights = self._limited(counters.max() / counters)
        self.register_buffer("class_weights", weights, persistent=False)

    @property
    def focal(self) -> bool:
        """Whether the classes train with focal loss."""
        return False

    @property
    def costs_overlap(self) -> bool:
        """Whether the reported cost counts 1 - IoU for the boxes, in place of their squared deltas."""
        return False

    def describe(self) -> str:
        return f"{super().describe()}, mask {','.join(map(str, self.opt.mask)) or 'all'}"

    def _limited(self, delta: Tensor) -> Tensor:
        delta = delta.nan_to_num(0, 0, 0)
        limit = self.opt.max_delta
        return delta if limit is None else delta.clamp(-limit, limit)

    def box_delta(self, entries: Tensor, places: Places, truth: Tensor, weight: Tensor) -> Tensor:
        """The box deltas, (n, box_values), of n predictions against their (n, 4) truths."""
        raise NotImplementedError

    def loss(self, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        return _Loss(self, y, target).run()


class _Loss:
    """One mini-batch's deltas, with a row per prediction (its *slot*) and a spare row for writes that do not count."""

    def __init__(self, head: YoloHead, y: Tensor, target: Target) -> None:
        self.head, self.opt, self.size = head, head.opt, target.size
        self.grid = (y.shape[3], y.shape[2])
        self.entries = head.entries(y)
        self.out = self.entries.flatten(0, 3)
        self.spare = len(self.out)
        self.obj = head.decoder.box_values  # the column of objectness
        self.delta = self.out.new_zeros(self.spare + 1, self.out.shape[1])
        self.truth, self.label, self.real = split_truth(target.truth, len(y), self.opt.classes, head.class_map)

    def run(self) -> tuple[Tensor, Tensor]:
        opt, obj = self.opt, self.obj
        self._write_objectness()
        overlap_cost = self._match_truths()
        delta = self.delta[:-1]
        if opt.iou_thresh < 1 or self.head.always_shares_boxes:
            rows = rows_where(delta[:, :obj].any(1))
            sharers = (delta[rows, obj + 1 :] > 0).sum(1) * ((delta[rows, obj] != 0) | self.head.always_shares_boxes)
            delta[rows, :obj] /= sharers.clamp_min(1)[:, None]
        by_row = (torch.linalg.vector_norm(part, dim=1) for part in delta.tensor_split([obj, obj + 1], 1))
        parts = [norms.square().sum() for norms in by_row]
        if self.head.costs_overlap:
            parts = [opt.iou_normalizer * overlap_cost, *(opt.obj_normalizer * part for part in parts[1:])]
        self.head.loss_parts, cost = parts, torch.stack(parts).sum()
        return self.head.channels(delta.mul_(opt.delta_normalizer).view(self.entries.shape)), cost

    def _write_objectness(self) -> None:
        """Every prediction is background, unless it overlaps a truth enough to be ignored, or even trained."""
        opt, head, obj = self.opt, self.head, self.obj
        predicted = head.boxes(self.entries, head.all_places(self.grid, self.size)).flatten(1, 3)
        overlap, nearest = best_truth(predicted, self.truth, self.real)
        overlap, objectness = overlap.flatten(), self.out[:, obj]
        ignored = overlap > opt.ignore_thresh
        if head.dialect.yolo_ignore_needs_class:
            rows = rows_where(ignored)
            ignored[rows] &= self.out[rows, obj + 1 :].amax(1) > 0.25
        weak_matches = opt.objectness_smooth and head.smooth_trains_classes
        if weak_matches:
            aim = overlap.square()
        elif opt.objectness_smooth:
            aim = overlap
        else:
            aim = objectness
        self.delta[:-1, obj] = opt.obj_normalizer * (aim * ignored - objectness)
        if not weak_matches and opt.truth_thresh >= 1:
            return
        index = torch.arange(self.spare, device=overlap.device)
        label = self.label.gather(1, nearest).flatten()
        if weak_matches:
            self._write_classes(index, torch.where(ignored, index, self.spare), label)
        slots = torch.where(overlap > max(opt.truth_thresh, 0), index, self.spare)
        aim = overlap.square() if opt.objectness_smooth else torch.ones_like(overlap)
        self.delta[slots, obj] = opt.obj_normalizer * (aim - objectness)
        self._write_classes(index, slots, label)
        if opt.objectness_smooth:
            column = obj + 1 + label
            self.delta[slots, column] = head.class_weights[label] * (aim - self.out[index, column])
        truth = self.truth.gather(1, nearest[..., None].expand(-1, -1, 4)).flatten(0, 1)
        self._write_boxes(index, slots, truth, label)

    def _match_truths(self) -> Tensor:
        """Train each truth's best anchor and those like it. Returns the mean of 1 - IoU over these matches."""
        opt, head = self.opt, self.head
        width, height = self.grid
        count = len(head.mask)
        shapes = centred(self.truth[:, :, None, 2:])
        anchors = centred(head.anchors / pair(self.size, head.anchors))
        matched = iou(anchors, shapes).argmax(2, keepdim=True) == head.mask
        if opt.iou_thresh < 1:
            matched |= similarity(opt.iou_thresh_kind, anchors[head.mask], shapes) > opt.iou_thresh
        matched = (matched & self.real[..., None]).flatten()

        column, row = cell_of(self.truth[..., :2] - head.corner * self.truth[..., 2:], width, height)
        picture, anchor = (torch.arange(n, device=row.device) for n in (len(row), count))
        index = (((picture[:, None] * height + row) * width + column)[..., None] * count + anchor).flatten()
        slots = torch.where(matched, index, self.spare)
        truth, label = self.truth.flatten(0, 1).repeat_interleave(count, 0), self.label.repeat_interleave(count)

        predicted = self._write_boxes(index, slots, truth, label)
        writers = winners(slots, self.spare, last=True)
        if opt.objectness_smooth and not head.smooth_trains_classes:  # the C writes only over an exact zero
            writers = torch.where(self.delta[index, self.obj] == 0, winners(slots, self.spare, last=False), self.spare)
        self.delta[writers, self.obj] = head.class_weights[label] * opt.obj_normalizer * (1 - self.out[index, self.obj])
        self._write_classes(index, slots, label)
        misses = 1 - similarity("giou" if opt.iou_loss == "giou" else "iou", predicted, truth)
        return torch.where(matched, misses, 0).sum() / matched.sum().clamp_min(1)

    def _write_boxes(self, index: Tensor, slots: Tensor, truth: Tensor, label: Tensor) -> Tensor:
        """Writes the box deltas into `slots`, and returns the predicted boxes at `index`."""
        head = self.head
        places = head.places_at(index, self.grid, self.size)
        entries = self.out[index]
        delta = head.box_delta(entries, places, truth, head.class_weights[label, None])
        if head.dialect.yolo_sums_boxes:
            self.delta[:, : self.obj].index_add_(0, slots, delta)
        else:
            self.delta[winners(slots, self.spare, last=True), : self.obj] = delta
        return head.boxes(entries, places)

    def _write_classes(self, index: Tensor, slots: Tensor, label: Tensor) -> None:
        """Writes the class deltas. A prediction's first truth sets all classes; later ones only raise their own."""
        opt, start = self.opt, self.obj + 1
        outputs = self.out[index, start:]
        weight = self.head.class_weights[label]
        hot = one_hot(label, opt.classes, outputs)
        own = label[:, None]
        error = hot * (1 - opt.label_smooth_eps) + opt.label_smooth_eps / 2 - outputs
        whole = error
        if self.head.focal:
            whole = (hot - outputs) * focal_weight(outputs.gather(1, own))
        elif opt.counters_per_class:
            whole = error * torch.where(hot > 0, weight[:, None] * opt.cls_normalizer, 1)
        first = torch.where(self.delta[index, start + label] == 0, winners(slots, self.spare, last=False), self.spare)
        self.delta[first, start:] = whole
        later = torch.where(first == self.spare, slots, self.spare)
        self.delta[later, start + label] = weight * error.gather(1, own)[:, 0]
