"""What the recurrent layers share: time-major rows, carried state, and blocks that are layers themselves."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from darknet.common.dialect import AB, PJ
from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.nn.layers.base import Context, Layer, LayerOptions
from darknet.nn.layers.connected import Connected
from darknet.nn.layers.convolutional import Convolutional

State = tuple[Tensor, ...]


@dataclass(frozen=True, kw_only=True)
class RecurrentOptions(LayerOptions):
    batch_normalize: bool = option(False, "Batch normalisation in each block.")


@dataclass(frozen=True, kw_only=True)
class BlockKernelOptions(RecurrentOptions):
    """The convolutions inside crnn and conv_lstm."""

    output: int = option(1, "Output channels.", least=1, only=AB)
    size: int = option(3, "The kernels' side.", least=1, only=AB)
    stride: int = option(1, "Must leave the state's size unchanged.", least=1, only=AB)
    dilation: int = option(1, "The spacing of the kernels' taps.", least=1, only=AB)
    groups: int = option(1, "Channel groups.", least=1, only=AB)
    pad: bool = option(False, "Pad by size // 2.", only=AB, defaults={PJ: True})
    padding: int = option(0, "Zeros on each side.", least=0, only=AB)
    xnor: bool = option(False, "Binary filters and inputs.", only=AB)


class Recurrent(Layer):
    """Row t * batch + b is step t of sequence b. Inference carries the state over; training starts it at zero."""

    states = 1  # tensors in the state
    convolves = False  # the blocks are convolutions, and the state is a picture

    def __init__(self, opt: Any, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.time_steps = ctx.net_options.time_steps
        self.blocks = nn.ModuleDict()  # in the order of the .weights file
        self._reading: list[str] = []  # the blocks that read the input, not the state
        self._state: State | None = None
        self.state_channels = 0

    def _add_dense(self, ctx: Context, name: str, inputs: int, outputs: int, activation: str = "linear") -> None:
        opt = Connected.Options(output=outputs, activation=activation, batch_normalize=self.opt.batch_normalize)
        self.blocks[name] = Connected(opt, replace(ctx, shape=Shape(inputs)))

    def _add_conv(self, ctx: Context, name: str, inputs: int, outputs: int, activation: str) -> None:
        keys = ("size", "stride", "dilation", "groups", "pad", "padding", "xnor", "batch_normalize")
        opt = Convolutional.Options(filters=outputs, activation=activation, **{k: getattr(self.opt, k) for k in keys})
        shape = ctx.shape._replace(c=inputs)
        self.blocks[name] = block = Convolutional(opt, replace(ctx, shape=shape))
        if block.output_shape(shape)[1:] != shape[1:]:
            raise ShapeError("must keep its input's width and height; use an odd size, stride=1 and pad=1")

    def _layers(self) -> list[Layer]:
        return [block for block in self.blocks.values() if isinstance(block, Layer)]

    def _block(self, name: str, x: Tensor) -> Tensor:
        return self.blocks[name].call_without_tape(x)  # type: ignore[operator]

    def _flat_shape(self, x: Shape, outputs: int, picture: bool) -> Shape:
        self.blocks[self._reading[0]].output_shape(x)  # type: ignore[operator]
        return Shape(outputs, 1, 1) if picture else Shape(outputs)

    def stored(self) -> list[Tensor]:
        return [array for block in self._layers() for array in block.stored()]

    def flops(self, *inputs: Shape) -> int:
        positions = inputs[0].h * inputs[0].w if self.convolves else 1
        return 2 * positions * sum(p.numel() for p in self.parameters() if p.dim() > 1)

    def reset_state(self) -> None:
        self._state = None

    def _step(self, fed: dict[str, Tensor], state: State) -> State:
        """Computes the next state, whose first tensor is the step's output.

        `fed` has the results of the blocks that read the input, and the input itself as "x".
        """
        raise NotImplementedError

    def _over_time(self, name: str, x: Tensor, steps: int) -> Tensor:
        """Runs a block on all steps at once, unless batch norm must take its statistics step by step."""
        if self.training and self.opt.batch_normalize:
            return torch.cat([self._block(name, part) for part in x.chunk(steps)])
        return self._block(name, x)

    def _steps_in(self, x: Tensor) -> int:
        if len(x) > 1 and len(x) % self.time_steps:
            problem = f"got {len(x)} rows, which is not a multiple of time_steps={self.time_steps}"
            raise self.cfg_error(f"{problem}; set net.time_steps to the sequences' length")
        return min(self.time_steps, len(x))

    def _unroll(self, x: Tensor) -> Tensor:
        steps = self._steps_in(x)
        fed = {name: self._over_time(name, x, steps).chunk(steps) for name in self._reading} | {"x": x.chunk(steps)}
        sample = next(iter(fed.values()))[0]
        zero = sample.new_zeros(len(sample), self.state_channels, *sample.shape[2:])
        state = (zero,) * self.states
        if not self.training and self._state is not None and self._state[0].shape == zero.shape:
            state = tuple(carried.to(zero).clone() for carried in self._state)  # a copy is valid in any grad mode
        outputs = []
        for t in range(steps):
            state = self._step({name: parts[t] for name, parts in fed.items()}, state)
            outputs.append(state[0])
        self._state = None if self.training else tuple(tensor.detach() for tensor in state)
        return torch.cat(outputs)
