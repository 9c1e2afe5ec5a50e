from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph.composites import Flatten
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.base import Context, Layer, LayerOptions, activation_option, new_parameter
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.activations import activate


@register_layer("connected", "conn")
class Connected(Layer):
    """A matrix on the flattened input, then a bias or batch norm, then the activation."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        output: int = option(1, "Outputs.", least=1)
        batch_normalize: bool = option(False, "Batch normalisation in place of a plain bias.")
        activation: str = activation_option("logistic")

    opt: Options
    gives_vector = True

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.weights = new_parameter(opt.output, ctx.shape.size)
        spread = (2 / ctx.shape.size) ** 0.5
        with torch.no_grad():
            self.weights.uniform_(-spread, spread)
        self.affine = Affine(opt.output, opt.batch_normalize, ctx, ctx.dialect.connected_bn_momentum)

    def output_shape(self, *inputs: Shape) -> Shape:
        if inputs[0].size != self.weights.shape[1]:
            raise ShapeError(f"takes {self.weights.shape[1]} values, not {inputs[0]}; keep to the cfg's input size")
        return Shape(self.opt.output, 1, 1)

    def flops(self, *inputs: Shape) -> int:
        return 2 * self.weights.numel()

    def describe(self) -> str:
        return f"bn {self.opt.activation}" if self.opt.batch_normalize else self.opt.activation

    def stored(self) -> list[Tensor]:
        return [self.affine.biases, self.weights, *self.affine.statistics()]

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.affine.normalize else self.affine.biases
        y = F.linear(x.flatten(1), self.weights, bias)
        return activate(self.opt.activation, self.affine(y) if bias is None else y)[:, :, None, None]

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        (x,) = inputs
        pixel = x if x.shape == Shape(x.shape.size, 1, 1) else g.emit(Flatten(as_pixel=True), x)
        y = g.conv(pixel, g.array(self.weights)[:, :, None, None])
        return g.activate(self.affine.lower(g, y), self.opt.activation)
