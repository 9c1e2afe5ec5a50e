from dataclasses import MISSING, dataclass

from torch import Tensor

from darknet.common.dialect import AB
from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph.ir import Node
from darknet.graph.operations import require_map
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, Layer, LayerOptions, activation_option
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.activations import activate


@dataclass(frozen=True, kw_only=True)
class ProductOptions(LayerOptions):
    from_: int = option(MISSING, "The layer to multiply; a negative number counts back.", key="from")
    activation: str = activation_option("linear")


@register_layer("sam", only=AB)
class Sam(Layer):
    """Multiplies an earlier layer by the previous one, value by value."""

    Options = ProductOptions

    def __init__(self, opt: ProductOptions, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.sources += (ctx.resolve("from", opt.from_),)

    def _factor_shape(self, x: Shape) -> Shape:
        return x

    def output_shape(self, *inputs: Shape) -> Shape:
        factor, x = inputs
        require_map(x)
        needed = self._factor_shape(x)
        if factor != needed:
            raise ShapeError(f"needs the previous layer to be {needed} to scale layer {self.sources[1]}, not {factor}")
        return x

    def describe(self) -> str:
        return str(self.sources[1])

    def forward(self, factor: Tensor, x: Tensor) -> Tensor:
        return activate(self.opt.activation, x * factor)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        factor, x = inputs
        return g.activate(g.multiply(x, factor), self.opt.activation)
