"""The bytes of a .weights file: a header, then float32 arrays."""

import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darknet.common.dialect import Dialect
from darknet.common.errors import DarknetError, PathLike
from darknet.formats.files import reading

HEADER_BYTES = 20
_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer, not weights; run `git lfs pull`",
    b"<": "a web page, not weights; download the file again",
    b"pk\x03\x04": "a zip archive or a PyTorch checkpoint, not Darknet weights; unpack it, or use `darknet_cli import`",
    b"\x1f\x8b": "a gzip archive, not weights; unpack it first",
}


@dataclass(frozen=True)
class Header:
    version: tuple[int, int, int]
    seen: int = 0  # training rows so far
    wide: bool = True  # whether `seen` takes 64 bits

    @property
    def transposed(self) -> bool:
        """Whether the matrices of connected layers are stored [inputs][outputs]."""
        return max(self.version[:2]) > 1000

    @property
    def size(self) -> int:
        return HEADER_BYTES if self.wide else HEADER_BYTES - 4

    def pack(self) -> bytes:
        if self.wide:
            return struct.pack("<3iQ", *self.version, self.seen)
        return struct.pack("<3iI", *self.version, min(self.seen, 2**32 - 1))


def read_weights(path: PathLike, dialect: Dialect, most: int) -> tuple[Header, NDArray[np.float32], int]:
    """The header, the values behind it (none if they are more than `most`), and the file's size in bytes."""
    with reading(path, "weights file") as file:
        start, size = file.read(64), os.fstat(file.fileno()).st_size
        header = _parse_header(start, path, dialect)
        file.seek(header.size)
        count = (size - header.size) // 4
        values = np.fromfile(file, "<f4", count if count <= most else 0)
    return header, values.astype(np.float32, copy=False), size


def read_header(path: PathLike, dialect: Dialect) -> Header:
    with reading(path, "weights file") as file:
        return _parse_header(file.read(20), path, dialect)


def _parse_header(start: bytes, path: PathLike, dialect: Dialect) -> Header:
    if b"\0" not in start[:4]:
        for mark, what in _IMPOSTORS.items():
            if start.lstrip().lower().startswith(mark):
                raise DarknetError(f"this is {what}", path)
    if len(start) < HEADER_BYTES - 4:
        state = f"only {len(start)} bytes long" if start else "empty"
        raise DarknetError(f"the weights file is {state}; copy or download it again", path)
    if all(32 <= byte < 127 or byte in b"\t\r\n" for byte in start):
        raise DarknetError("this is text, not a weights file", path)
    major, minor, revision = struct.unpack_from("<3i", start)
    wide = major * 10 + minor >= 2 and not (dialect.narrow_seen_in_transposed_files and max(major, minor) >= 1000)
    if wide and len(start) < HEADER_BYTES:
        raise DarknetError("the weights file ends inside its header; copy or download it again", path)
    return Header((major, minor, revision), int.from_bytes(start[12 : 20 if wide else 16], "little"), wide)


def weights_pieces(header: Header, arrays: Iterable[NDArray[np.float32]]) -> Iterator[bytes | memoryview]:
    """The bytes of a file, in order."""
    yield header.pack()
    for array in arrays:
        yield np.ascontiguousarray(array, "<f4").data
