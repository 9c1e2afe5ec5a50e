from dataclasses import dataclass

from darknet.common.dialect import AB, PJ
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph.operations import require_map
from darknet.nn.layers.base import Context, activation_option
from darknet.nn.layers.recurrent import BlockKernelOptions
from darknet.nn.layers.registry import register_layer
from darknet.nn.layers.rnn import Elman


@register_layer("crnn")
class Crnn(Elman):
    """A plain recurrent layer of three convolutions."""

    @dataclass(frozen=True, kw_only=True)
    class Options(BlockKernelOptions):
        activation: str = activation_option("logistic")
        shortcut: bool = option(False, "Add the old state to the new one.")
        hidden: int = option(1, "The state's channels.", least=1, only=AB)
        hidden_filters: int | None = option(None, "The state's channels.", least=1, only=PJ)
        output_filters: int | None = option(None, "Output channels.", least=1, only=PJ)

    convolves = True

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        require_map(ctx.shape)
        self.state_channels = opt.hidden_filters or opt.hidden
        self._reading = ["input"]
        self._filters = opt.output_filters or opt.output
        self._add_conv(ctx, "input", ctx.shape.c, self.state_channels, opt.activation)
        self._add_conv(ctx, "self", self.state_channels, self.state_channels, opt.activation)
        self._add_conv(ctx, "output", self.state_channels, self._filters, opt.activation)

    def output_shape(self, *inputs: Shape) -> Shape:
        return inputs[0]._replace(c=self._filters)
