from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from darknet.common.dialect import PJ
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph import composites
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Layer, LayerOptions
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.arrays import TORCH


@dataclass(frozen=True, kw_only=True)
class BlockOptions(LayerOptions):
    stride: int = option(1, "The side of the blocks that become channels.", least=1)
    reverse: bool = option(False, "Turn channels into blocks instead.")


class Rearrangement(Layer):
    """What reorg and reorg3d share. They differ in the order of the result's values."""

    def operation(self) -> composites.Reorg:
        raise NotImplementedError

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.operation().output_shape(*inputs)

    def describe(self) -> str:
        return f"{'x' if self.opt.reverse else '/'}{self.opt.stride}"

    def forward(self, x: Tensor) -> Tensor:
        return self.operation().compute(TORCH, [x], [Shape(*x.shape[1:])])

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.emit(self.operation(), *inputs)


@register_layer("reorg")
class Reorg(Rearrangement):
    """YOLOv2's passthrough. It has space-to-depth's shape but another order, which trained weights depend on."""

    @dataclass(frozen=True, kw_only=True)
    class Options(BlockOptions):
        flatten: bool = option(False, "Put the channels last instead.", only=PJ)
        extra: int = option(0, "Append this many zeros to the flattened input instead.", least=0, only=PJ)

    def operation(self) -> composites.Reorg:
        return composites.Reorg(self.opt.stride, self.opt.reverse, "channels_last" if self.opt.flatten else "yolov2")

    def output_shape(self, *inputs: Shape) -> Shape:
        return Shape(inputs[0].size + self.opt.extra) if self.opt.extra else super().output_shape(*inputs)

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x.flatten(1), (0, self.opt.extra)) if self.opt.extra else super().forward(x)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        if self.opt.extra:
            return g.emit(composites.AppendZeros(self.opt.extra), g.flatten(inputs[0]))
        return super().lower(g, *inputs)
