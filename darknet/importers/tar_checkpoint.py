"""Reads a state dict in PyTorch's first format, a tar archive, as torchvision's older ResNet files are.

Torch itself reads those only by running their pickles. Here a pickle can name nothing but the few classes below.
"""

import pickle
import struct
import tarfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.formats.files import reading

_TYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "Long": torch.int64}
_MAGIC, _MAGIC_OFFSET = b"ustar", 257


class _Parameter:
    """It was pickled with its tensor as an argument, or as the start of its state."""

    def __init__(self, data: object = None, *_: object) -> None:
        self.data = data

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.data = state[0] if isinstance(state[0], Tensor) else self.data


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], tensors: dict[int, Tensor]) -> None:
        super().__init__(file, encoding="latin1")
        self._tensors = tensors

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda"):
            return _TYPES[name.removesuffix("Storage").removesuffix("Tensor")]
        return {"collections.OrderedDict": OrderedDict, "torch.nn.parameter.Parameter": _Parameter}[f"{module}.{name}"]

    def persistent_load(self, key: Any) -> Tensor:
        return self._tensors[int(key)]


def _unpickled(file: IO[bytes], tensors: dict[int, Tensor] | None = None) -> Any:
    return _Unpickler(file, tensors or {}).load()


def _numbers(file: IO[bytes], count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", file.read(8 * count))


def _storages(file: IO[bytes]) -> dict[int, Tensor]:
    storages = {}
    for _ in range(_unpickled(file)):
        key, _device, dtype = _unpickled(file)
        (count,) = _numbers(file, 1)
        storages[key] = torch.frombuffer(bytearray(file.read(count * dtype.itemsize)), dtype=dtype)
    for key, whole, offset, count in _unpickled(file):
        storages[key] = storages[whole][offset : offset + count].clone()
    return storages


def _tensors(file: IO[bytes], storages: dict[int, Tensor]) -> dict[int, Tensor]:
    tensors = {}
    for _ in range(_unpickled(file)):
        key, storage, _type = _unpickled(file)
        (rank,) = struct.unpack("<i4x", file.read(8))
        dims, strides, (offset,) = _numbers(file, rank), _numbers(file, rank), _numbers(file, 1)
        tensors[key] = storages[storage].as_strided(dims, strides, offset)  # which checks the bounds
    return tensors


def is_tar_checkpoint(path: Path) -> bool:
    with reading(path, "checkpoint") as file:
        return file.read(_MAGIC_OFFSET + len(_MAGIC))[_MAGIC_OFFSET:] == _MAGIC


def load_tar_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with tarfile.open(path, "r:") as archive:
            parts: Any = {name: archive.extractfile(name) for name in ("storages", "tensors", "pickle")}
            state = _unpickled(parts["pickle"], _tensors(parts["tensors"], _storages(parts["storages"])))
            return {name: value.data if isinstance(value, _Parameter) else value for name, value in state.items()}
    except Exception:  # a damaged file can raise nearly anything
        fault = "this tar archive is no plain state dict of PyTorch's, or it is damaged; nothing in it was run"
        raise DarknetError(fault, path) from None
