import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from darknet.common.dialect import AB
from darknet.common.shape import Size
from darknet.formats.cfg import Section
from darknet.formats.options import choices, inert, number_in, option, own
from darknet.graph.decoding import DecodeYolo, Places
from darknet.graph.values import Floats
from darknet.nn.heads.yolo_base import YoloHead, YoloOptions
from darknet.nn.heads.yolov5_loss import yolov5_loss
from darknet.nn.layers.base import Context
from darknet.nn.layers.convolutional import Convolutional
from darknet.nn.layers.loss_layer import Target
from darknet.nn.layers.registry import register_layer
from darknet.nn.losses.iou import iou_loss_delta

_TRACKING = "tracking is not implemented"


@register_layer("yolo")
class Yolo(YoloHead):
    """The detection layer of YOLOv3 and later."""

    @dataclass(frozen=True, kw_only=True)
    class Options(YoloOptions):
        new_coords: bool = option(False, "The input is already logistic, and sizes are (2v)^2 anchors.", only=AB)
        focal_loss: bool = option(False, "Focal loss for the classes.", only=AB)
        show_details: bool = option(True, "With an IoU loss, the printed cost counts 1 - IoU, not deltas.", only=AB)
        best_class: bool = own(False, "Detecting: a box keeps only its best class. The last layer's counts.")
        clip_boxes: bool = own(False, "Boxes are clipped to the picture. The last layer's counts.")
        nms_thresh: float = own(0.45, "The default of -nms. The last layer's counts.", least=0, most=1)
        loss: str = own(
            "darknet", "yolov5 reads the keys below, and label_smooth_eps.", choices=choices("darknet", "yolov5")
        )
        anchor_t: float = own(4.0, "A truth trains anchors whose sides are within this factor of its own.", least=1)
        box_gain: float = own(0.05, "The factor on the mean of 1 - CIoU.", least=0)
        obj_gain: float = own(1.0, "The factor on the mean objectness loss; -size scales it with the area.", least=0)
        cls_gain: float = own(0.5, "The factor on the mean class loss; -fit scales it with the classes.", least=0)
        balance: float = own(1.0, "This layer's further factor on the objectness loss.", least=0)
        obj_pw: float = own(1.0, "The weight of the positive part of the objectness loss.", least=0)
        cls_pw: float = own(1.0, "The weight of the positive part of the class loss.", least=0)
        fl_gamma: float = own(0.0, "Above 0, both are focal losses with this exponent.", least=0)
        embedding_layer: str = inert(_TRACKING, AB)
        track_history_size: str = inert(_TRACKING, AB, "5")
        sim_thresh: str = inert(_TRACKING, AB, "0.8")
        dets_for_track: str = inert(_TRACKING, AB, "1")
        dets_for_show: str = inert(_TRACKING, AB, "1")
        track_ciou_norm: str = inert(_TRACKING, AB, "0.01")

    opt: Options

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.nms = replace(self.nms, best_class=opt.best_class, clip=opt.clip_boxes, thresh=opt.nms_thresh)
        self.trains_lone_class = opt.loss != "yolov5"
        feeder = ctx.layers[-1] if ctx.layers else None
        if opt.loss == "yolov5" and isinstance(feeder, Convolutional) and not ctx.shape.flat:
            self.output_shape(ctx.shape)  # a wrong number of filters gets its own error before the view
            entries = feeder.affine.biases.detach().view(len(self.mask), -1)
            cells = (640 * ctx.shape.w / max(ctx.net_options.width, 1)) ** 2
            entries[:, 4] = math.log(8 / cells)  # start at about eight objects in a picture of 640 x 640
            entries[:, 5:] = self.class_prior

    @property
    def class_prior(self) -> float:
        """The logit at which a new class starts. YOLOv5's loss never trains a lone class, so that starts as certain."""
        return math.log(0.6 / (self.opt.classes - 0.99999)) if self.opt.loss == "yolov5" else super().class_prior

    @property
    def gains(self) -> dict[str, float]:
        keys = ("box_gain", "obj_gain", "cls_gain") if self.opt.loss == "yolov5" else ()
        return {key: getattr(self.opt, key) for key in keys}

    def gain_scale(self, key: str, size: Size, heads: int = 3) -> float:
        """YOLOv5's objectness loss is a mean over the cells, and its class loss one over the classes."""
        return (
            {"box_gain": 1, "obj_gain": size[0] * size[1] / 640**2, "cls_gain": self.opt.classes / 80}[key] * 3 / heads
        )

    @classmethod
    def set_classes(cls, section: Section, classes: int) -> None:
        before = number_in(section, "classes", cls.Options.classes)
        if before != classes and section.options.get("loss") == "yolov5":
            gain = number_in(section, "cls_gain", cls.Options.cls_gain)
            section.options["cls_gain"] = f"{gain * classes / max(before, 1):.6g}"
        super().set_classes(section, classes)

    @property
    def focal(self) -> bool:
        return self.opt.focal_loss

    @property
    def costs_overlap(self) -> bool:
        return self.opt.show_details and self.opt.iou_loss != "mse"

    @property
    def cost_adds_up(self) -> bool:
        return self.opt.loss == "yolov5"

    def loss(self, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        return yolov5_loss(self, y, target) if self.opt.loss == "yolov5" else super().loss(y, target)

    def new_decoder(self, anchors: Floats, ctx: Context) -> DecodeYolo:
        return DecodeYolo(self.opt.classes, anchors, self.opt.scale_x_y, self.opt.new_coords)

    def box_delta(self, entries: Tensor, places: Places, truth: Tensor, weight: Tensor) -> Tensor:
        opt = self.opt
        weight = weight * opt.iou_normalizer
        if opt.iou_loss == "mse":
            growth = truth[:, 2:] / places.anchor
            sizes = growth.sqrt() / 2 if opt.new_coords else growth.log()
            wanted = torch.cat([truth[:, :2] * places.grid - places.cell, sizes], 1)
            return weight * (2 - truth[:, 2:3] * truth[:, 3:]) * (wanted - entries[:, :4])
        delta = iou_loss_delta(opt.iou_loss, self.boxes(entries, places), truth)
        if not opt.new_coords:
            delta[:, 2:] *= entries[:, 2:4].exp()
        return self._limited(weight * delta)
