from torch import Tensor

from darknet.dialect import AB
from darknet.graph.ir import Graph, Node
from darknet.layers.base import Layer
from darknet.layers.registry import register_layer


@register_layer("empty", "silence", only=AB)
class Empty(Layer):
    """Passes its input on."""

    def forward(self, x: Tensor) -> Tensor:
        return x

    def lower(self, g: Graph, *inputs: Node) -> Node:
        return inputs[0]
