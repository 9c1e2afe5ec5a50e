import math
from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.dialect import AB
from darknet.formats.options import choices, option
from darknet.graph.decoding import DecodeGaussian, Places
from darknet.graph.values import Floats
from darknet.nn.heads.yolo_base import YoloHead, YoloOptions
from darknet.nn.layers.base import Context
from darknet.nn.layers.registry import register_layer
from darknet.nn.losses.iou import iou_loss_delta

_CORNERS = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}
_FLOOR = 0.3  # added to a spread in the likelihood's normaliser


@register_layer("gaussian_yolo", only=AB)
class GaussianYolo(YoloHead):
    """yolo with a spread after each box value. A box's score falls with its mean spread."""

    @dataclass(frozen=True, kw_only=True)
    class Options(YoloOptions):
        uc_normalizer: float = option(1.0, "The factor on the spreads' deltas.")
        yolo_point: str = option("center", "The point of a box that a cell predicts.", choices=choices(*_CORNERS))

    opt: Options
    smooth_trains_classes = True
    always_shares_boxes = True
    box_values = 8

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.corner = _CORNERS[opt.yolo_point]

    def new_decoder(self, anchors: Floats, ctx: Context) -> DecodeGaussian:
        return DecodeGaussian(self.opt.classes, anchors, self.opt.scale_x_y, _CORNERS[self.opt.yolo_point])

    def box_delta(self, entries: Tensor, places: Places, truth: Tensor, weight: Tensor) -> Tensor:
        point = (truth[:, :2] - self.corner * truth[:, 2:]) * places.grid - places.cell
        error = torch.cat([point, (truth[:, 2:] / places.anchor).log()], 1) - entries[:, 0:8:2]
        spread = entries[:, 1:8:2]
        likelihood = (-0.5 * (error / spread).square()).exp() / (math.sqrt(2 * math.pi) * (spread + _FLOOR))
        gain = (2 - truth[:, 2:3] * truth[:, 3:]) / 2 * likelihood / (likelihood + 1e-9)
        if self.opt.iou_loss == "mse":
            means = gain * error / spread**2
        else:
            means = iou_loss_delta(self.opt.iou_loss, self.boxes(entries, places), truth)
            means[:, 2:] *= entries[:, 4:8:2].exp()
        spreads = gain * (error**2 / spread**3 - 1 / (spread + _FLOOR)) * self.opt.uc_normalizer
        return self._limited(torch.stack([means * weight * self.opt.iou_normalizer, spreads], -1).flatten(1))
