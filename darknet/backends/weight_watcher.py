"""Notices that a network's weights have changed, quickly enough to ask before every run."""

from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet.nn.network import Network
from darknet.runtime.library import built_variants

_SMALL = 256  # comparing this many values is quicker than asking torch whether they changed
_SAMPLES = 4  # values of a larger tensor
_version = attrgetter("_version")


class WeightWatcher:
    """Sees replaced tensors and layers, moved storage, and all that torch counts as an in-place change.

    Torch does not count writes through `.data` or NumPy, so on the CPU some values of each tensor are compared too.
    """

    def __init__(self, net: Network) -> None:
        self._net = net
        self._passes = net._training_passes
        tables: list[Any] = [table for module in net.modules() for table in (module._parameters, module._buffers)]
        tables.append(net.get_submodule("layers")._modules)
        entries = [(table, name, value) for table in tables for name, value in table.items() if value is not None]
        self._tables, self._names, self._values = (list(column) for column in zip(*entries, strict=True))
        self._tensors = [value for value in self._values if isinstance(value, Tensor)]
        self._kernels = next(reversed(built_variants().values()), None)
        # These views also keep the sampled memory alive.
        samples = {id(tensor): _sample(tensor) for tensor in self._tensors if _can_sample(tensor)}
        self._samples = list(samples.values())
        self._spans = np.array([(s.data_ptr(), len(s), s.stride(0)) for s in self._samples], np.int64)
        partly_seen = (t for t in self._tensors if id(t) not in samples or len(samples[id(t)]) < t.numel())
        self._counted = [tensor for tensor in partly_seen if not tensor.is_inference()]
        self._marks = self._take_marks()

    def _take_marks(self) -> tuple[object, ...]:
        if self._kernels:
            values: object = self._kernels.fingerprint(self._spans)
        else:
            values = torch.cat(self._samples).numpy().tobytes() if self._samples else b""
        return list(map(_version, self._counted)), list(map(Tensor.data_ptr, self._tensors)), values

    def changed(self) -> bool:
        return (
            self._passes != self._net._training_passes
            or not all(map(is_, map(dict.get, self._tables, self._names), self._values))
            or self._take_marks() != self._marks
        )


def _can_sample(tensor: Tensor) -> bool:
    dense = tensor.is_contiguous() or (tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last))
    return dense and tensor.is_cpu and tensor.dtype == torch.float32


def _sample(tensor: Tensor) -> Tensor:
    count = tensor.numel() if tensor.numel() <= _SMALL else _SAMPLES
    stride = max(tensor.numel() - 1, 1) // max(count - 1, 1)
    return tensor.detach().as_strided((count,), (stride,))
