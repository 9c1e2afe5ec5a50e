from dataclasses import dataclass

from torch import Tensor

from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Layer, LayerOptions, activation_option
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.activations import activate


@register_layer("activation")
class Activation(Layer):
    """An activation on its own."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        activation: str = activation_option("linear")

    def describe(self) -> str:
        return self.opt.activation

    def forward(self, x: Tensor) -> Tensor:
        return activate(self.opt.activation, x)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.activate(inputs[0], self.opt.activation)
