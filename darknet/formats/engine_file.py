"""The container of an engine file: safetensors, with a JSON document, its arrays, and a checksum of both.

docs/deployment.md describes the format, and graph/serialization.py the graph in the document.
"""

import json
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from darknet.common.errors import DarknetError, PathLike
from darknet.formats.files import reading

VERSION = 2
_KEY, _CHECKSUM = "darknet_engine", "checksum"
_DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "I64": np.dtype("<i8"),
    "I8": np.dtype("i1"),
}

NamedArrays = Mapping[str, NDArray[Any]]


def damaged(cause: str, path: PathLike) -> DarknetError:
    return DarknetError(f"this engine file is damaged: {cause}; copy or export it again", path)


def _checksum(text: str, arrays: NamedArrays) -> int:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).data, checksum)
    return checksum


def pack_engine(document: Mapping[str, Any], arrays: NamedArrays) -> bytes:
    text = json.dumps({"version": VERSION, **document}, separators=(",", ":"))
    dense = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return save(dense | {_CHECKSUM: np.array([_checksum(text, dense)], np.int64)}, {_KEY: text})


def _document(text: str, path: PathLike) -> dict[str, Any]:
    if not text:
        raise DarknetError("this is not an engine file; make one with `darknet_cli export`", path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise damaged("its description cannot be read", path)
    if version > VERSION:
        raise DarknetError(f"this engine file has format {version}, from a later release; upgrade darknet-torch", path)
    return document


def _arrays(index: Any, data: NDArray[np.uint8], path: PathLike) -> dict[str, NDArray[Any]]:
    """Views of the file's bytes, which take a third of the time of the library's copies, and half of their memory.

    The library has checked that the arrays follow each other without a gap, up to the file's end.
    """
    arrays, end = {}, len(data)
    for name in reversed(index.offset_keys()):
        entry = index.get_slice(name)
        if entry.get_dtype() not in _DTYPES:
            raise damaged("it holds numbers of an unknown type", path)
        dtype, shape = _DTYPES[entry.get_dtype()], entry.get_shape()
        start = end - dtype.itemsize * math.prod(shape)
        arrays[name] = np.require(data[start:end].view(dtype).reshape(shape), requirements=["ALIGNED"])
        end = start
    return arrays


def read_engine(path: PathLike) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The document and the arrays, as they were written. What they say is still to be checked."""
    with reading(path, "engine file") as file:
        try:
            with safe_open(path, "numpy") as index:
                text = (index.metadata() or {}).get(_KEY, "")
                document = _document(text, path)
                arrays = _arrays(index, np.fromfile(file, np.uint8), path)
        except (SafetensorError, ValueError, OverflowError):  # the last two from NumPy, for impossible dimensions
            fix = "copy it again, or make one with `darknet_cli export`"
            raise DarknetError(f"this is cut off or damaged, or is not an engine file; {fix}", path) from None
    if arrays.pop(_CHECKSUM, np.empty(0)).tolist() != [_checksum(text, arrays)]:
        raise damaged("its checksum is wrong", path)
    return document, arrays
