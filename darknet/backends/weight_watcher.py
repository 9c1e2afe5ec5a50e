"""Notices that a network's weights have changed, quickly enough to ask before every run."""

import gc
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet.nn.network import Network
from darknet.runtime.library import built_variants

_SMALL = 256  # comparing this many values is quicker than asking torch whether they changed
_SAMPLES = 4  # values of a larger tensor


class _Members:
    """Sees a layer, a parameter or a buffer that has been replaced by another object.

    It looks into the dicts in which torch keeps them, since walking the modules would take longer than a small network.
    """

    def __init__(self, net: Network) -> None:
        tables: list[dict[str, Any]] = [net.get_submodule("layers")._modules]
        for module in net.modules():
            tables += [module._parameters, module._buffers]
        self._tables = [table for table in tables if table]
        self.objects = gc.get_referents(*self._tables)  # their values, several times faster than by iterating

    def were_replaced(self) -> bool:
        current = gc.get_referents(*self._tables)
        return len(current) != len(self.objects) or not all(map(is_, current, self.objects))


class _Samples:
    """Some values of each CPU tensor, since torch does not count writes through `.data` or NumPy."""

    def __init__(self, tensors: list[Tensor]) -> None:
        # These views also keep the sampled memory alive.
        self._views = {id(tensor): _sample(tensor) for tensor in tensors if _can_sample(tensor)}
        self._spans = np.array([(v.data_ptr(), len(v), v.stride(0)) for v in self._views.values()], np.int64)
        self._kernels = next(reversed(built_variants().values()), None)

    def cover(self, tensor: Tensor) -> bool:
        """Whether every value of this tensor is sampled."""
        return id(tensor) in self._views and len(self._views[id(tensor)]) == tensor.numel()

    def fingerprint(self) -> int | bytes:
        if self._kernels:
            return self._kernels.fingerprint(self._spans)
        return torch.cat(list(self._views.values())).numpy().tobytes() if self._views else b""


class WeightWatcher:
    """Detects changes to a network's weights.

    It sees replaced tensors and layers, moved storage, all that torch counts as an in-place change, and on the CPU most
    other writes.
    """

    def __init__(self, net: Network) -> None:
        self._net = net
        self._members = _Members(net)
        self._tensors = [member for member in self._members.objects if isinstance(member, Tensor)]
        self._samples = _Samples(self._tensors)
        self._versioned = [t for t in self._tensors if not self._samples.cover(t) and not t.is_inference()]
        self._state = self._current_state()

    def _current_state(self) -> tuple[object, ...]:
        versions = list(map(attrgetter("_version"), self._versioned))
        addresses = list(map(Tensor.data_ptr, self._tensors))
        return self._net.untracked_updates, versions, addresses, self._samples.fingerprint()

    def changed(self) -> bool:
        return self._members.were_replaced() or self._current_state() != self._state


def _can_sample(tensor: Tensor) -> bool:
    dense = tensor.is_contiguous() or (tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last))
    return dense and tensor.is_cpu and tensor.dtype == torch.float32


def _sample(tensor: Tensor) -> Tensor:
    count = tensor.numel() if tensor.numel() <= _SMALL else _SAMPLES
    stride = max(tensor.numel() - 1, 1) // max(count - 1, 1)
    return tensor.detach().as_strided((count,), (stride,))
