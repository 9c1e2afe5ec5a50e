"""Notices that a network's weights have changed, quickly enough to ask before every run."""

from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet.backends.cpu.native import built_variants
from darknet.network import Network

_SAMPLES = 4  # values per tensor
_version = attrgetter("_version")


class Watch:
    """Sees replaced tensors and layers, moved storage, and all that torch counts as an in-place change.

    Torch does not count writes through `.data` or NumPy, so on the CPU a few values of each tensor are compared too.
    """

    def __init__(self, net: Network) -> None:
        self._net, self._passes = net, net._training_passes
        tables: list[Any] = [table for module in net.modules() for table in (module._parameters, module._buffers)]
        tables.append(net.get_submodule("layers")._modules)
        entries = [(table, name, value) for table in tables for name, value in table.items() if value is not None]
        self._tables, self._names, self._values = (list(column) for column in zip(*entries, strict=True))
        self._tensors = [value for value in self._values if isinstance(value, Tensor)]
        self._counted = [tensor for tensor in self._tensors if not tensor.is_inference()]
        # These aliases also keep the sampled memory alive.
        sampled = [
            t.detach() for t in self._tensors if t.is_cpu and t.numel() and t.dtype in (torch.float32, torch.float64)
        ]
        self._samples = [
            t.as_strided((_SAMPLES,), ((t.numel() - 1) // (_SAMPLES - 1),)) for t in sampled if _is_dense(t)
        ]
        starts = np.array([sample.data_ptr() for sample in self._samples], np.uint64)
        steps = np.array([sample.stride(0) * sample.element_size() for sample in self._samples], np.uint64)
        self._addresses = (starts[:, None] + steps[:, None] * np.arange(_SAMPLES, dtype=np.uint64)).ravel()
        self._address, self._kernels = self._addresses.ctypes.data, built_variants().get("base")
        self._marks = self._take_marks()

    def _take_marks(self) -> tuple[object, ...]:
        if self._kernels:
            values: object = self._kernels.fingerprint(self._address, len(self._addresses))
        else:
            values = torch.cat(self._samples).numpy().tobytes() if self._samples else b""
        return list(map(_version, self._counted)), list(map(Tensor.data_ptr, self._tensors)), values

    def changed(self) -> bool:
        return (
            self._passes != self._net._training_passes
            or not all(map(is_, map(dict.get, self._tables, self._names), self._values))
            or self._take_marks() != self._marks
        )


def _is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or (tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last))
