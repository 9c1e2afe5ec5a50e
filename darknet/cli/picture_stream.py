"""The pictures of `detector test` and `classifier predict`: from the arguments, or one path at a time from stdin."""

import itertools
import sys
from collections.abc import Iterator

from darknet.data.pictures import Pixels, read_ahead, read_listed
from darknet.errors import DarknetError
from darknet.formats.files import decode_lines, find, unquote
from darknet.formats.picture_list import Listed, expand_source

_PROMPT = "Enter Image Path: "


def _stdin_lines() -> Iterator[str]:
    """Line by line, so that a program can wait for each answer. UTF-16, as from PowerShell, comes all at once."""
    for raw in iter(sys.stdin.buffer.readline, b""):
        whole = raw.startswith((b"\xff\xfe", b"\xfe\xff"))
        yield from decode_lines(raw + sys.stdin.buffer.read() if whole else raw, "stdin", "list of pictures")


class PictureStream:
    """One bad picture among many is reported and passed over; `status` then makes the command fail."""

    def __init__(self, arguments: list[str]) -> None:
        self.listed = [picture for argument in arguments for picture in expand_source(argument)]
        self.single = len(self.listed) == 1 and self.listed[0].name == arguments[0]
        self.status = 0

    def _from_stdin(self) -> Iterator[Listed]:
        lines = _stdin_lines()
        for number in itertools.count(1):
            print(_PROMPT, end="", flush=True)
            line = next(lines, None)
            print()  # so that the answer starts a line, as parsers of Darknet's output expect
            if line is None:
                return
            if text := unquote(line):
                yield Listed(find(text), text, find("stdin"), number)

    def __iter__(self) -> Iterator[tuple[Listed, Pixels]]:
        pairs = ((picture, read_listed(picture)) for picture in self._from_stdin())
        for picture, pixels in zip(self.listed, read_ahead(self.listed), strict=True) if self.listed else pairs:
            if not isinstance(pixels, DarknetError):
                yield picture, pixels
            elif self.single:
                raise pixels
            else:
                print(f"error: {pixels}", file=sys.stderr)
                self.status = 1
