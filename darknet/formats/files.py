"""The one way in for text and paths, and the one way out for files."""

import codecs
import os
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from darknet.errors import DarknetError, PathLike

_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[BinaryIO]:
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
    lines = re.split(r"\r*\n|\r", text.rstrip("\x1a"))
    return [line.lstrip("\ufeff") for line in (lines if lines[-1] else lines[:-1])]


def read_lines(path: PathLike, what: str) -> list[str]:
    with reading(path, what) as file:
        return decode_lines(file.read(), path, what)


def unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def find(name: str, folders: Iterable[Path] = (), here: bool = True) -> Path:
    """A path as a user's file spells it: in the working folder (if `here`), else in one of `folders`. Else as it is."""
    spellings = [Path(os.path.expanduser(text)) for text in dict.fromkeys([name, name.replace("\\", "/")])]  # noqa: PTH111
    for folder in [Path()] * here + list(folders):
        for spelling in spellings:
            with suppress(OSError):  # a name that is too long
                if (folder / spelling).exists():
                    return folder / spelling
    return spellings[-1]


def _scratch_mark(target: Path) -> str:
    return f".{zlib.crc32(os.fsencode(target.name)):08x}-"


def remove_leftovers(path: Path) -> None:
    """Delete what a killed process left of its attempts to write this file."""
    for scratch in path.parent.glob(f"{_scratch_mark(path)}*.part"):
        scratch.unlink(missing_ok=True)


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete. After any failure the old file is whole and nothing is left."""
    target = Path(os.path.realpath(path))
    scratch = target.parent / f"{_scratch_mark(target)}{uuid.uuid4().hex}.part"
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
        raise DarknetError(f"cannot write this file: {error.strerror or error}", path) from None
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
