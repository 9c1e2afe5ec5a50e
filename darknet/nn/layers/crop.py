from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.shape import Shape
from darknet.formats.options import inert, option
from darknet.graph.composites import CentreCrop
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Layer, LayerOptions
from darknet.nn.layers.registry import register_layer

_WHY = "set colour and rotation augmentation in [net]"


@register_layer("crop")
class Crop(Layer):
    """Cuts out the centre (in training, a random place) and maps 0..1 to -1..1."""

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
        return CentreCrop(self.opt.crop_height, self.opt.crop_width).output_shape(*inputs)

    def forward(self, x: Tensor) -> Tensor:
        h, w = self.opt.crop_height, self.opt.crop_width
        spare = x.shape[2] - h, x.shape[3] - w
        top, left = (int(torch.randint(n + 1, ())) if self.training else n // 2 for n in spare)
        y = x.detach()[:, :, top : top + h, left : left + w]
        if self.training and self.opt.flip and torch.rand(()) < 0.5:
            y = y.flip(3)
        return y if self.opt.noadjust else 2 * y - 1

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        y = g.emit(CentreCrop(self.opt.crop_height, self.opt.crop_width), *inputs)
        return y if self.opt.noadjust else g.affine(y, 2, -1)
