from dataclasses import MISSING, dataclass

from torch import Tensor

from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph import attention
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, Layer, LayerOptions
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.arrays import TORCH


@register_layer("attention")
class Attention(Layer):
    """Self-attention over all positions, with no weights of its own. The previous layer gives the values.

    Position i gets the mean of all values, weighted by the softmax over j of query i times key j, over the root of a
    key's size. C Darknet has no such section.
    """

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        keys: int = option(MISSING, "The layer whose first half of channels are the queries, and the second the keys.")
        heads: int = option(1, "Each takes an equal part of the queries, the keys and the values.", least=1)

    opt: Options
    in_c_darknet = False

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.sources = ctx.index - 1, ctx.resolve("keys", opt.keys)
        self._op = attention.Attention(opt.heads)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self._op.output_shape(*inputs)

    def flops(self, *inputs: Shape) -> int:
        values, queries_and_keys = inputs
        return 2 * (values.h * values.w) ** 2 * (values.c + queries_and_keys.c // 2)

    def describe(self) -> str:
        return f"{self.opt.heads} heads, keys {self.sources[1]}"

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._op.compute(TORCH, inputs, [Shape(*x.shape[1:]) for x in inputs])

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.emit(self._op, *inputs)
