"""YOLOv5's loss and target assignment, for one [yolo] layer."""

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.nn.heads.yolo_base import YoloHead
from darknet.nn.layers.loss_layer import Target
from darknet.nn.losses.assignment import one_hot, split_truth, winners
from darknet.nn.losses.iou import complete_iou
from darknet.nn.ops.arrays import pair

_FOCAL_ALPHA = 0.25
_LEAST, _MOST = 1e-30, 1 - 2**-24  # probabilities whose logits are finite


def _cross_entropy(p: Tensor, aim: Tensor, positive_weight: float, gamma: float) -> tuple[Tensor, Tensor]:
    """Each probability's loss, and its derivative by the logit."""
    with torch.enable_grad():
        logits = p.clamp(_LEAST, _MOST).logit().requires_grad_()
        weight = None if positive_weight == 1 else p.new_full((), positive_weight)
        loss = F.binary_cross_entropy_with_logits(logits, aim, pos_weight=weight, reduction="none")
        if gamma:
            wrong = (aim * (-logits).sigmoid() + (1 - aim) * logits.sigmoid()).clamp_min(_LEAST)
            loss = loss * wrong**gamma * (aim * _FOCAL_ALPHA + (1 - aim) * (1 - _FOCAL_ALPHA))
        return loss.detach(), torch.autograd.grad(loss.sum(), logits)[0]


def _matches(head: YoloHead, target: Target, rows: int, grid: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each pairing of a cell, an anchor and a truth: the prediction's index, the box, the class, and if it counts.

    A truth trains every anchor of about its size, in its own cell and in the neighbours that can reach its centre.
    """
    opt, count = head.opt, len(head.mask)
    boxes, label, real = split_truth(target.truth, rows, opt.classes, head.class_map)
    cells = pair(grid, boxes)
    ratios = boxes[..., 2:] * pair(target.size, boxes) / head.anchors[head.mask][:, None, None]
    fits = (torch.maximum(ratios, 1 / ratios).amax(-1) < opt.anchor_t) & real  # (anchors, pictures, truths)
    centre = boxes[..., :2] * cells
    reach = min((opt.scale_x_y - 1) / 2, 0.5)
    # Five cells may take a truth: its own, then the neighbours to the left, above, to the right and below.
    low, high = (((edge % 1 < reach) & (edge > 1)).unbind(-1) for edge in (centre, cells - centre))
    counts = (torch.stack([real, *low, *high])[:, None] & fits).flatten()
    half = torch.eye(2, device=boxes.device) / 2
    moves = torch.cat([half[:1] * 0, -half, half])[:, None, None, None]
    column, row = torch.minimum((centre + moves).long().clamp_min(0), cells.long() - 1).unbind(-1)
    picture, anchor = (torch.arange(n, device=boxes.device) for n in (rows, count))
    index = (((picture[:, None] * grid[1] + row) * grid[0] + column) * count + anchor[:, None, None]).flatten()
    truth = torch.arange(len(index), device=boxes.device) % label.numel()
    if counts.is_cpu:  # on a GPU, indexing by a mask would force a synchronisation
        index, truth, counts = index[counts], truth[counts], counts[counts]
    return index, boxes.flatten(0, 1)[truth], label.flatten()[truth], counts


def yolov5_loss(head: YoloHead, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
    """The negative gradient at the layer's input, and the loss. As upstream, both are multiplied by the batch size."""
    opt, rows = head.opt, len(y)
    grid = y.shape[3], y.shape[2]
    entries = head.entries(y)
    out = entries.flatten(0, 3)
    index, truth, label, counts = _matches(head, target, rows, grid)
    share = counts / counts.sum().clamp_min(1) * rows  # of each pairing in a mean
    matched = out[index]
    places = head.places_at(index, grid, target.size)

    with torch.enable_grad():
        values = matched[:, :4].clone().requires_grad_()
        cells = places.grid.repeat(2)
        overlap = complete_iou(head.boxes(values, places) * cells, truth * cells)
        box_cost = opt.box_gain * (share * (1 - overlap)).sum()
        (of_boxes,) = torch.autograd.grad(box_cost, values)
    of_classes, class_cost = torch.zeros_like(matched[:, 5:]), out.new_zeros(())
    if opt.classes > 1:
        aim = one_hot(label, opt.classes, out) * (1 - opt.label_smooth_eps) + opt.label_smooth_eps / 2
        losses, of_classes = _cross_entropy(matched[:, 5:], aim, opt.cls_pw, opt.fl_gamma)
        weight = share[:, None] * (opt.cls_gain / opt.classes)
        class_cost = (weight * losses).sum()
        of_classes = weight * of_classes
    aim = out.new_zeros(len(out) + 1)
    aim[winners(torch.where(counts, index, len(out)), len(out), last=True)] = overlap.detach().clamp_min(0)
    losses, of_objectness = _cross_entropy(out[:, 4], aim[:-1], opt.obj_pw, opt.fl_gamma)
    weight = opt.obj_gain * opt.balance * rows / len(out)
    head.loss_parts = box_cost.detach(), weight * losses.sum(), class_cost
    of_objectness = weight * of_objectness

    of_boxes[:, :2] *= opt.scale_x_y
    if opt.new_coords:  # the logistic is the previous layer's, and will multiply by its slope again
        of_classes = of_classes / _slope(matched[:, 5:])
        of_objectness = of_objectness / _slope(out[:, 4])
    else:
        of_boxes[:, :2] *= _slope((matched[:, :2] + (opt.scale_x_y - 1) / 2) / opt.scale_x_y)
    delta = torch.zeros_like(out).index_add_(0, index, torch.cat([of_boxes, of_boxes[:, :1], of_classes], 1), alpha=-1)
    delta[:, 4] = -of_objectness
    return head.channels(delta.view(entries.shape)), torch.stack(head.loss_parts).sum()


def _slope(p: Tensor) -> Tensor:
    return (p * (1 - p)).clamp_min(1e-20)
