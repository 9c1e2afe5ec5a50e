from torch import Tensor

from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.base import Context, Layer, LayerOptions
from darknet.nn.layers.registry import register_layer


@register_layer("batchnorm")
class BatchNorm(Layer):
    """Batch normalisation on its own."""

    def __init__(self, opt: LayerOptions, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.affine = Affine(ctx.shape.c, True, ctx)
        self.affine.biases.requires_grad_(ctx.dialect.batchnorm_stores_bias)  # a bias that is not saved must stay 0

    def stored(self) -> list[Tensor]:
        statistics = self.affine.statistics()
        return [self.affine.biases, *statistics] if self.dialect.batchnorm_stores_bias else statistics

    def forward(self, x: Tensor) -> Tensor:
        return self.affine(x)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return self.affine.lower(g, inputs[0])
