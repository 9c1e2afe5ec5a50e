"""The pictures of `detector test` and `classifier predict`: from the arguments, or one path at a time from stdin."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from darknet.common.errors import DarknetError
from darknet.common.sharding import Result, Shard
from darknet.formats.files import streamed_lines
from darknet.formats.paths import find, unquote
from darknet.formats.picture_list import Listed, expand_source
from darknet.graph.stages import Resize
from darknet.media.pictures import Pixels, read_ahead, read_and_process, read_listed

_PROMPT = "Enter Image Path: "
_SHOWN = 10  # of the pictures that cannot be read


def _or_failure(
    result: Result | DarknetError, pixels: Pixels | DarknetError | None
) -> tuple[Result, Pixels | None] | DarknetError:
    if isinstance(result, DarknetError):
        return result
    return pixels if isinstance(pixels, DarknetError) else (result, pixels)


class PictureStream:
    """A command's pictures. One bad picture among many is reported and skipped, and `status` becomes 1."""

    def __init__(self, arguments: list[str]) -> None:
        self.listed = [picture for argument in arguments for picture in expand_source(argument)]
        self.single = len(self.listed) == 1 and self.listed[0].name == arguments[0]
        self.status = 0

    def _from_stdin(self) -> Iterator[Listed]:
        lines = streamed_lines(sys.stdin.buffer, "stdin", "list of pictures")
        for number in itertools.count(1):
            print(_PROMPT, end="", flush=True)
            line = next(lines, None)
            print()  # so that the answer starts a line, as parsers of Darknet's output expect
            if line is None:
                return
            if text := unquote(line):
                yield Listed(find(text, any_case=True), text, Path("stdin"), number)

    def _without_failures(
        self, pairs: Iterable[tuple[Listed, Result | DarknetError]]
    ) -> Iterator[tuple[Listed, Result]]:
        failed = 0
        for picture, result in pairs:
            if not isinstance(result, DarknetError):
                yield picture, result
            elif self.single:
                raise result
            else:
                failed += 1
                self.status = 1
                if failed <= _SHOWN or not self.listed:  # a program on stdin waits for each answer
                    print(f"error: {result}", file=sys.stderr)
        if self.listed and failed > _SHOWN:
            print(f"error: ... and {failed - _SHOWN} more of the {len(self.listed)} cannot be read", file=sys.stderr)

    def read(self, resize: Resize) -> Iterator[tuple[Listed, Pixels]]:
        if self.listed:
            return self._without_failures(zip(self.listed, read_ahead(self.listed, resize), strict=True))
        return self._without_failures((picture, read_listed(picture, resize)) for picture in self._from_stdin())

    def process(
        self, work: Callable[[Pixels], Result], resize: Resize, shard: Shard, with_pixels: bool
    ) -> Iterator[tuple[Listed, Result, Pixels | None]]:
        """Yields each picture with the result of `work`, and its pixels.

        Of several processes, only rank 0 yields. Pixels are not sent to it, so it decodes the pictures again if
        `with_pixels` is set, and otherwise gives None.
        """
        if shard.count == 1:
            yield from ((picture, work(pixels), pixels) for picture, pixels in self.read(resize))
            return
        if not self.listed:
            raise DarknetError("several processes cannot share stdin; name a list or a folder of pictures")
        results = shard.map(partial(read_and_process, work, resize), self.listed)
        all_pixels = read_ahead(self.listed, resize) if with_pixels else itertools.repeat(None)
        pairs = (
            (picture, _or_failure(result, pixels))
            for result, picture, pixels in zip(results, self.listed, all_pixels, strict=False)
        )
        yield from ((picture, *both) for picture, both in self._without_failures(pairs))
