"""`antialiasing=`: a layer runs at stride 1, and a fixed blur does the striding."""

from typing import Any

import torch
from torch import Tensor, nn

from darknet.common.dialect import AB
from darknet.common.shape import Shape, slide
from darknet.formats.options import option
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.ops.windows import convolve


def antialiasing_option() -> Any:
    return option(0, "Stride by a blur: 1 for 3 x 3, 2 for 2 x 2.", least=0, most=2, only=AB)


class Blur(nn.Module):
    kernel: Tensor

    def __init__(self, kind: int, channels: int, stride: tuple[int, int]) -> None:
        super().__init__()
        taps = torch.tensor([0.25, 0.5, 0.25] if kind == 1 else [0.5, 0.5])
        self.stride = stride
        self.padding = 1 if kind == 1 else 0
        self.register_buffer("kernel", torch.outer(taps, taps).repeat(channels, 1, 1, 1), persistent=False)

    def output_shape(self, x: Shape) -> Shape:
        return slide(x, x.c, self.kernel.shape[2], self.stride, 2 * self.padding)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.kernel, None, self.stride, self.padding, 1, len(self.kernel), training=self.training)

    def lower(self, g: GraphBuilder, x: Node) -> Node:
        return g.conv(x, self.kernel, self.stride, self.padding, groups=len(self.kernel))
