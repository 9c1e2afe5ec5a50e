"""Reading files, as bytes or as lines of text, within size limits."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from darknet.common.errors import DarknetError, PathLike
from darknet.common.limits import MAX_TEXT_BYTES

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, with which it starts
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_PIECE = 1 << 16
NOT_UTF_8 = "; the file that names it is not in UTF-8, so the name is garbled. Save that file as UTF-8"


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[BinaryIO]:
    """Opens a file to read bytes. An OSError becomes a DarknetError that calls the file `what`."""
    try:
        with Path(path).open("rb") as file:
            yield file
    except FileNotFoundError:
        raise DarknetError(f"{what} not found; check the path", path) from None
    except OSError as error:
        raise DarknetError(f"cannot read this {what}: {error.strerror}", path) from None


def decode_lines(data: bytes, path: PathLike, what: str) -> list[str]:
    """Lines without their ends. Bytes that are not UTF-8 survive as surrogates, so they are written back unchanged."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    text = data.decode(encoding, "surrogateescape" if encoding == "utf-8-sig" else "replace")
    if "\0" in text:
        raise DarknetError(f"this is not text, so it cannot be a {what}; if it is, save it as UTF-8", path)
    lines = re.split(r"\r{0,3}\n|\r", text.rstrip("\x1a"))  # each conversion of a Windows file may add a \r
    return [line.lstrip("\ufeff") for line in (lines if lines[-1] else lines[:-1])]


def is_undecoded(text: str) -> bool:
    """Whether text from `decode_lines` holds bytes that were not UTF-8."""
    return bool(re.search("[\udc80-\udcff]", text))


def _size_text(size: int) -> str:
    return f"{size >> 30} GiB" if size >= 1 << 30 else f"{size >> 20} MiB"


def read_bytes(path: PathLike, what: str, limit: int) -> bytes:
    with reading(path, what) as file:
        size = os.fstat(file.fileno()).st_size
        pieces = [file.read(size)] if size <= limit else []
        while size <= limit and (piece := file.read(_PIECE)):  # a pipe states no size
            pieces.append(piece)
            size += len(piece)
    if size > limit:
        raise DarknetError(f"too large for a {what}: the limit is {_size_text(limit)}; is it the right file?", path)
    return b"".join(pieces)


def read_lines(path: PathLike, what: str, limit: int = MAX_TEXT_BYTES) -> list[str]:
    return decode_lines(read_bytes(path, what, limit), path, what)


def streamed_lines(file: BinaryIO, path: PathLike, what: str) -> Iterator[str]:
    """Yields lines as they come, so that a program can wait for each answer. PowerShell's UTF-16 is read at once."""
    for raw in iter(file.readline, b""):
        yield from decode_lines(raw + file.read() if raw.startswith(tuple(_MARKS)) else raw, path, what)
