from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.formats.options import inert, option
from darknet.nn.layers.base import Layer, LayerOptions, require_picture
from darknet.nn.layers.registry import register_layer

_WHY = "set colour and rotation augmentation in [net]"


@register_layer("crop")
class Crop(Layer):
    """Cuts out the centre (in training, a random place) and maps 0..1 to -1..1."""

    _replayable = True

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        crop_height: int = option(1, "Output height.", least=1)
        crop_width: int = option(1, "Output width.", least=1)
        flip: bool = option(False, "Mirror half of the training mini-batches.")
        noadjust: bool = option(False, "Leave the values as they are.")
        angle: str = inert(_WHY)
        saturation: str = inert(_WHY, default="1")
        exposure: str = inert(_WHY, default="1")
        shift: str = inert(_WHY)

    opt: Options

    def output_shape(self, *inputs: Shape) -> Shape:
        x, h, w = inputs[0], self.opt.crop_height, self.opt.crop_width
        require_picture(x)
        if h > x.h or w > x.w:
            raise ShapeError(f"cannot cut {w} x {h} out of its {x} input")
        return Shape(x.c, h, w)

    def forward(self, x: Tensor) -> Tensor:
        h, w = self.opt.crop_height, self.opt.crop_width
        spare = x.shape[2] - h, x.shape[3] - w
        top, left = (int(torch.randint(n + 1, ())) if self.training else n // 2 for n in spare)
        y = x.detach()[:, :, top : top + h, left : left + w]
        if self.training and self.opt.flip and torch.rand(()) < 0.5:
            y = y.flip(3)
        return y if self.opt.noadjust else 2 * y - 1
