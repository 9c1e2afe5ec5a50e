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


class LossLayer(Layer):
    """A layer with a loss. Darknet's losses give a delta directly, and it is not the gradient of their cost."""

    input_shapes: Sequence[Shape] = ()  # of the mini-batch whose loss is being measured
    own_deltas: tuple[Tensor, ...] = ()  # one for each input, from the latest loss, until `backward` takes them
    passes_deltas_on: ClassVar[bool] = True  # its output is laid out as its input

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
    costs = {}
    for kind in dict.fromkeys(type(layer) for layer in outputs):
        layers = [layer for layer in outputs if type(layer) is kind]
        own = [outputs[layer].detach().to(target.truth.dtype) for layer in layers]
        with torch.autocast(own[0].device.type, enabled=False):
            losses = kind.joint_loss(layers, own, target)
        for layer, (delta, cost) in zip(layers, losses, strict=True):
            deltas = delta if isinstance(delta, tuple) else (delta,)
            layer.own_deltas = deltas if target.scale == 1 else tuple(one * target.scale for one in deltas)
            costs[layer] = cost
    return costs


def class_tree(name: str | None, ctx: Context) -> ClassTree | None:
    """The tree of a section's `tree=`."""
    return ClassTree(np.array(read_tree(ctx.file("tree", name)).parents, np.int64)) if name else None
