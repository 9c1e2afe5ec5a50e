"""Darknet's activations, by their cfg names."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.common.dialect import AB


def _ramps(x: Tensor, low: float, high: float, outer: float) -> tuple[Tensor, Tensor]:
    """x clamped to [low, high], and what was cut off times the slope outside."""
    inner = x.clamp(low, high)
    return inner, outer * (x - inner)


def _lhtan(x: Tensor) -> Tensor:
    inner, outside = _ramps(x, 0, 1, 0.001)
    return inner + outside


def _plse(x: Tensor) -> Tensor:
    inner, outside = _ramps(x, -4, 4, 0.01)
    return inner / 8 + 0.5 + outside


def _stair(x: Tensor) -> Tensor:
    whole = x.floor()
    return (x / 2).floor() + (x - whole) * whole.remainder(2)


def _share(x: Tensor) -> Tensor:
    return x / (1e-4 + x.sum(1, keepdim=True))


_COMMON: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": F.relu,
    "leaky": lambda x: F.leaky_relu(x, 0.1),
    "relie": lambda x: F.leaky_relu(x, 0.01),
    "ramp": lambda x: F.relu(x) + 0.1 * x,
    "elu": F.elu,
    "selu": lambda x: 1.0507 * F.elu(x, 1.6732),
    "logistic": torch.sigmoid,
    "loggy": lambda x: torch.tanh(x / 2),
    "tanh": torch.tanh,
    "hardtan": F.hardtanh,
    "lhtan": _lhtan,
    "plse": _plse,
    "stair": _stair,
}
_ALEXEYAB: dict[str, Callable[[Tensor], Tensor]] = {
    "revleaky": _COMMON["leaky"],
    "relu6": F.relu6,
    "swish": F.silu,
    "mish": F.mish,
    "hard_mish": lambda x: x * (x / 2 + 1).clamp(0, 1),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "normalize_channels": lambda x: _share(F.relu(x)),
    "normalize_channels_softmax": lambda x: _share(x.exp()),
    "normalize_channels_softmax_maxval": lambda x: _share((x - x.amax(1, keepdim=True)).exp()),
}
_FUNCTIONS = _COMMON | _ALEXEYAB

ACTIVATIONS: dict[str, str | None] = dict.fromkeys(_COMMON) | dict.fromkeys(_ALEXEYAB, AB)
ELEMENTWISE = tuple(name for name in ACTIVATIONS if not name.startswith("normalize_channels"))


def activate(name: str, x: Tensor) -> Tensor:
    return _FUNCTIONS[name](x)
