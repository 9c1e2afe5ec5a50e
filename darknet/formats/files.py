"""Reading files in any text encoding and within size limits, and writing files atomically."""

import codecs
import itertools
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from darknet.common.errors import DarknetError, PathLike, warn
from darknet.common.limits import MAX_TEXT_BYTES

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, with which it starts
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_PIECE = 1 << 16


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


def _scratch_mark(target: Path, owner: str) -> str:
    return f".{zlib.crc32(os.fsencode(target.name + owner)):08x}-"


def remove_leftovers(path: Path, owner: str = "") -> None:
    """Delete what a killed process left of this owner's attempts to write the file."""
    for scratch in path.parent.glob(f"{_scratch_mark(path, owner)}*.part"):
        scratch.unlink(missing_ok=True)


def write_error(error: OSError, path: PathLike) -> DarknetError:
    is_locked = isinstance(error, PermissionError) and Path(path).is_file()
    fix = "; close it in other programs, or check its permissions" if is_locked else ""
    return DarknetError(f"cannot write this file: {error.strerror or error}{fix}", path)


def scratch_beside(path: Path, owner: str = "") -> Path:
    """A hidden name for the file while it is being written."""
    return path.parent / f"{_scratch_mark(path, owner)}{uuid.uuid4().hex}.part"


def name_for_partial(path: Path) -> Path:
    """The path for results that an error has cut short: `path`, or NAME.partial.SUFFIX if `path` exists already."""
    if not path.is_file():
        return path
    names = (f"{path.stem}.partial{number if number > 1 else ''}{path.suffix}" for number in itertools.count(1))
    partial = next(own for own in map(path.with_name, names) if not own.exists())
    warn(f"this is kept as it was, and the results so far are in {partial.name}", path)
    return partial


@contextmanager
def writing(path: PathLike, owner: str = "") -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete. After any failure the old file is whole and nothing is left.

    Where several programs may write the same file, `owner` tells their leftovers apart.
    """
    target = Path(os.path.realpath(path))
    scratch = scratch_beside(target, owner)
    try:
        if target.exists() and not target.is_file():  # /dev/stdout or a pipe must not be replaced
            with Path(path).open("wb") as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise write_error(error, path) from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: PathLike, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode("utf-8", "surrogateescape"))


def require_writable(folder: Path, what: str) -> None:
    """Create a folder and try it now, rather than after hours of work."""
    probe = folder / f".{uuid.uuid4().hex}.part"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.write_bytes(b"\0")
        probe.unlink()
    except OSError as error:
        raise DarknetError(f"cannot write to this {what}: {error.strerror}; name another one", folder) from None
