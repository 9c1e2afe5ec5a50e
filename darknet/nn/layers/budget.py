"""Counts a network's weights as its layers ask for them, so that one that is too large is refused unbuilt."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import nn

from darknet.common.errors import ShapeError
from darknet.common.limits import MAX_VALUES

_LARGE = 2**26  # weights; yolov4 stays below, and is spared the half second that a rehearsal takes


@dataclass
class _Budget:
    rehearse: Callable[[], object] | None
    spent: int = 0


_CURRENT = ContextVar[_Budget]("budget")


@contextmanager
def counting(rehearse: Callable[[], object] | None) -> Iterator[None]:
    """Once the weights turn out to be many, `rehearse` builds the whole network with no memory behind it."""
    token = _CURRENT.set(_Budget(rehearse))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def new_parameter(*dims: int) -> nn.Parameter:
    budget = _CURRENT.get(_Budget(None))
    budget.spent += math.prod(dims)
    if budget.spent > MAX_VALUES:
        raise ShapeError(f"is too large: it brings the weights to {budget.spent:,}, where the limit is {MAX_VALUES:,}")
    if budget.spent > _LARGE and budget.rehearse:
        rehearse, budget.rehearse = budget.rehearse, None
        with torch.device("meta"):
            rehearse()
    return nn.Parameter(torch.empty(dims, dtype=torch.float32))
