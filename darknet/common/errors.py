"""The errors and warnings that a user's input can cause."""

import difflib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from darknet.common.terminal import one_line, shown_name

PathLike = str | os.PathLike[str]
# In the text of the RuntimeError that torch raises for want of memory.
MEMORY_SIGNS = ("can't allocate memory", "not enough memory", "out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
_PACKAGE_NAMES = {"PIL": "pillow", "python_multipart": "python-multipart"}  # where pip knows a module by another name
_NEXT_CASE = "\n  "
_SHOWN = 5  # of many like cases
_recorded_warnings = ContextVar[list[str] | None]("recorded_warnings", default=None)


class DarknetError(Exception):
    """Bad input. The message reads `file:line: cause; fix`, as far as each part is known."""

    def __init__(self, message: str, path: PathLike | None = None, line: int | None = None) -> None:
        super().__init__(_as_message(locate(message, path, line)))
        self.path = path
        self.line = line


class ShapeError(DarknetError):
    """A layer cannot take the shapes it is given. The network adds the layer's place in the cfg."""


class DarknetWarning(UserWarning):
    """Input that was accepted, but perhaps not as its author meant it."""


def locate(message: str, path: PathLike | None, line: int | None = None) -> str:
    if path is None:
        return message
    name = shown_name(os.fspath(path))
    return f"{name}:{line}: {message}" if line else f"{name}: {message}"


def _as_message(text: str) -> str:
    """The only line ends that stay are those of `with_cases`. Bytes that were not UTF-8 are spelled out."""
    text = text.encode("utf-8", "backslashreplace").decode()
    return _NEXT_CASE.join(map(one_line, text.split(_NEXT_CASE)))


def warn(message: str, path: PathLike | None = None, line: int | None = None) -> None:
    text = _as_message(locate(message, path, line))
    if (recorded := _recorded_warnings.get()) is not None:
        recorded.append(text)
    warnings.warn(text, DarknetWarning, stacklevel=2)


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """Yields a list that gets the text of each warning that this thread gives. They are shown as usual."""
    token = _recorded_warnings.set(recorded := list[str]())
    try:
        yield recorded
    finally:
        _recorded_warnings.reset(token)


def with_cases(summary: str, cases: Sequence[str], shown: int = _SHOWN) -> str:
    """The summary, followed by the count of cases and the first `shown` of them."""
    if not cases:
        return summary
    more = [f"... and {len(cases) - shown} more"] if len(cases) > shown else []
    return _NEXT_CASE.join([f"{summary} ({len(cases)}):", *map(one_line, cases[:shown]), *more])


def warn_once_for(summary: str, cases: Sequence[str]) -> None:
    if cases:
        warn(with_cases(summary, cases))


def warn_of_each(summary: str, cases: Sequence[str], shown: int = _SHOWN) -> None:
    """Warns of each case, which is a whole message. More than `shown` cases become one warning under `summary`."""
    for message in cases if len(cases) <= shown else [with_cases(summary, cases, shown)]:
        warn(message)


def suggestion(word: str, known: Iterable[str]) -> str:
    """`; did you mean X?` if a known word is close, else nothing."""
    close = difflib.get_close_matches(word[:100], list(known), n=1, cutoff=0.7)
    return f"; did you mean {close[0]}?" if close else ""


def require_torch(reason: str) -> None:
    """Raises DarknetError without torch, as in the small install, which runs only engine files and ONNX files."""
    if find_spec("torch") is None:
        raise DarknetError(f"torch is not installed: {reason}")


def import_dependency(package: str) -> Any:
    """Imports a package that the small install leaves out. If it is missing, the error says how to install it."""
    try:
        return import_module(package)
    except ImportError:
        raise DarknetError(f"this needs {package}: pip install {package}") from None


def import_extra(module: str, extra: str) -> Any:
    """Imports a module of one of the optional extras. If it is missing, the error says how to install it."""
    try:
        return import_module(module)
    except ImportError:
        name = module.partition(".")[0]
        package = _PACKAGE_NAMES.get(name, name)
        raise DarknetError(
            f"this needs {package}: pip install {package}, or install with the extra [{extra}]"
        ) from None
