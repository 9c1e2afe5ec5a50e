"""Notices that a network's weights have changed."""

import gc
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet.nn.network import Network
from darknet.runtime.library import built_variants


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


class _Contents:
    """Sees any change to the tensors' bytes. Torch's own counters miss writes through `.data` or NumPy."""

    def __init__(self, tensors: list[Tensor]) -> None:
        storages = {id(storage): storage for storage in (tensor.untyped_storage() for tensor in tensors)}
        self._storages = [storage for storage in storages.values() if storage.device.type != "meta"]
        self._kernels = next(reversed(built_variants().values()), None)
        if any(storage.device.type != "cpu" for storage in self._storages):
            self._kernels = None
        if self._kernels:
            self._spans = np.array([(own.data_ptr(), own.nbytes()) for own in self._storages], np.int64)
            self._hash = self._kernels.hash_memory(self._spans)
        else:
            self._views = [torch.empty(0, dtype=torch.uint8, device=own.device).set_(own) for own in self._storages]
            self._copy = self._all_bytes()

    def _all_bytes(self) -> Tensor:
        return torch.cat([view.to(self._views[0].device) for view in self._views]) if self._views else torch.empty(0)

    def changed(self) -> bool:
        if self._kernels:
            return self._kernels.hash_memory(self._spans) != self._hash
        return not torch.equal(self._all_bytes(), self._copy)


class WeightWatcher:
    """Detects replaced tensors and layers, moved or rearranged storage, and every write to the weights."""

    def __init__(self, net: Network) -> None:
        self._members = _Members(net)
        self._tensors = [member for member in self._members.objects if isinstance(member, Tensor)]
        self._places = self._current_places()
        self._contents = _Contents(self._tensors)

    def _current_places(self) -> tuple[list[int], list[tuple[int, ...]]]:
        return list(map(Tensor.data_ptr, self._tensors)), list(map(Tensor.stride, self._tensors))

    def changed(self) -> bool:
        """The contents are read last, once it is certain that they still lie where they did."""
        return self._members.were_replaced() or self._current_places() != self._places or self._contents.changed()
