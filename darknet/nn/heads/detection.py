from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.shape import Shape, Size
from darknet.formats.cfg import Section
from darknet.formats.options import number_in, option
from darknet.graph.decoding import DecodeGrid, HeadOutput
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.heads.base import Head, HeadOptions
from darknet.nn.layers.base import Context
from darknet.nn.layers.loss_layer import Target
from darknet.nn.layers.registry import register_layer
from darknet.nn.losses.assignment import cell_of, one_hot, split_truth, winners
from darknet.nn.losses.iou import iou
from darknet.nn.ops.arrays import TORCH

_RANDOM_ROWS = 64000


@register_layer("detection")
class Detection(Head):
    """The detection layer of YOLOv1: one flat vector of classes, confidences and boxes, cell by cell."""

    @dataclass(frozen=True, kw_only=True)
    class Options(HeadOptions):
        classes: int = option(1, "Classes.", least=1)
        num: int = option(1, "Boxes per cell.", least=1)
        side: int = option(7, "Cells per side.", least=1)
        coords: int = option(4, "Box values; always 4.", least=4, most=4)
        softmax: bool = option(False, "A softmax over each cell's classes.")
        sqrt: bool = option(False, "The network predicts the square roots of width and height.")
        rescore: bool = option(False, "Confidence aims at the IoU.")
        forced: bool = option(False, "Box 1 takes small truths and box 0 the others.")
        random: bool = option(False, "A random box takes each truth, for the first 64,000 rows.")
        object_scale: float = option(1.0, "The factor on a match's confidence delta.")
        noobject_scale: float = option(1.0, "The factor on the other confidence deltas.")
        class_scale: float = option(1.0, "The factor on class deltas.")
        coord_scale: float = option(1.0, "The factor on box deltas.")

    opt: Options
    decoder: DecodeGrid

    @classmethod
    def input_channels(cls, section: Section, classes: int) -> int:
        return int(number_in(section, "side", 7)) ** 2 * (classes + 5 * int(number_in(section, "num", 1)))

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.decoder = DecodeGrid(opt.classes, opt.side, opt.num, opt.softmax, opt.sqrt)

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder.layer_output(TORCH, x, Shape(*x.shape[1:]))

    def decode(self, y: Tensor, size: Size) -> Tensor:
        return self.decoder.rows(TORCH, y)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.emit(HeadOutput(self.decoder), *inputs)

    def lower_rows(self, g: GraphBuilder, *inputs: Node) -> list[Node]:
        return [g.emit(self.decoder, *inputs)]

    def _truth_grid(self, target: Target, rows: int) -> Tensor:
        """(batch, cells, 5 + classes): present, classes, x and y inside the cell, w, h. A cell's first box wins."""
        side = self.opt.side
        boxes, label, real = split_truth(target.truth, rows, self.opt.classes)
        column, row = cell_of(boxes, side, side)
        spare = rows * side**2
        picture = torch.arange(rows, device=row.device)[:, None]
        real = real & (boxes[..., 2:].amin(-1) >= self.dialect.detection_min_side)
        slots = torch.where(real, (picture * side + row) * side + column, spare).flatten()
        inside = (boxes[..., :2] * side - torch.stack([column, row], -1)).flatten(0, 1)
        hot = one_hot(label.flatten(), self.opt.classes, boxes)
        values = torch.cat([torch.ones_like(hot[:, :1]), hot, inside, boxes[..., 2:].flatten(0, 1)], 1)
        grid = values.new_zeros(spare + 1, values.shape[1])
        grid[winners(slots, spare, last=False)] = values
        return grid[:-1].view(rows, side**2, -1)

    def loss(self, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        opt = self.opt
        classes, confidence, boxes = self.decoder.parts(TORCH, y)
        classes, confidence = classes[:, :, 0], confidence[..., 0]
        present, hot, truth = self._truth_grid(target, len(y)).split([1, opt.classes, 4], 2)
        truth = truth[:, :, None]
        predicted = torch.cat([boxes[..., :2] / opt.side, self.decoder.sizes(boxes)], -1)
        compared = torch.cat([truth[..., :2] / opt.side, truth[..., 2:]], -1)
        overlap = iou(predicted, compared)
        best = torch.where(overlap.amax(2) > 0, overlap.argmax(2), (predicted - compared).square().sum(3).argmin(2))
        if opt.forced:
            best = (truth[:, :, 0, 2] * truth[:, :, 0, 3] < 0.1).long().clamp_max(opt.num - 1)
        if opt.random and target.seen < _RANDOM_ROWS:
            best = torch.randint_like(best, opt.num)
        responsible = (best[..., None] == torch.arange(opt.num, device=y.device)) & (present > 0)
        matched = opt.object_scale * ((overlap if opt.rescore else 1) - confidence)
        wanted = torch.cat([truth[..., :2], truth[..., 2:].sqrt()], -1) if opt.sqrt else truth
        parts = (
            present * opt.class_scale * (hot - classes),
            torch.where(responsible, matched, -opt.noobject_scale * confidence),
            responsible[..., None] * opt.coord_scale * (wanted - boxes),
        )
        delta = torch.cat([part.flatten(1) for part in parts], 1)
        return delta, delta.square().sum()
