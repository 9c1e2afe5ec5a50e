"""Keeps control characters in users' names from acting on the terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"}


def printable(text: str) -> str:
    """The text with every control character but tabs and line ends spelled out, as `\\x1b`."""
    return text.translate(_ESCAPES)


class _PrintableStream:
    def __init__(self, stream: Any) -> None:
        self.unfiltered = unfiltered(stream)

    def write(self, text: str) -> int:
        self.unfiltered.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unfiltered, name)


def unfiltered(stream: Any) -> Any:
    """The stream without the `printable` filter, for writing our own control sequences."""
    return stream.unfiltered if isinstance(stream, _PrintableStream) else stream


@contextmanager
def printable_output() -> Iterator[None]:
    """Within the block, all text for stdout and stderr goes through `printable`."""
    out, err = (stream and _PrintableStream(stream) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield
