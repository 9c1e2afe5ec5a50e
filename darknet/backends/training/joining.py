"""Maps that are shared without copies: a route's sources write straight into the joined map, and a map's readers
sum their gradients as they store them.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from darknet.backends.training.launch import new_maps
from darknet.nn.layers.base import Layer
from darknet.nn.layers.route import Route
from darknet.runtime.library import LINE


class _Slot(NamedTuple):
    route: int
    first: int  # channel of the joined map
    total: int  # channels of the joined map


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, holder: list[Tensor], *parts: Tensor) -> Tensor:
        """The joined map comes in a list, so that autograd takes it for a new tensor and not for an input."""
        (joined,) = holder
        ctx.channels = [part.shape[1] for part in parts]
        for place, part in zip(joined.split(ctx.channels, 1), parts, strict=True):
            if part.data_ptr() != place.data_ptr():
                place.copy_(part)
        return joined

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradient.split(ctx.channels, 1)


def _slots(layers: Sequence[Layer]) -> dict[int, _Slot]:
    """Where each layer's output is joined to others, by the layer's index. Of several routes, the first counts."""
    slots: dict[int, _Slot] = {}
    for route in layers:
        if type(route) is not Route or route.opt.groups > 1 or len(route.sources) < 2 or min(route.sources) < 0:
            continue
        channels = [layers[source].out_shape.c for source in route.sources]
        if route.out_shape.flat or any(count % LINE for count in channels):
            continue
        for source, first in zip(route.sources, accumulate(channels, initial=0), strict=False):
            if not layers[source + 1].in_place:  # the route would read that layer's output instead
                slots.setdefault(source, _Slot(route.index, first, sum(channels)))
    return slots


class Joins:
    """The joined maps of one forward pass.

    A source's output and the joined map share memory, unknown to autograd. So no layer may change a map in place.
    """

    def __init__(self, layers: Sequence[Layer] = ()) -> None:
        self._slots = _slots(layers)
        self._maps: dict[int, Tensor] = {}  # by the route's index
        self.shares_memory = bool(layers)
        self._successors: dict[int, tuple[Tensor, Tensor]] = {}  # by the first one's id

    def hand_on(self, x: Tensor, result: tuple[Tensor, Tensor]) -> Tensor:
        """Takes a reader's output and what stands for its input `x` from here on. Returns the output."""
        if self.shares_memory and result[1].requires_grad and result[1] is not x:
            self._successors[id(x)] = x, result[1]
        return result[0]

    def latest(self, x: Tensor) -> Tensor:
        """What a further reader of `x` should read, so that its gradient passes through the earlier readers."""
        while id(x) in self._successors:
            x = self._successors[id(x)][1]
        return x

    def output_for(self, layer: Layer, n: int, c: int, h: int, w: int) -> Tensor | None:
        """The part of a joined map that the layer should write, if there is one."""
        slot = self._slots.get(layer.index)
        if slot is None:
            return None
        if slot.route not in self._maps:
            self._maps[slot.route] = new_maps(n, slot.total, h, w)
        joined = self._maps[slot.route]
        if joined.shape[2:] != (h, w):  # as an input of another size than the cfg's can make it
            return None
        start = joined.storage_offset() + slot.first
        return joined.new_empty(0).set_(joined.untyped_storage(), start, (n, c, h, w), joined.stride())

    def join(self, route: Layer, parts: Sequence[Tensor]) -> Tensor | None:
        """The route's output, or None if no source has written into it."""
        joined = self._maps.pop(route.index, None)
        if joined is None or any(part.shape[2:] != joined.shape[2:] or part.dtype != joined.dtype for part in parts):
            return None
        return _Join.apply([joined], *parts)
