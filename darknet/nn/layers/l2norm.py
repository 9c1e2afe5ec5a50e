from torch import Tensor
from torch.nn import functional as F

from darknet.common.dialect import PJ
from darknet.graph.composites import L2Normalize
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Layer
from darknet.nn.layers.registry import register_layer


@register_layer("l2norm", only=PJ)
class L2Norm(Layer):
    """Scales each pixel's channels to unit length."""

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=1, eps=1e-20)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.emit(L2Normalize(), *inputs)
