"""Layers that compare their output with a truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from darknet.common.shape import Shape
from darknet.formats.tree import read_tree
from darknet.graph.class_tree import ClassTree
from darknet.nn.layers.base import Context, Layer

Loss = tuple[Tensor | tuple[Tensor, ...], Tensor]  # deltas, and a cost


@dataclass(frozen=True)
class Target:
    truth: Tensor
    size: tuple[int, int]  # the input's width and height
    seen: int  # training rows so far, this mini-batch included
    scale: float = 1.0  # on the deltas


def flattened_and_joined(maps: Sequence[Tensor]) -> Tensor:
    """(batch, values): every cell of each map in turn. It is the output of a loss layer that has several inputs."""
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1) for x in maps], 1)


class LossLayer(Layer):
    """A layer with a loss. Darknet's losses give a delta directly, and it is not the gradient of their cost."""

    input_shapes: Sequence[Shape] = ()  # of the mini-batch whose loss is being measured
    own_deltas: tuple[Tensor, ...] = ()  # one for each input, from the latest loss, until `backward` takes them
    measures_heads: ClassVar[bool] = False  # its `losses_with` also gives the heads' losses
    passes_deltas_on: ClassVar[bool] = True  # its output is laid out as its input

    @property
    def has_loss(self) -> bool:
        """A cfg may turn a head's loss off."""
        return True

    @property
    def cost_adds_up(self) -> bool:
        """Whether this cost is added in full. Otherwise it is averaged over the loss layers, as Darknet reports it."""
        return False

    def loss(self, y: Tensor, target: Target) -> Loss:
        """From the layer's output, the delta of its input (a tuple for several) and the mini-batch's summed cost."""
        raise NotImplementedError

    @classmethod
    def joint_loss(cls, layers: Sequence["LossLayer"], outputs: Sequence[Tensor], target: Target) -> list[Loss]:
        """The loss of each of a network's layers of this class. A loss that spans all the heads overrides this."""
        return [layer.loss(y, target) for layer, y in zip(layers, outputs, strict=True)]

    def as_inputs(self, y: Tensor) -> tuple[Tensor, ...]:
        """The inverse of `flattened_and_joined`, for this layer's inputs."""
        parts = zip(y.split([x.size for x in self.input_shapes], 1), self.input_shapes, strict=True)
        return tuple(part.unflatten(1, (x.h, x.w, x.c)).permute(0, 3, 1, 2) for part, x in parts)

    def losses_with(self, outputs: Mapping["LossLayer", Tensor], target: Target) -> dict["LossLayer", Loss]:
        """The losses that this layer measures, given the outputs of all that still wait: those of its own class."""
        layers = [layer for layer in outputs if type(layer) is type(self)]
        return dict(zip(layers, self.joint_loss(layers, [outputs[layer] for layer in layers], target), strict=True))

    def take_own_deltas(self) -> tuple[Tensor, ...]:
        """The deltas of the latest loss, shaped as the inputs. They are zeros if no loss was measured."""
        inputs, _ = self._take_tape()
        own = [one.to(x.dtype).reshape_as(x) for one, x in zip(self.own_deltas, inputs, strict=False)]
        self.own_deltas = ()
        return tuple(own or map(torch.zeros_like, inputs))

    def backward(self, delta: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Returns the layer's own deltas. With one input, the later layers' delta is added unchanged, as in the C."""
        own = self.take_own_deltas()
        return own[0] + delta.reshape_as(own[0]) if len(self.sources) == 1 and self.passes_deltas_on else own

    def _dense_truth(self, y: Tensor, target: Target) -> Tensor:
        if target.truth.numel() != y.numel():
            found = f"{y[0].numel()} truth values for each of {len(y)} rows, not {tuple(target.truth.shape)}"
            raise self.cfg_error(f"needs {found}")
        return target.truth.reshape_as(y)


def measure_losses(outputs: Mapping[LossLayer, Tensor], target: Target) -> dict[LossLayer, Tensor]:
    """Computes the losses, and returns each layer's cost. Each layer keeps its deltas for `backward`."""
    waiting, costs = {layer: y.detach().to(target.truth.dtype) for layer, y in outputs.items()}, {}
    while waiting:
        with torch.autocast(target.truth.device.type, enabled=False):
            losses = max(waiting, key=lambda layer: layer.measures_heads).losses_with(waiting, target)
        for layer, (delta, cost) in losses.items():
            deltas = delta if isinstance(delta, tuple) else (delta,)
            layer.own_deltas = deltas if target.scale == 1 else tuple(one * target.scale for one in deltas)
            costs[layer] = cost
            del waiting[layer]
    return costs


def class_tree(name: str | None, ctx: Context) -> ClassTree | None:
    """The tree of a section's `tree=`."""
    return ClassTree(np.array(read_tree(ctx.file("tree", name)).parents, np.int64)) if name else None
