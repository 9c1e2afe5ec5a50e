from dataclasses import dataclass

from torch import Tensor

from darknet.common.dialect import AB
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.nn.layers.base import Context, activation_option
from darknet.nn.layers.recurrent import Recurrent, RecurrentOptions, State
from darknet.nn.layers.registry import register_layer


class Elman(Recurrent):
    """state = input(x) + self(state), y = output(state). Each block has its activation; the sum has none."""

    def _step(self, fed: dict[str, Tensor], state: State) -> State:
        new = fed["input"] + self._block("self", state[0])
        return (new + state[0] if self.opt.shortcut else new,)

    def forward(self, x: Tensor) -> Tensor:
        return self._over_time("output", self._unroll(x), self._steps_in(x))


@register_layer("rnn")
class Rnn(Elman):
    """A plain recurrent layer of three connected blocks."""

    @dataclass(frozen=True, kw_only=True)
    class Options(RecurrentOptions):
        output: int = option(1, "Outputs.", least=1)
        activation: str = activation_option("logistic")
        shortcut: bool = option(False, "Add the old state to the new one.")
        hidden: int = option(1, "The state's size (in pjreddie it is `output`).", least=1, only=AB)
        logistic: int = option(0, "The state block's activation: 1 logistic, 2 loggy.", least=0, most=2, only=AB)

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.state_channels = opt.hidden if ctx.dialect.rnn_has_hidden_size else opt.output
        self._reading = ["input"]
        of_state = (opt.activation, "logistic", "loggy")[opt.logistic]
        self._add_dense(ctx, "input", ctx.shape.size, self.state_channels, opt.activation)
        self._add_dense(ctx, "self", self.state_channels, self.state_channels, of_state)
        self._add_dense(ctx, "output", self.state_channels, opt.output, opt.activation)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self._flat_shape(inputs[0], self.opt.output, self.dialect.rnn_gives_picture)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).view(-1, *self.out_shape.dims)
