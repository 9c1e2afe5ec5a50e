"""Counts a network's weights as its layers ask for them, so that one that is too large is refused before it is built.

Counting while building is not enough: gigabytes could be allocated before the layer that passes the limit is reached.
So once the weights turn out to be many, the builder makes a dry run of the whole network, with no memory behind it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import nn

from darknet.common.errors import ShapeError
from darknet.common.limits import MAX_VALUES

_MANY = 2**26  # weights; yolov4 stays below, and is spared the half second that a dry run takes


@dataclass
class _Count:
    when_many: Callable[[], None] | None = None
    weights: int = 0


_current_count = ContextVar[_Count]("count of weights")


@contextmanager
def counting_weights(when_many: Callable[[], None] | None = None) -> Iterator[None]:
    """Within the block, `new_parameter` adds to one count. `when_many` is called once, as it passes `_MANY`."""
    token = _current_count.set(_Count(when_many))
    try:
        yield
    finally:
        _current_count.reset(token)


def new_parameter(*dims: int) -> nn.Parameter:
    """Allocates uninitialised weights. Raises ShapeError if they take the network past the limit."""
    count = _current_count.get(_Count())
    before = count.weights
    count.weights += math.prod(dims)
    if count.weights > MAX_VALUES:
        raise ShapeError(f"is too large: it brings the weights to {count.weights:,}, where the limit is {MAX_VALUES:,}")
    if count.when_many and before <= _MANY < count.weights:
        count.when_many()
    return nn.Parameter(torch.empty(dims, dtype=torch.float32))
