from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from darknet.common.shape import Shape, slide
from darknet.formats.options import option, own
from darknet.graph import operations as ops
from darknet.graph.composites import PixelShuffle
from darknet.graph.ir import Node
from darknet.graph.operations import require_map
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, Layer, LayerOptions
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.arrays import TORCH


@register_layer("upsample")
class Upsample(Layer):
    """Repeats each pixel, or with a negative stride sums each block."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        stride: int = option(2, "The factor on height and width.")
        scale: float = option(1.0, "The factor on the values.")
        shuffle: bool = own(False, "Each pixel's channels are shared out among its block, and not repeated.")

    opt: Options

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        require_map(ctx.shape)
        if not opt.stride:
            raise ctx.error("stride=0 is no factor; use 2 to double the size", "stride")
        self._shuffle = PixelShuffle(opt.stride) if opt.shuffle else None

    def output_shape(self, *inputs: Shape) -> Shape:
        x, k = inputs[0], self.opt.stride
        if self._shuffle:
            return self._shuffle.output_shape(x)
        return Shape(x.c, x.h * k, x.w * k) if k > 0 else slide(x, x.c, -k, (-k, -k), 0)

    def describe(self) -> str:
        return f"x{self.opt.stride}" if self.opt.stride > 0 else f"/{-self.opt.stride}"

    def forward(self, x: Tensor) -> Tensor:
        k = self.opt.stride
        if self._shuffle:
            y = self._shuffle.compute(TORCH, [x], [Shape(*x.shape[1:])])
        else:
            y = F.interpolate(x, scale_factor=float(k)) if k > 0 else F.avg_pool2d(x, -k, divisor_override=1)
        return y if self.opt.scale == 1 else y * self.opt.scale

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        k = self.opt.stride
        if k > 0:
            return g.affine(g.emit(self._shuffle or ops.Upsample(k), *inputs), self.opt.scale)
        return g.affine(g.emit(ops.AveragePool(-k, (-k, -k), 0), *inputs), self.opt.scale * k**2)
