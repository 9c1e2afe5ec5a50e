from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.dialect import AB
from darknet.common.shape import Shape
from darknet.formats.options import inert, option
from darknet.graph.operations import require_map
from darknet.nn.layers.base import Context, activation_option
from darknet.nn.layers.recurrent import BlockKernelOptions, Recurrent, State
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.activations import ACTIVATIONS, activate


@register_layer("conv_lstm", only=AB)
class ConvLstm(Recurrent):
    """An LSTM of convolutions. Its u blocks read the input, w the last output and v the cell."""

    @dataclass(frozen=True, kw_only=True)
    class Options(BlockKernelOptions):
        activation: str = activation_option("linear")
        lstm_activation: str = option("tanh", "Takes the place of the LSTM's two tanh.", choices=ACTIVATIONS)
        peephole: bool = option(False, "The gates see the cell too.")
        bottleneck: bool = option(False, "One convolution of output and input together feeds the u blocks.")
        state_constrain: int | None = option(None, "The cell's limit; 0 for none, 32 * time_steps if absent.", least=0)
        time_normalizer: str = inert("gradients through time are the true ones", default="1")
        shortcut: str = inert("only Darknet's GPU build acts on it")

    opt: Options
    states = 2
    convolves = True

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        require_map(ctx.shape)
        inputs, outputs = ctx.shape.c, opt.output
        if opt.bottleneck and inputs != outputs:
            raise ctx.error(f"bottleneck=1 needs output={inputs}, its input's channels", "output")
        self.state_channels = outputs
        self._reading = [] if opt.bottleneck else ["uf", "ui", "ug", "uo"]
        self.cell_limit = 32 * self.time_steps if opt.state_constrain is None else opt.state_constrain
        channels: dict[str, int] = {}  # that each block reads, in the order of the .weights file
        if opt.peephole:
            channels |= dict.fromkeys(("vf", "vi", "vo"), outputs)
        if opt.bottleneck:
            channels["wf"] = inputs + outputs
        else:
            channels |= dict.fromkeys(("wf", "wi", "wg", "wo"), outputs)
        channels |= dict.fromkeys(("uf", "ui", "ug", "uo"), inputs)
        for name, count in channels.items():
            self._add_conv(ctx, name, count, outputs, opt.activation)

    def output_shape(self, *inputs: Shape) -> Shape:
        return inputs[0]._replace(c=self.opt.output)

    def _step(self, fed: dict[str, Tensor], state: State) -> State:
        output, cell = state
        squash = self.opt.lstm_activation
        if self.opt.bottleneck:
            narrowed = activate(squash, self._block("wf", torch.cat([output, fed["x"]], 1)))
            f, i, g, o = (self._block(f"u{gate}", narrowed) for gate in "figo")
        else:
            f, i, g, o = (fed[f"u{gate}"] + self._block(f"w{gate}", output) for gate in "figo")
        if self.opt.peephole:
            f, i = f + self._block("vf", cell), i + self._block("vi", cell)
        cell = f.sigmoid() * cell + i.sigmoid() * activate(squash, g)
        if self.opt.peephole:
            o = o + self._block("vo", cell)
        output = o.sigmoid() * activate(squash, cell)
        return output, cell.clamp(-self.cell_limit, self.cell_limit) if self.cell_limit else cell

    def forward(self, x: Tensor) -> Tensor:
        return self._unroll(x)
