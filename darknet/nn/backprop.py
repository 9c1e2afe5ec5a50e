"""The passes through a network's layers: forward, backward and the update. Fused, or one by one through the hooks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from darknet.common.shape import Shape
from darknet.formats.net_options import NetOptions
from darknet.nn.heads.base import Head
from darknet.nn.layers.base import Layer
from darknet.nn.layers.loss_layer import LossLayer, Target, measure_losses
from darknet.nn.optim.optimizer import UpdateArgs, apply_update

FastForward = Callable[[Layer, Sequence[Tensor]], Tensor]  # from a layer and its inputs to its output, under autograd


def _as_tuple(deltas: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (deltas,) if isinstance(deltas, Tensor) else tuple(deltas)


class _ThroughHook(torch.autograd.Function):
    """Makes autograd go through a layer's own `backward`. The parameters come along so that it is called at all."""

    @staticmethod
    def forward(ctx: Any, layer: Layer, *tensors: Tensor) -> Tensor:
        with torch.enable_grad():
            output = layer(*(x.detach() for x in tensors[: len(layer.sources)]))
        ctx.layer, ctx.count = layer, len(tensors)
        ctx.tape, layer.tape = layer.tape, None
        ctx.zero = output.new_zeros(()).expand_as(output)
        ctx.set_materialize_grads(False)
        return output.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        layer = ctx.layer
        layer.tape, ctx.tape = ctx.tape, None
        if gradient is None and type(layer).backward is LossLayer.backward:  # spares three passes over a head's map
            deltas = layer.take_own_deltas()
        else:
            deltas = _as_tuple(layer.backward(-(ctx.zero if gradient is None else gradient)))
        layer.tape = None
        for_parameters = [None] * (ctx.count - len(deltas))  # the hook has set their gradients itself
        return None, *(-delta for delta in deltas), *for_parameters


