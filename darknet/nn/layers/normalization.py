from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from darknet.common.limits import MAX_SIDE
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph.composites import LocalResponseNorm
from darknet.graph.ir import Node
from darknet.graph.operations import require_map
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Layer, LayerOptions
from darknet.nn.layers.registry import register_layer


@register_layer("normalization", "lrn")
class Normalization(Layer):
    """Local response normalisation across channels."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        size: int = option(5, "Channels in the window.", least=1, most=MAX_SIDE)
        alpha: float = option(1e-4, "The factor on the sum of squares.")
        beta: float = option(0.75, "The exponent.")
        kappa: float = option(1.0, "Added to the sum.")

    opt: Options

    def output_shape(self, *inputs: Shape) -> Shape:
        require_map(inputs[0])
        return inputs[0]

    def forward(self, x: Tensor) -> Tensor:
        size, squares = self.opt.size, x.square()
        sums = F.pad(squares, (0, 0, 0, 0, (size - 1) // 2, size // 2)).unfold(1, size, 1).sum(-1)
        if size // 2 < x.shape[1]:  # the C's running sum misses this channel from the start, on CPU and GPU alike
            sums = sums - squares[:, size // 2, None]
        return x * (self.opt.kappa + self.opt.alpha * sums) ** -self.opt.beta

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        opt = self.opt
        return g.emit(LocalResponseNorm(opt.size, opt.alpha, opt.beta, opt.kappa), *inputs)
