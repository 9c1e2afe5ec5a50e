"""Reading and writing pictures, as BGR bytes."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from darknet.common.errors import DarknetError, PathLike, locate
from darknet.common.limits import MAX_PICTURE_BYTES, MAX_PIXELS
from darknet.common.shape import Size
from darknet.formats.files import read_bytes, reading, writing
from darknet.formats.picture_list import VIDEO_SUFFIXES, Listed
from darknet.graph.values import Pixels as Pixels

_AHEAD = 3


def size_of_picture(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def read_picture(path: PathLike) -> Pixels:
    """Any format, depth and channel count, turned upright by its EXIF tag."""
    data = np.frombuffer(read_bytes(path, "picture", MAX_PICTURE_BYTES), np.uint8)
    if not data.size:
        raise DarknetError("the picture file is empty", path)
    try:
        pixels = cv2.imdecode(data, cv2.IMREAD_COLOR)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise DarknetError(
                f"the picture is too large: the limit is {MAX_PIXELS:,} pixels; cut it into tiles", path
            ) from None
        pixels = None
    if pixels is None and Path(path).suffix.lower() in VIDEO_SUFFIXES:
        raise DarknetError("this is a video, not a picture; `detector demo` reads videos", path)
    if pixels is None:
        raise DarknetError("cannot decode this picture: it is damaged, too large, or not a picture", path)
    return pixels


def looks_readable(path: Path) -> bool:
    """A quick look at the first bytes, and a full decoding only where that is in doubt."""
    try:
        with reading(path, "picture") as file:
            return file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG")) or read_picture(path) is not None
    except DarknetError:
        return False


def as_pixels(picture: PathLike | Pixels) -> Pixels:
    """A file, or a caller's grey, BGR or BGRA array."""
    if not isinstance(picture, np.ndarray):
        if not isinstance(picture, str) and not hasattr(picture, "__fspath__"):
            raise DarknetError(f"a picture is a path or a BGR array of bytes, not {type(picture).__name__}")
        return read_picture(picture)
    pixels = picture[:, :, None] if picture.ndim == 2 else picture
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise DarknetError(f"a picture array is (height, width, 3) uint8 BGR, not {picture.shape} {picture.dtype}")
    return np.ascontiguousarray(pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels[:, :, :3])


def write_picture(path: Path, pixels: Pixels) -> None:
    with writing(path) as file:
        file.write(cv2.imencode(path.suffix, pixels)[1].tobytes())


def read_listed(picture: Listed) -> Pixels | DarknetError:
    """The pixels, or the error with the list's line in front."""
    try:
        return read_picture(picture.path)
    except DarknetError as error:
        return DarknetError(locate(str(error), picture.source, picture.line))


def read_ahead(pictures: Iterable[Listed]) -> Iterator[Pixels | DarknetError]:
    """Decodes the next pictures while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[Pixels | DarknetError]] = deque()
        for picture in pictures:
            pending.append(pool.submit(read_listed, picture))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
