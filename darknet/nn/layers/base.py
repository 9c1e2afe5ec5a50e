"""What every layer has: options, a shape rule, stored arrays, the three hooks, and a lowering."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from darknet.common.dialect import AB, PJ, Dialect
from darknet.common.errors import DarknetError
from darknet.common.locks import ForkSafeLock
from darknet.common.shape import Shape
from darknet.formats.cfg import Section
from darknet.formats.net_options import NetOptions
from darknet.formats.options import Reader, inert, option, section_error
from darknet.formats.paths import find_for_cfg, is_file
from darknet.graph.ir import Node
from darknet.graph.operations import LayerCall
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.budget import new_parameter as new_parameter
from darknet.nn.ops.activations import ACTIVATIONS
from darknet.nn.optim.optimizer import Slot, UpdateArgs, apply_update

_MODE_LOCK = ForkSafeLock()


def activation_option(default: str) -> Any:
    return option(default, "The activation function.", choices=ACTIVATIONS)


@dataclass(frozen=True, kw_only=True)
class LayerOptions:
    """The keys that every layer takes."""

    learning_rate: float = option(1.0, "A factor on this layer's rate.", least=0)
    stopbackward: int = option(0, "No gradient for this layer or earlier ones; above 1, until that update.", least=0)
    onlyforward: bool = option(False, "No gradient for or through this layer (pjreddie: detection layers only).")
    dontload: bool = option(False, "The weights file has nothing for this layer.")
    dontloadscales: bool = option(False, "The weights file has no batch-norm scales or statistics for this layer.")
    dontsave: bool = option(False, "Leave this layer out of saved weights.", only=PJ)
    truth: bool = option(False, "This layer's output is the truth for later loss layers.", only=PJ)
    smooth: str = inert("smoothing of deltas is not implemented", PJ)
    clip: float = option(0.0, "Clamp kernels to this size after each update.", least=0, only=AB)
    dont_update: int = option(0, "Leave the weights alone up to this update.", least=0, only=AB)
    burnin_update: int = option(0, "Leave the weights alone for this many burn-in periods.", least=0, only=AB)
    train_only_bn: bool = option(False, "This layer and earlier ones only update batch-norm statistics.", only=AB)


@dataclass(frozen=True, slots=True)
class Context:
    """What a layer may ask about while it is built."""

    index: int
    shape: Shape  # the previous layer's output
    layers: Sequence[Layer]  # the earlier ones
    dialect: Dialect
    net_options: NetOptions  # what [net] says
    section: Section  # that the layer is built from
    _reader: Reader

    def error(self, message: str, key: str | None = None) -> DarknetError:
        """An error that points at the key's line, or at the section's."""
        return section_error(self.section, key, message)

    def warn(self, message: str, key: str | None = None) -> None:
        """A warning that points at the key's line, or at the section's."""
        self._reader.note(self.section, key, message)

    def resolve(self, key: str, reference: int) -> int:
        """The index of the earlier layer that a cfg means: negative counts back from this one."""
        index = reference + self.index if reference < 0 else reference
        if index < 0:
            raise self.error(f"{key}={reference} reaches before layer 0; this is layer {self.index}", key)
        if index >= self.index:
            raise self.error(f"{key}={reference} is not an earlier layer; this is layer {self.index}", key)
        return index

    def file(self, key: str, name: str) -> Path:
        """A file that the cfg names, which must exist."""
        path = find_for_cfg(self.section.path, name)
        if not is_file(path):
            raise self.error(f"{key}={name} is not in the working folder, the cfg's folder or its parent", key)
        return path


class Layer(nn.Module):
    """One section of a cfg. A subclass needs `forward`; everything else has a default.

    A *delta* is minus the gradient, summed over the batch.
    """

    Options: ClassVar[type[LayerOptions]] = LayerOptions
    opt: Any
    kind: str = ""  # the section's name, without aliases
    in_place: ClassVar[bool] = False  # in training, later readers of the previous layer see this one's output
    in_c_darknet: ClassVar[bool] = True
    gives_vector: ClassVar[bool] = False  # as the network's result, a c x 1 x 1 output is (batch, c)

    def __init_subclass__(cls) -> None:
        if "forward" in vars(cls) and "lower" not in vars(cls):  # an inherited lowering would describe another forward
            cls.lower = Layer.lower  # type: ignore[method-assign]

    def __init__(self, opt: Any, ctx: Context) -> None:
        super().__init__()
        self.opt, self.index, self.line, self.dialect = opt, ctx.index, ctx.section.line, ctx.dialect
        self.sources: tuple[int, ...] = (ctx.index - 1,)  # the layers that it reads; -1 is the network's input
        self.out_shape = ctx.shape  # at the cfg's size; the network sets it from `output_shape`
        self.cfg_path = ctx.section.path
        self.depth_factor = 1.0  # on its rate; the network's builder sets it from [net] first_layer_rate
        self._clip = opt.clip or ctx.net_options.clip
        self.optimizer_state: dict[str, dict[str, Tensor]] = {}  # by parameter
        self._evaluators, self._paused = 0, list[nn.Module]()
        self.tape: tuple[tuple[Tensor, ...], Tensor] | None = None  # the call that `backward` goes back through

    @property
    def outputs(self) -> int:
        """Values per row."""
        return self.out_shape.size

    def output_shape(self, *inputs: Shape) -> Shape:
        """The shape rule. Raise ShapeError for inputs that the layer cannot take."""
        return inputs[0]

    def flops(self, *inputs: Shape) -> int:
        """Operations per row, counted as Darknet counts them."""
        return 0

    def describe(self) -> str:
        """A few words for the layer table."""
        return ""

    def extra_repr(self) -> str:
        return self.describe()

    def stored(self) -> list[Tensor]:
        """The layer's arrays in a .weights file, in order. Loading writes into them, so they may be views."""
        return [tensor for tensor in self.state_dict(keep_vars=True).values() if tensor.is_floating_point()]

    def arrays_to_load(self) -> list[Tensor]:
        """`stored`, less what the cfg says that the file leaves out."""
        arrays = [] if self.opt.dontload else self.stored()
        if self.opt.dontloadscales:
            named = self.state_dict(keep_vars=True).items()
            skipped = {id(t) for name, t in named if name.endswith(("scales", "rolling_mean", "rolling_variance"))}
            arrays = [array for array in arrays if id(array) not in skipped]
        return arrays

    def reset_state(self) -> None:
        """Forget what a recurrent layer carries from one call to the next."""

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        """Describe inference as operations of the graph. By default that is a call of `forward`, which needs torch."""
        return g.emit(LayerCall(Shape(*self.output_shape(*(node.shape for node in inputs)))), *inputs)

    def cfg_error(self, message: str) -> DarknetError:
        """An error that names the layer, and points at its line in the cfg."""
        return DarknetError(f"[{self.kind}] {message}", self.cfg_path, self.line)

    def forward_in_eval_mode(self, *inputs: Tensor) -> Tensor:
        """Runs `forward` in eval mode, whichever mode the layer is in."""
        with self._evaluating():
            return self.forward(*inputs)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Keeps the layer in eval mode for as long as any thread is inside the block."""
        with _MODE_LOCK:
            self._evaluators += 1
            for module in self.modules():
                if module.training:
                    module.training = False
                    self._paused.append(module)
        try:
            yield
        finally:
            with _MODE_LOCK:
                self._evaluators -= 1
                while self._paused and not self._evaluators:
                    self._paused.pop().training = True

    # The hooks

    def call_without_tape(self, *inputs: Tensor) -> Tensor:
        """The call that a network makes: `forward` with PyTorch's own hooks, and nothing remembered."""
        return super().__call__(*inputs)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Called on its own in training, a layer remembers the call for `backward`."""
        if not (self.training and torch.is_grad_enabled()) or torch.compiler.is_compiling():
            return self.call_without_tape(*inputs)
        # Aliases keep `backward` to this layer even where one input was computed from another.
        aliases = tuple(x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs)
        output = self.call_without_tape(*aliases)
        self.tape = aliases, output
        return output

    def backward(self, delta: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Turn the output's delta into the input's (a tuple for several), and add to the parameters' `grad`."""
        inputs, output = self._take_tape()
        parameters = [p for p in self.parameters() if p.requires_grad]
        found: Sequence[Tensor | None] = [None] * (len(inputs) + len(parameters))
        if output.requires_grad:
            found = torch.autograd.grad(output, [*inputs, *parameters], delta.reshape_as(output), allow_unused=True)
        for parameter, own in zip(parameters, found[len(inputs) :], strict=True):
            if own is not None:
                parameter.grad = -own if parameter.grad is None else parameter.grad - own
        deltas = tuple(torch.zeros_like(x) if d is None else d for x, d in zip(inputs, found, strict=False))
        return deltas[0] if len(deltas) == 1 else deltas

    def update(self, args: UpdateArgs) -> None:
        """Apply Darknet's rule to this layer's parameters, and clear their gradients."""
        apply_update(self.parameter_slots(), args)

    def _take_tape(self) -> tuple[tuple[Tensor, ...], Tensor]:
        tape, self.tape = self.tape, None
        if tape is None:
            raise DarknetError(
                f"layer {self.index} has no call to go back through; call layer(x) in training mode first"
            )
        return tape

    def parameter_slots(self) -> list[Slot]:
        """The parameters that this layer updates, each with its settings and its optimiser state."""
        return [
            Slot(
                parameter,
                self.optimizer_state.setdefault(name, {}),
                self.opt.learning_rate * self.depth_factor,
                self._clip,
                "bias" in name,
            )
            for name, parameter in self.named_parameters()
            if parameter.requires_grad
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "tape": None}
