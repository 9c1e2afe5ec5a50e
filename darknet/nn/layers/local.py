from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet.common.errors import ShapeError
from darknet.common.shape import Shape, slide
from darknet.formats.options import option
from darknet.graph.composites import LocalConv
from darknet.graph.ir import Node
from darknet.graph.operations import require_map
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, Layer, LayerOptions, activation_option, new_parameter
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.activations import activate


@register_layer("local")
class Local(Layer):
    """Convolution with a kernel and a bias of its own at every position."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        filters: int = option(1, "Output channels.", least=1)
        size: int = option(1, "The kernel's side.", least=1)
        stride: int = option(1, "The step between windows.", least=1)
        pad: int = option(0, "Zeros on each side: 0, or (size - 1) / 2.", least=0)
        activation: str = activation_option("logistic")

    opt: Options

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        require_map(ctx.shape)
        if opt.pad and 2 * opt.pad != opt.size - 1:
            raise ctx.error(f"pad={opt.pad} needs size={2 * opt.pad + 1}; Darknet reads out of bounds otherwise", "pad")
        self._takes = ctx.shape
        self._gives = slide(ctx.shape, opt.filters, opt.size, (opt.stride,) * 2, 2 * opt.pad)
        fan_in = ctx.shape.c * opt.size**2
        self.weights = new_parameter(self._gives.h * self._gives.w, opt.filters, fan_in)
        with torch.no_grad():
            self.weights.uniform_(-1, 1).mul_((2 / fan_in) ** 0.5)
        self.biases = nn.Parameter(self.weights.new_zeros(self._gives.size))

    def output_shape(self, *inputs: Shape) -> Shape:
        if inputs[0] != self._takes:
            raise ShapeError(f"takes {self._takes}, not {inputs[0]}; keep to the cfg's input size")
        return self._gives

    def flops(self, *inputs: Shape) -> int:
        return 2 * self.weights.numel()

    def describe(self) -> str:
        return f"{self.opt.size}x{self.opt.size}/{self.opt.stride} {self.opt.activation}"

    def stored(self) -> list[Tensor]:
        return [self.biases, self.weights]

    def forward(self, x: Tensor) -> Tensor:
        windows = F.unfold(x, self.opt.size, padding=self.opt.pad, stride=self.opt.stride)
        y = torch.einsum("pfk,bkp->bfp", self.weights, windows).flatten(1) + self.biases
        return activate(self.opt.activation, y.view(-1, *self._gives))

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        opt, bias = self.opt, g.array(self.biases).reshape(self._gives)
        y = g.emit(LocalConv(g.array(self.weights), bias, self._takes, opt.size, opt.stride, opt.pad), *inputs)
        return g.activate(y, opt.activation)
