from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from darknet.common.dialect import AB
from darknet.common.limits import MAX_SIDE
from darknet.common.shape import Shape, slide
from darknet.formats.options import option
from darknet.graph.composites import ChannelMax
from darknet.graph.ir import Node
from darknet.graph.operations import require_map
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, Layer, LayerOptions
from darknet.nn.layers.blur import Blur, antialiasing_option
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.windows import max_pool


@dataclass(frozen=True, kw_only=True)
class PoolOptions(LayerOptions):
    stride: int = option(1, "The step between windows.", least=1)
    size: int | None = option(None, "The window's side; `stride` if absent.", least=1, most=MAX_SIDE)
    padding: int | None = option(None, "The total of both sides; size - 1 if absent.", least=0)
    stride_x: int | None = option(None, "The horizontal stride; `stride` if absent.", least=1, only=AB)
    stride_y: int | None = option(None, "The vertical stride; `stride` if absent.", least=1, only=AB)


class Pool(Layer):
    """The window that maxpool and local_avgpool share."""

    def __init__(self, opt: PoolOptions, ctx: Context) -> None:
        super().__init__(opt, ctx)
        require_map(ctx.shape)
        self.size = opt.size or opt.stride
        self.stride = (opt.stride_y or opt.stride, opt.stride_x or opt.stride)
        self.padding = self.size - 1 if opt.padding is None else opt.padding
        if (self.padding + 1) // 2 >= self.size:
            raise ctx.error(f"padding={self.padding} puts whole windows outside the picture; lower it", "padding")

    def output_shape(self, *inputs: Shape) -> Shape:
        return slide(inputs[0], inputs[0].c, self.size, self.stride, self.padding)

    def flops(self, *inputs: Shape) -> int:
        return self.size**2 * self.output_shape(*inputs).size

    def describe(self) -> str:
        return f"{self.size}x{self.size}/{self.stride[1]}"


@register_layer("maxpool", "max")
class MaxPool(Pool):
    """The maximum of each window, or across channels."""

    @dataclass(frozen=True, kw_only=True)
    class Options(PoolOptions):
        antialiasing: int = antialiasing_option()
        maxpool_depth: bool = option(False, "Pool across channels instead.", only=AB)
        out_channels: int = option(1, "With maxpool_depth: channel g pools g, g + out_channels, ...", least=1, only=AB)

    opt: Options

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        if opt.maxpool_depth and opt.out_channels > ctx.shape.c:
            raise ctx.error(f"out_channels={opt.out_channels} exceeds the {ctx.shape.c} input channels", "out_channels")
        channels = opt.out_channels if opt.maxpool_depth else ctx.shape.c
        self.blur = Blur(opt.antialiasing, channels, self.stride) if opt.antialiasing else None
        if self.blur:
            self.stride = (1, 1)

    def output_shape(self, *inputs: Shape) -> Shape:
        shape = inputs[0]._replace(c=self.opt.out_channels) if self.opt.maxpool_depth else super().output_shape(*inputs)
        return self.blur.output_shape(shape) if self.blur else shape

    def forward(self, x: Tensor) -> Tensor:
        if self.opt.maxpool_depth:
            padded = F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % self.opt.out_channels), value=float("-inf"))
            y = padded.unflatten(1, (-1, self.opt.out_channels)).max(1).values
        else:
            y = max_pool(x, self.size, self.stride, self.padding)
        return y if self.blur is None else self.blur(y)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        if self.opt.maxpool_depth:
            y = g.emit(ChannelMax(self.opt.out_channels), *inputs)
        else:
            y = g.max_pool(inputs[0], self.size, self.stride, self.padding)
        return self.blur.lower(g, y) if self.blur else y
