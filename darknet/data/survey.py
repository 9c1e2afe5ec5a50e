"""Decodes every picture of a data set, to find the faults that its lists and labels do not show."""

import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from darknet.common.errors import DarknetError, locate
from darknet.common.progress import progress_bar
from darknet.common.shape import Size
from darknet.data.findings import Finding
from darknet.formats.picture_list import Listed, missing_hint
from darknet.graph.stages import Resize
from darknet.media.levels import Span
from darknet.media.orientation import stored_form
from darknet.media.pictures import LACKS_FOURTH, MISSES_RANGE, decode_picture, size_of_picture


class Surveyed(NamedTuple):
    size: Size
    channels: int
    digest: bytes  # of the pixels
    is_turned: bool  # by its EXIF tag
    is_cut_off: bool
    stretched_span: Span | None
    misses_range: bool


def _look_at(picture: Listed, resize: Resize | None) -> Surveyed | DarknetError:
    try:
        pixels, is_cut_off, stretched_span, misses_range = decode_picture(picture.path, resize)
    except DarknetError as error:
        return DarknetError(locate(str(error), picture.source, picture.line))
    digest, stored = hashlib.sha256(pixels.tobytes()), stored_form(picture.path)
    if misses_range:  # pictures that differ may have come out alike
        digest.update(picture.path.read_bytes())
    is_turned = bool(stored and stored.orientation != 1)
    return Surveyed(
        size_of_picture(pixels), pixels.shape[2], digest.digest(), is_turned, is_cut_off, stretched_span, misses_range
    )


def _doubts(good: dict[Listed, Surveyed], resize: Resize | None) -> Iterator[Finding]:
    def places(is_so: Callable[[Surveyed], object]) -> list[str]:
        return [picture.place for picture, own in good.items() if is_so(own)]

    yield Finding("JPEGs lack their last bytes; the rest is read", places(lambda own: own.is_cut_off))
    turned = places(lambda own: own.is_turned)
    yield Finding("pictures are turned by their EXIF tag; their boxes must fit the upright picture", turned)
    if resize and resize.shape.c == 4:
        yield Finding(LACKS_FOURTH, places(lambda own: own.channels < 4))
    yield Finding(MISSES_RANGE, places(lambda own: own.misses_range))
    if spans := [own.stretched_span for own in good.values() if own.stretched_span]:
        both = f"{min(low for low, _ in spans):.6g},{max(high for _, high in spans):.6g}"
        cause = "16-bit or float pictures use little of their range, so each is stretched by itself"
        fix = f"to give a value the same grey in all, set value_range={both} in the cfg's [net]"
        yield Finding(f"{cause}; {fix}", places(lambda own: own.stretched_span))


def survey(pictures: list[Listed], resize: Resize | None) -> tuple[dict[Listed, Surveyed], list[Finding]]:
    """The pictures that can be read, and what is wrong with the set. `resize` is the network's, if one is known."""
    present = [picture for picture in pictures if picture.path.is_file()]
    missing = [picture for picture in pictures if not picture.path.is_file()]
    good, damaged = {}, []
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress_bar("pictures", len(present)) as advance:
        for picture, result in zip(present, pool.map(partial(_look_at, resize=resize), present), strict=True):
            if isinstance(result, DarknetError):
                damaged.append(str(result))
            else:
                good[picture] = result
            advance()

    findings = [
        Finding(f"pictures are not found{missing_hint(missing)}", [picture.place for picture in missing], fatal=True),
        Finding("pictures cannot be read whole; replace or remove them", damaged, fatal=True),
        *_doubts(good, resize),
    ]
    return good, [finding for finding in findings if finding.cases]
