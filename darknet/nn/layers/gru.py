from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.dialect import PJ
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.nn.layers.base import Context
from darknet.nn.layers.recurrent import Recurrent, RecurrentOptions, State
from darknet.nn.layers.registry import register_layer


@register_layer("gru")
class Gru(Recurrent):
    """A gated recurrent unit. Its u blocks read the input and its w blocks the state."""

    @dataclass(frozen=True, kw_only=True)
    class Options(RecurrentOptions):
        output: int = option(1, "Outputs.", least=1)
        tanh: bool = option(False, "tanh for the candidate state, in place of the logistic function.", only=PJ)

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.state_channels = opt.output
        self._reading = ["uz", "ur", "uh"]
        for name in ctx.dialect.gru_order:
            self._add_dense(ctx, name, ctx.shape.size if name in self._reading else opt.output, opt.output)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self._flat_shape(inputs[0], self.opt.output, False)

    def _step(self, fed: dict[str, Tensor], state: State) -> State:
        (old,) = state
        keep = (fed["uz"] + self._block("wz", old)).sigmoid()
        reset = (fed["ur"] + self._block("wr", old)).sigmoid()
        candidate = fed["uh"] + self._block("wh", reset * old)
        return (torch.lerp(candidate.tanh() if self.opt.tanh else candidate.sigmoid(), old, keep),)

    def forward(self, x: Tensor) -> Tensor:
        return self._unroll(x).flatten(1)