class _Root(torch.autograd.Function):
    """Starts the backward pass with no gradient, so that the loss layers give their own deltas."""

    @staticmethod
    def forward(ctx: Any, *outputs: Tensor) -> Tensor:
        ctx.count = len(outputs)
        return outputs[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[None, ...]:
        return (None,) * ctx.count


class Accelerator:
    """Faster forms of some layers' training, which a backend applies to a network from outside. This one has none."""

    @contextmanager
    def mini_batch(
        self, layers: Sequence[Layer], like: Tensor, sizes: object, half: bool = False
    ) -> Iterator[FastForward | None]:
        """Wraps the passes of one mini-batch, and yields the fast forward function, if there is one.

        `like` has the weights' device and type. `sizes` differs between mini-batches that need different memory.
        `half` allows 16-bit arithmetic.
        """
        yield None

    def release_memory(self) -> None:
        """Let go of what is kept from one step to the next."""


def call_layer(
    layer: Layer, inputs: Sequence[Tensor], losses: bool = False, fast_forward: FastForward | None = None
) -> Tensor:
    """A layer's output under autograd. A loss layer's hook counts only when Darknet's `losses` are in play."""
    hooked = type(layer).backward is not Layer.backward and (losses or not isinstance(layer, LossLayer))
    if hooked and layer.training and torch.is_grad_enabled():
        return _ThroughHook.apply(layer, *inputs, *layer.parameters())
    return fast_forward(layer, inputs) if fast_forward else layer.call_without_tape(*inputs)


def walk(
    layers: Sequence[Layer], x: Tensor, run: Callable[[Layer, list[Tensor]], Tensor], keep: Collection[int] = ()
) -> dict[int, Tensor]:
    """Run each layer on its sources. An output is dropped after its last reader, unless its index is in `keep`."""
    last_reader = {source: layer.index for layer in layers for source in layer.sources}
    values = {-1: x}
    for layer in layers:
        values[layer.index] = run(layer, [values[source] for source in layer.sources])
        if layer.in_place and layer.training:
            values[layer.index - 1] = values[layer.index]
        for source in layer.sources:
            if last_reader[source] == layer.index and source not in keep:
                values.pop(source, None)
    return values


def frozen_layers(layers: Sequence[Layer], net: NetOptions) -> int:
    """How many layers at the front do not decay, and by default keep their batch-norm statistics."""
    stops = [layer.index for layer in layers if layer.opt.stopbackward == 1 and layer.dialect.stopbackward_freezes]
    return max([net.freeze, *stops])


def passes_gradient(layers: Sequence[Layer], net: NetOptions, iteration: int) -> list[bool]:
    """For each layer, whether it takes part in the backward pass, given freeze, stopbackward and onlyforward."""

    def stops(layer: Layer) -> bool:
        until = layer.opt.stopbackward
        return until == 1 or until > (iteration if layer.dialect.stopbackward_freezes else 0)

    def cut(layer: Layer) -> bool:
        return layer.opt.onlyforward and (layer.dialect.onlyforward_cuts_gradient or isinstance(layer, Head))

    stop = max([net.freeze - 1, *(layer.index for layer in layers if stops(layer))])
    return [layer.index > stop and not cut(layer) for layer in layers]


def loss_layers(layers: Sequence[Layer]) -> list[int]:
    return [layer.index for layer in layers if isinstance(layer, LossLayer)]


def forward_with_losses(
    layers: Sequence[Layer],
    x: Tensor,
    target: Target,
    live: list[bool],
    fast_forward: FastForward | None,
    by_layer: bool,
    loss_inputs: dict[LossLayer, list[Tensor]] | None = None,
) -> tuple[dict[int, Tensor], Tensor]:
    """Runs a training pass. Returns the loss layers' outputs (with `by_layer`, all outputs), and the cost.

    `live` says which layers record gradients. `loss_inputs`, if given, is filled with each loss layer's inputs.
    """
    waiting: dict[LossLayer, Tensor] = {}  # their losses are measured together, so that one may span them all
    costs: dict[LossLayer, Tensor] = {}

    def run(layer: Layer, inputs: list[Tensor]) -> Tensor:
        nonlocal target
        with torch.set_grad_enabled(live[layer.index]):
            y = layer(*(x.detach() for x in inputs)) if by_layer else call_layer(layer, inputs, True, fast_forward)
        if not live[layer.index]:
            y = y.detach()
        if isinstance(layer, LossLayer) and layer.has_loss:
            waiting[layer] = y
            layer.input_shapes = [Shape(*x.shape[1:]) for x in inputs]
            if loss_inputs is not None:
                loss_inputs[layer] = inputs
        if layer.opt.truth:  # the later loss layers get another truth
            costs.update(measure_losses(waiting, target))
            waiting.clear()
            target = replace(target, truth=y.detach())
        return y

    keep = range(-1, len(layers)) if by_layer else loss_layers(layers)
    values = walk(layers, x, run, keep)
    costs.update(measure_losses(waiting, target))
    shares = [cost if layer.cost_adds_up else cost / len(costs) for layer, cost in costs.items()]
    return {index: values[index] for index in keep}, torch.stack(shares).sum()


def differentiable_cost(
    layers: Sequence[Layer], x: Tensor, target: Target, live: list[bool], fast_forward: FastForward | None
) -> tuple[Tensor, Tensor]:
    """The cost, and a zero whose gradient is the one that `backward_fused` gives.

    A loss layer's deltas are not the gradient of its cost. But they are minus the gradient of their own product with
    the layer's input, which autograd can scale and add like any other.
    """
    loss_inputs: dict[LossLayer, list[Tensor]] = {}
    _, cost = forward_with_losses(layers, x, target, live, fast_forward, False, loss_inputs)
    zero = cost.new_zeros(())
    for layer, inputs in loss_inputs.items():
        deltas, layer.own_deltas = layer.own_deltas, ()
        for own, delta in zip(inputs, deltas, strict=False):
            if live[layer.index] and own.requires_grad:
                zero = zero - ((own - own.detach()) * delta.reshape_as(own)).sum()
    return cost, zero


def backward_fused(outputs: dict[int, Tensor]) -> None:
    if roots := [y for y in outputs.values() if y.requires_grad]:
        _Root.apply(*roots).backward()


def backward_by_layer(layers: Sequence[Layer], live: list[bool], outputs: dict[int, Tensor]) -> None:
    deltas = {index: torch.zeros_like(value) for index, value in outputs.items()}
    for layer in reversed(layers):
        if live[layer.index]:
            for source, delta in zip(layer.sources, _as_tuple(layer.backward(deltas[layer.index])), strict=True):
                read = source + 1 if source + 1 < layer.index and layers[source + 1].in_place else source
                deltas[read] = deltas[read] + delta


def step(layers: Sequence[Layer], net: NetOptions, args: UpdateArgs, iteration: int, by_layer: bool) -> None:
    """Update the layers that are due."""
    first = max([frozen_layers(layers, net), *(layer.index + 1 for layer in layers if layer.opt.train_only_bn)])
    fused = []
    for layer in layers[first:]:
        if iteration > layer.opt.dont_update and iteration >= layer.opt.burnin_update * net.burn_in:
            if by_layer or type(layer).update is not Layer.update:
                layer.update(args)
            else:
                fused += layer.parameter_slots()
    apply_update(fused, args)
