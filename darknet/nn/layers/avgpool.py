from torch import Tensor

from darknet.common.shape import Shape
from darknet.graph.ir import Graph, Mean, Node
from darknet.nn.layers.base import Layer, require_picture
from darknet.nn.layers.registry import register_layer


@register_layer("avgpool", "avg")
class AvgPool(Layer):
    """The mean of each channel."""

    gives_vector = True

    def output_shape(self, *inputs: Shape) -> Shape:
        require_picture(inputs[0])
        return Shape(inputs[0].c, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)

    def lower(self, g: Graph, *inputs: Node) -> Node:
        return g.emit(Mean(), inputs, self.output_shape(inputs[0].shape))
