"""One update: forward and backward over each mini-batch, then the step. Fused, or layer by layer through the hooks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from darknet.formats.net_options import NetOptions
from darknet.layers.base import Layer
from darknet.layers.head import Head
from darknet.layers.loss_layer import LossLayer, Target
from darknet.update.rule import UpdateArgs, apply_update


def _as_tuple(deltas: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (deltas,) if isinstance(deltas, Tensor) else tuple(deltas)


class _ThroughHook(torch.autograd.Function):
    """Makes autograd go through a layer's own `backward`. The parameters come along so that it is called at all."""

    @staticmethod
    def forward(ctx: Any, layer: Layer, *tensors: Tensor) -> Tensor:
        with torch.enable_grad():
            output = layer(*(x.detach() for x in tensors[: len(layer.sources)]))
        ctx.layer, ctx.tape, ctx.count, layer._tape = layer, layer._tape, len(tensors), None
        return output.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ctx.layer._tape, ctx.tape = ctx.tape, None
        deltas = _as_tuple(ctx.layer.backward(-gradient))
        ctx.layer._tape = None
        return None, *(-delta for delta in deltas), *[None] * (ctx.count - len(deltas))


def call_layer(layer: Layer, inputs: Sequence[Tensor], losses: bool = False) -> Tensor:
    """A layer's output under autograd. A loss layer's hook counts only when Darknet's `losses` are in play."""
    hooked = type(layer).backward is not Layer.backward and (losses or not isinstance(layer, LossLayer))
    if hooked and layer.training and torch.is_grad_enabled():
        return _ThroughHook.apply(layer, *inputs, *layer.parameters())
    return layer._run(*inputs)


def frozen_layers(layers: Sequence[Layer]) -> int:
    """How many layers at the front neither decay nor move their statistics."""
    stops = [layer.index for layer in layers if layer.opt.stopbackward == 1 and layer.dialect.stopbackward_freezes]
    return max(stops, default=0)


def _passes_gradient(layers: Sequence[Layer], iteration: int) -> list[bool]:
    def stops(layer: Layer) -> bool:
        until = layer.opt.stopbackward
        return until == 1 or until > (iteration if layer.dialect.stopbackward_freezes else 0)

    def cut(layer: Layer) -> bool:
        return layer.opt.onlyforward and (layer.dialect.onlyforward_cuts_gradient or isinstance(layer, Head))

    stop = max((layer.index for layer in layers if stops(layer)), default=-1)
    return [layer.index > stop and not cut(layer) for layer in layers]


def accumulate(layers: Sequence[Layer], x: Tensor, target: Target, iteration: int, by_layer: bool) -> Tensor:
    """Add one mini-batch's gradients to the parameters, and return its cost: the mean over the loss layers."""
    live = _passes_gradient(layers, iteration)
    values, costs, roots = {-1: x}, [], []
    last_reader = {source: layer.index for layer in layers for source in layer.sources}
    alias: dict[int, int] = {}
    read: dict[int, list[int]] = {}
    for layer in layers:
        read[layer.index] = [alias.get(source, source) for source in layer.sources]
        inputs = [values[source] for source in layer.sources]
        with torch.set_grad_enabled(live[layer.index]):
            y = layer(*(x.detach() for x in inputs)) if by_layer else call_layer(layer, inputs, losses=True)
        values[layer.index] = y = y if live[layer.index] else y.detach()
        if isinstance(layer, LossLayer):
            costs.append(layer.measure(y, target))
            roots += [y] if y.requires_grad else []
        if layer.opt.truth:
            target = Target(y.detach(), target.size, target.seen)
        if layer.in_place:
            values[layer.index - 1], alias[layer.index - 1] = y, layer.index
        for source in set(layer.sources):
            if last_reader[source] == layer.index and not by_layer:
                del values[source]
    if by_layer:
        _backward_by_layer(layers, live, values, read)
    elif roots:  # loss layers add their own deltas to these zeros
        torch.autograd.backward(roots, [y.new_zeros(()).expand_as(y) for y in roots])
    return torch.stack(costs).mean()


def _backward_by_layer(
    layers: Sequence[Layer], live: list[bool], values: dict[int, Tensor], read: dict[int, list[int]]
) -> None:
    deltas = {index: torch.zeros_like(value) for index, value in values.items()}
    for layer in reversed(layers):
        if live[layer.index]:
            for source, delta in zip(read[layer.index], _as_tuple(layer.backward(deltas[layer.index])), strict=True):
                deltas[source] = deltas[source] + delta


def step(layers: Sequence[Layer], net: NetOptions, args: UpdateArgs, iteration: int, by_layer: bool) -> None:
    """Update the layers that are due, and clear every gradient."""
    first = max([frozen_layers(layers), *(layer.index + 1 for layer in layers if layer.opt.train_only_bn)])
    fused = []
    for layer in layers[first:]:
        if iteration > layer.opt.dont_update and iteration >= layer.opt.burnin_update * net.burn_in:
            if by_layer or type(layer).update is not Layer.update:
                layer.update(args)
            else:
                fused += layer._slots()
    apply_update(fused, args)
    for layer in layers:
        layer.zero_grad()
