from torch import Tensor

from darknet.common.dialect import AB
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Layer
from darknet.nn.layers.registry import register_layer


@register_layer("empty", "silence", only=AB)
class Empty(Layer):
    """Passes its input on."""

    def forward(self, x: Tensor) -> Tensor:
        return x

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return inputs[0]
