"""The exponential moving average (EMA) of the weights."""

import math

import torch
from torch import Tensor

from darknet.nn.network import Network
from darknet.train.callbacks.base import RunCallback
from darknet.train.events import Step
from darknet.train.snapshots import stored_arrays, take_snapshot


class Ema(RunCallback):
    """Updates the EMA of the weights after each step.

    With `ema_decay` it starts at the first step, and the run validates it and saves it as the best and final weights.
    With Darknet's `ema_alpha` it starts half way through the run, and is only saved as `_ema.weights`.
    """

    def __init__(self, net: Network, resumed: list[Tensor] | None) -> None:
        self._net = net
        self.average = [array.to(net.weights_device) for array in resumed] if resumed else None

    @property
    def delivered(self) -> list[Tensor] | None:
        """The EMA if it stands in for the weights in validation and in the best and final files; otherwise None."""
        return self.average if self._net.options.ema_decay else None

    def on_step(self, step: Step) -> None:
        options = self._net.options
        if options.ema_decay:
            keep = options.ema_decay * (1 - math.exp(-step.iteration / options.ema_ramp))
        elif options.ema_alpha and 2 * step.iteration >= options.max_batches:
            keep = options.ema_alpha
        else:
            return
        self.average = self.average or take_snapshot(self._net).arrays
        torch._foreach_lerp_(self.average, stored_arrays(self._net), 1 - keep)
