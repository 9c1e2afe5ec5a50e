from dataclasses import dataclass

from torch import Tensor

from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.nn.layers.base import Context
from darknet.nn.layers.recurrent import Recurrent, RecurrentOptions, State
from darknet.nn.layers.registry import register_layer


@register_layer("lstm")
class Lstm(Recurrent):
    """Long short-term memory. Its u blocks read the input and its w blocks the last output."""

    @dataclass(frozen=True, kw_only=True)
    class Options(RecurrentOptions):
        output: int = option(1, "Outputs.", least=1)

    states = 2

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.state_channels = opt.output
        self._reading = ["uf", "ui", "ug", "uo"]
        for name in ctx.dialect.lstm_order:
            self._add_dense(ctx, name, ctx.shape.size if name in self._reading else opt.output, opt.output)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self._flat_shape(inputs[0], self.opt.output, self.dialect.rnn_gives_picture)

    def _step(self, fed: dict[str, Tensor], state: State) -> State:
        output, cell = state
        f, i, g, o = (fed[f"u{gate}"] + self._block(f"w{gate}", output) for gate in "figo")
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell

    def forward(self, x: Tensor) -> Tensor:
        return self._unroll(x).view(-1, *self.out_shape.dims)
