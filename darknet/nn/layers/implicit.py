from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.dialect import AB
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph.composites import Constant
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, Layer, LayerOptions, new_parameter
from darknet.nn.layers.registry import register_layer


@register_layer("implicit", only=AB)
class Implicit(Layer):
    """Learned constants; the input gives only the batch size."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        filters: int = option(128, "Output channels.", least=1)
        atoms: int = option(1, "Output height.", least=1)
        mean: float = option(0.0, "The centre of the initial values.")
        std: float = option(0.2, "How far from it they may lie.", least=0)

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.weights = new_parameter(opt.filters, opt.atoms, 1)
        with torch.no_grad():
            self.weights.uniform_(opt.mean - opt.std, opt.mean + opt.std)

    def output_shape(self, *inputs: Shape) -> Shape:
        return Shape(*self.weights.shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.weights.repeat(len(x), 1, 1, 1)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.emit(Constant(g.array(self.weights)), *inputs)
