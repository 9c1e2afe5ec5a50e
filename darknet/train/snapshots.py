"""Copies of a network's weights, to go back to, and their moving average."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.nn.network import Network


@dataclass(frozen=True)
class Snapshot:
    arrays: list[Tensor]
    seen: int


def stored_arrays(net: Network) -> list[Tensor]:
    """The tensors that a .weights file holds. They share their memory with the network."""
    return [array.detach() for layer in net.layers for array in layer.stored()]


def is_finite(net: Network) -> bool:
    arrays = [array for array in stored_arrays(net) if array.numel()]
    return not arrays or bool(torch.stack(torch._foreach_norm(arrays, 1)).isfinite().all())


def take_snapshot(net: Network) -> Snapshot:
    return Snapshot([array.clone() for array in stored_arrays(net)], net.seen)


def restore_snapshot(net: Network, snapshot: Snapshot) -> None:
    for array, kept in zip(stored_arrays(net), snapshot.arrays, strict=True):
        array.copy_(kept)
    net.seen = snapshot.seen


@contextmanager
def other_weights(net: Network, arrays: list[Tensor] | None = None) -> Iterator[None]:
    """Temporarily puts `arrays` into the network, if given. On exit, the network gets its own weights back."""
    own = take_snapshot(net)
    try:
        if arrays:
            restore_snapshot(net, Snapshot(arrays, own.seen))
        yield
    finally:
        restore_snapshot(net, own)


def updated_average(net: Network, average: list[Tensor] | None) -> list[Tensor] | None:
    """The exponential moving average of the weights, after another step. It is None until it starts.

    With `ema_decay` it starts at the first step, and with Darknet's `ema_alpha` half way through the run.
    """
    options = net.options
    if options.ema_decay:
        keep = options.ema_decay * (1 - math.exp(-net.iteration / options.ema_ramp))
    elif options.ema_alpha and 2 * net.iteration >= options.max_batches:
        keep = options.ema_alpha
    else:
        return average
    average = average or take_snapshot(net).arrays
    torch._foreach_lerp_(average, stored_arrays(net), 1 - keep)
    return average
