from torch import Tensor

from darknet.common.dialect import AB
from darknet.graph.ir import Node
from darknet.graph.operations import AveragePool
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.maxpool import Pool, PoolOptions
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.windows import average_pool


@register_layer("local_avgpool", "local_avg", only=AB)
class LocalAvgPool(Pool):
    """The mean of each window, over the positions inside the picture."""

    Options = PoolOptions

    def forward(self, x: Tensor) -> Tensor:
        return average_pool(x, self.size, self.stride, self.padding)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.emit(AveragePool(self.size, self.stride, self.padding), *inputs)
