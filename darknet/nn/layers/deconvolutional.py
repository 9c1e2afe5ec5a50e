from torch import Tensor

from darknet.common.dialect import PJ
from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.graph.ir import Node
from darknet.graph.operations import ConvTranspose, require_map
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.base import Context, Layer
from darknet.nn.layers.convolutional import KernelOptions, new_kernel
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.activations import activate
from darknet.nn.ops.windows import convolve


@register_layer("deconvolutional", "deconv", only=PJ)
class Deconvolutional(Layer):
    """Transposed convolution, then a bias or batch norm, then the activation."""

    Options = KernelOptions
    opt: KernelOptions

    def __init__(self, opt: KernelOptions, ctx: Context) -> None:
        super().__init__(opt, ctx)
        require_map(ctx.shape)
        self.weights = new_kernel(ctx.dialect, ctx.shape.c * opt.size**2, ctx.shape.c, opt.filters, opt.size, opt.size)
        self.affine = Affine(opt.filters, opt.batch_normalize, ctx)

    def output_shape(self, *inputs: Shape) -> Shape:
        h, w = ((n - 1) * self.opt.stride + self.opt.size - 2 * self.opt.margin for n in inputs[0][1:])
        if min(h, w) < 1:
            raise ShapeError(f"has more padding than its {inputs[0]} input allows")
        return Shape(self.opt.filters, h, w)

    def flops(self, *inputs: Shape) -> int:
        return 2 * self.weights[0].numel() * inputs[0].size

    def describe(self) -> str:
        return f"{self.opt.size}x{self.opt.size}/{self.opt.stride} {self.opt.activation}"

    def stored(self) -> list[Tensor]:
        return [self.affine.biases, *self.affine.statistics(), self.weights]

    def forward(self, x: Tensor) -> Tensor:
        y = convolve(x, self.weights, None, self.opt.stride, self.opt.margin, transposed=True, training=self.training)
        return activate(self.opt.activation, self.affine(y))

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        y = g.emit(ConvTranspose(g.array(self.weights), self.opt.stride, self.opt.margin), *inputs)
        return g.activate(self.affine.lower(g, y), self.opt.activation)
