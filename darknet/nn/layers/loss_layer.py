"""Layers that compare their output with a truth."""

from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.nn.layers.base import Layer


@dataclass(frozen=True)
class Target:
    truth: Tensor
    size: tuple[int, int]  # the input's width and height
    seen: int  # training rows so far, this mini-batch included
    scale: float = 1.0  # on the deltas


class LossLayer(Layer):
    """Darknet's losses give a delta directly, and it is not the gradient of the cost that they report."""

    _delta: Tensor | None = None

    @property
    def cost_adds_up(self) -> bool:
        """Darknet reports the mean of its loss layers' costs, not their sum."""
        return False

    def loss(self, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        """From the layer's output, the delta of its input and the cost, summed over the mini-batch."""
        raise NotImplementedError

    def measure(self, y: Tensor, target: Target) -> Tensor:
        """The cost. The delta is kept for `backward`."""
        with torch.autocast(y.device.type, enabled=False):
            delta, cost = self.loss(y.detach().to(target.truth.dtype), target)
        self._delta = delta if target.scale == 1 else delta * target.scale
        return cost

    def backward(self, delta: Tensor) -> Tensor:
        """The layer's own delta plus that from later layers, which passes with no Jacobian, as in the C."""
        (x,), _ = self._take_tape()
        own, self._delta = self._delta, None
        return delta.reshape_as(x) if own is None else own.to(x.dtype).reshape_as(x) + delta.reshape_as(x)

    def _dense_truth(self, y: Tensor, target: Target) -> Tensor:
        if target.truth.numel() != y.numel():
            found = f"{y[0].numel()} truth values for each of {len(y)} rows, not {tuple(target.truth.shape)}"
            raise DarknetError(f"[{self.kind}] needs {found}", self._path, self.line)
        return target.truth.reshape_as(y)
