"""The container of an engine file: safetensors, with a JSON document, its arrays, and a checksum of both.

docs/deployment.md describes the format, and graph/serialization.py the graph in the document.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from darknet.common.errors import DarknetError, PathLike
from darknet.formats.files import reading

VERSION = 1
_KEY, _CHECKSUM = "darknet_engine", "checksum"
_DTYPES = ("F32", "I64")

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


def read_engine(path: PathLike) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The document and the arrays, as they were written. What they say is still to be checked."""
    with reading(path, "engine file"):
        try:
            with safe_open(path, "numpy") as file:
                text = (file.metadata() or {}).get(_KEY, "")
                document, names = _document(text, path), file.keys()
                if any(file.get_slice(name).get_dtype() not in _DTYPES for name in names):
                    raise damaged("it holds numbers of an unknown type", path)
                arrays = {name: file.get_tensor(name) for name in names}
        except (SafetensorError, ValueError, OverflowError):  # the last two from NumPy, for impossible dimensions
            fix = "copy it again, or make one with `darknet_cli export`"
            raise DarknetError(f"this is cut off or damaged, or is not an engine file; {fix}", path) from None
    if arrays.pop(_CHECKSUM, np.empty(0)).tolist() != [_checksum(text, arrays)]:
        raise damaged("its checksum is wrong", path)
    return document, arrays
