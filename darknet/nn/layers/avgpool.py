from torch import Tensor

from darknet.common.shape import Shape
from darknet.graph.ir import Node
from darknet.graph.operations import Mean
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Layer
from darknet.nn.layers.registry import register_layer


@register_layer("avgpool", "avg")
class AvgPool(Layer):
    """The mean of each channel."""

    gives_vector = True

    def output_shape(self, *inputs: Shape) -> Shape:
        return Mean().output_shape(*inputs)

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.emit(Mean(), *inputs)
