"""Reading and writing pictures, as BGR bytes; or as BGRA, for a network of four channels."""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, PathLike, locate, warn
from darknet.common.limits import MAX_PICTURE_BYTES, MAX_PIXELS
from darknet.common.shape import Size
from darknet.common.sharding import Result, map_ahead
from darknet.formats.files import NOT_UTF_8, is_undecoded, read_bytes, reading
from darknet.formats.output_file import writing
from darknet.formats.paths import DRAWING_MARK, is_file
from darknet.formats.picture_list import UNREAD_SUFFIXES, VIDEO_SUFFIXES, Listed
from darknet.graph.stages import Resize
from darknet.graph.values import Pixels as Pixels
from darknet.media.levels import Span, bytes_and_stretch, misses_range

_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_PNG_HEADER_BYTES = 33
_MOST_LOST_ROWS = 0.25  # of a JPEG that is cut off, and still read
MISSES_RANGE = (
    "16-bit or float pictures lie outside the cfg's value_range, and come out flat; correct it, or set it to auto"
)


class Decoded(NamedTuple):
    pixels: Pixels
    is_cut_off: bool
    stretched_span: Span | None  # its own values, if they use little of their type's range
    misses_range: bool


def size_of_picture(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def crops_of(pixels: Pixels, edges: NDArray[np.floating]) -> list[Pixels]:
    """A view for each row of left, top, right and bottom: inside the picture, and at least one pixel large."""
    size = np.array(size_of_picture(pixels))
    low = np.floor(edges[:, :2]).clip(0, size - 1).astype(int)
    high = np.ceil(edges[:, 2:]).clip(low + 1, size).astype(int)
    return [pixels[top:bottom, left:right] for (left, top), (right, bottom) in zip(low, high, strict=True)]


def _decode(data: bytes, with_fourth: bool, path: PathLike) -> NDArray[Any] | None:
    """At its own depth. OpenCV turns it by its EXIF tag only where it also drops a fourth channel."""
    encoded = np.frombuffer(data, np.uint8)
    try:
        values = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED) if with_fourth else None
        if values is not None and values.shape[2:] == (4,):
            return values
        values = cv2.imdecode(encoded, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            fault = f"the picture is too large: the limit is {MAX_PIXELS:,} pixels; cut it into tiles"
            raise DarknetError(fault, path) from None
        return None
    return None if values is None else values.reshape(*values.shape[:2], -1)[..., :3]


def _share_of_lost_rows(values: NDArray[Any]) -> float:
    """The decoder makes them grey."""
    return float(np.cumprod((values[::-1] == 128).all((1, 2))).mean())


def _undecodable(path: PathLike) -> DarknetError:
    suffix = Path(path).suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return DarknetError("this is a video, not a picture; `detector demo` reads videos", path)
    if suffix == ".names":
        return DarknetError("this is a file of class names, not a picture; put -names before it", path)
    if suffix in UNREAD_SUFFIXES:
        return DarknetError(f"{suffix} pictures cannot be read; convert it to JPEG or PNG", path)
    return DarknetError("cannot decode this picture: it is damaged, too large, or not a picture", path)


def in_colour(pixels: Pixels) -> Pixels:
    return np.ascontiguousarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.shape[2] == 1 else pixels)


def decode_picture(path: PathLike, resize: Resize | None = None) -> Decoded:
    """Any format, depth and channel count, turned upright by its EXIF tag. `resize` is the network's that it is for."""
    return decode_bytes(read_bytes(path, "picture", MAX_PICTURE_BYTES), path, resize)


def decode_bytes(data: bytes, path: PathLike, resize: Resize | None) -> Decoded:
    """`path` names them in messages."""
    if not data:
        raise DarknetError("the picture file is empty", path)
    with_fourth, value_range = (resize.shape.c == 4, resize.value_range) if resize else (False, "")
    values = _decode(data, with_fourth, path)
    is_cut_off = data.startswith(_JPEG_START) and data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN)
    if is_cut_off and values is None:
        values = _decode(data + _JPEG_END, with_fourth, path)
    if values is None:
        raise _undecodable(path)
    if is_cut_off and _share_of_lost_rows(values) > _MOST_LOST_ROWS:
        raise DarknetError("this JPEG is damaged: it is cut off, and much of it is missing; fetch it again", path)
    pixels, stretch = bytes_and_stretch(values, value_range)
    return Decoded(in_colour(pixels), is_cut_off, stretch, misses_range(values, value_range))


