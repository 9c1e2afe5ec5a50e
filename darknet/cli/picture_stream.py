"""The pictures of `detector test` and `classifier predict`: from the arguments, or one path at a time from stdin."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from darknet.common.errors import DarknetError
from darknet.formats.files import decode_lines
from darknet.formats.paths import find, unquote
from darknet.formats.picture_list import Listed, expand_source
from darknet.graph.stages import Resize
from darknet.media.pictures import Pixels, read_ahead, read_listed

_PROMPT = "Enter Image Path: "
_SHOWN = 10  # of the pictures that cannot be read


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
                yield Listed(find(text, any_case=True), text, Path("stdin"), number)

    def read(self, resize: Resize) -> Iterator[tuple[Listed, Pixels]]:
        failed = 0
        pairs = ((picture, read_listed(picture, resize)) for picture in self._from_stdin())
        for picture, pixels in zip(self.listed, read_ahead(self.listed, resize), strict=True) if self.listed else pairs:
            if not isinstance(pixels, DarknetError):
                yield picture, pixels
            elif self.single:
                raise pixels
            else:
                failed += 1
                self.status = 1
                if failed <= _SHOWN or not self.listed:  # a program on stdin waits for each answer
                    print(f"error: {pixels}", file=sys.stderr)
        if self.listed and failed > _SHOWN:
            print(f"error: ... and {failed - _SHOWN} more of the {len(self.listed)} cannot be read", file=sys.stderr)
