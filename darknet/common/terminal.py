"""Keeps control characters in users' names from acting on the terminal, and secrets in URLs from being shown."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"}
_LINE_ENDS = str.maketrans({"\n": "\\x0a", "\u2028": "\\u2028", "\u2029": "\\u2029"})


def printable(text: str) -> str:
    """The text with every control character but tabs and line ends spelled out, as `\\x1b`."""
    return text.translate(_ESCAPES)


def one_line(text: str) -> str:
    """As `printable`, with line ends spelled out too."""
    return printable(text).translate(_LINE_ENDS)


def shown_name(name: str) -> str:
    """A file's or a source's name for a message. Of a URL, only the host stays: any other part may hold a password."""
    if not (url := re.search(r"(?:^|[\s=])([A-Za-z][A-Za-z0-9+]+):/+(.*)", name, re.DOTALL)):
        return re.sub(r"^[^/\\\s:]+:[^/\\\s]*@([\w.:-]+).*", r"...@\1", one_line(name))  # a URL without its scheme
    authority, rest = re.findall(r"([^/?#]*)(.*)", url[2], re.DOTALL)[0]
    host = authority.rpartition("@")[2]
    is_plain = "@" not in rest and re.fullmatch(r"([\w.-]+|\[[\w:.]+\])(:\d+)?", host)  # a password may hold a slash
    return f"{url[1]}://{host}{'/...' if rest.strip('/') else ''}" if is_plain else f"{url[1]}://..."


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