def with_warnings(decoded: Decoded, path: PathLike) -> Pixels:
    if decoded.is_cut_off:
        warn("this JPEG lacks its last bytes; the rest is read", path)
    if decoded.misses_range:
        warn(MISSES_RANGE)
    return decoded.pixels


def read_picture(path: PathLike, resize: Resize | None = None) -> Pixels:
    return with_warnings(decode_picture(path, resize), path)


def looks_readable(path: Path) -> bool:
    """A quick look at the first bytes, and a full decoding only where that is in doubt."""
    try:
        with reading(path, "picture") as file:
            return file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG")) or bool(decode_picture(path))
    except DarknetError:
        return False


def with_drawing_mark(data: bytes) -> bytes:
    """The mark is a JPEG's comment or a PNG's text, and follows the file's first segment."""
    if data.startswith(_JPEG_START):
        place = 4 + int.from_bytes(data[4:6], "big")
        mark = b"\xff\xfe" + struct.pack(">H", len(DRAWING_MARK) + 2) + DRAWING_MARK
    else:
        place, chunk = _PNG_HEADER_BYTES, b"tEXtSoftware\0" + DRAWING_MARK
        mark = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return data[:place] + mark + data[place:]


def write_picture(path: Path, pixels: Pixels, is_drawing: bool = False) -> None:
    """A drawing, which is a JPEG or a PNG, is marked as one. It may then be replaced, and is never taken for data."""
    try:
        is_encoded, data = cv2.imencode(path.suffix, pixels)
    except cv2.error:
        is_encoded = False
    if not is_encoded:
        raise DarknetError(f"a {path.suffix} file cannot hold {pixels.shape[1]} x {pixels.shape[0]} pixels", path)
    with writing(path) as file:
        file.write(with_drawing_mark(data.tobytes()) if is_drawing else data.tobytes())


def read_listed(picture: Listed, resize: Resize | None = None) -> Pixels | DarknetError:
    """The pixels, or the error with the list's line in front."""
    try:
        return read_picture(picture.path, resize)
    except DarknetError as error:
        hint = NOT_UTF_8 if picture.source and is_undecoded(picture.name) and not is_file(picture.path) else ""
        return DarknetError(locate(f"{error}{hint}", picture.source, picture.line))


def read_and_process(
    work: Callable[[Pixels], Result], resize: Resize, pictures: Sequence[Listed]
) -> Iterator[Result | DarknetError]:
    """For each picture, the result of the work on it, or why it cannot be read."""
    return (pixels if isinstance(pixels, DarknetError) else work(pixels) for pixels in read_ahead(pictures, resize))


def read_ahead(pictures: Iterable[Listed], resize: Resize | None = None) -> Iterator[Pixels | DarknetError]:
    """Decodes the next pictures while the caller works on this one."""
    for _, pixels in map_ahead(lambda picture: read_listed(picture, resize), pictures, ThreadPoolExecutor(1)):
        yield pixels


LACKS_FOURTH = "pictures have no fourth channel, though the network takes one; it is filled with white"
_TO_NETWORK_ORDER = {1: cv2.COLOR_BGR2GRAY, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}
_TO_BGR = {1: cv2.COLOR_GRAY2BGR, 3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGR}


def with_channels_for(pixels: Pixels, op: Resize) -> Pixels:
    """BGR, or BGRA for a network of four channels."""
    if pixels.shape[2] >= op.picture_channels:
        return pixels
    warn(LACKS_FOURTH)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA)


def in_network_order(pixels: Pixels, channels: int) -> Pixels:
    """(h, w, channels): grey, RGB or RGBA."""
    return cv2.cvtColor(pixels, _TO_NETWORK_ORDER[channels]).reshape(*pixels.shape[:2], -1)


def as_bgr(in_order: Pixels) -> Pixels:
    """From the network's order, to be looked at."""
    return cv2.cvtColor(in_order, _TO_BGR[in_order.shape[2]])


def prepare_bytes(pixels: Pixels, op: Resize) -> Pixels:
    """Grey, BGR or BGRA, as the network needs. With `as_opencv` it has its final size too."""
    if op.as_opencv:
        pixels = cv2.resize(pixels, op.resized_size(size_of_picture(pixels)))
    return in_network_order(pixels, 1) if op.shape.c == 1 else with_channels_for(pixels, op)
