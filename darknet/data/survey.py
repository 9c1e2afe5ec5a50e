"""Decodes every picture of a data set, to find the faults that its lists and labels do not show."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from darknet.common.errors import DarknetError
from darknet.common.progress import progress_bar
from darknet.common.shape import Size
from darknet.data.findings import Finding
from darknet.formats.picture_list import Listed
from darknet.media.pictures import Pixels, read_listed

_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


class Surveyed(NamedTuple):
    size: Size
    digest: bytes  # of the pixels
    turned: bool  # by its EXIF tag


def _is_turned(data: bytes, upright: Pixels) -> bool:
    if b"Exif" not in data[:65536]:
        return False
    stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    return stored is None or not np.array_equal(upright, stored)


def _look_at(picture: Listed) -> Surveyed | DarknetError:
    pixels = read_listed(picture)
    if isinstance(pixels, DarknetError):
        return pixels
    data = picture.path.read_bytes()
    if data.startswith(_JPEG_START) and data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN):
        return DarknetError(f"{picture.place}: this JPEG is cut off")
    height, width = pixels.shape[:2]
    return Surveyed((width, height), hashlib.sha256(pixels.tobytes()).digest(), _is_turned(data, pixels))


def survey(pictures: list[Listed]) -> tuple[dict[Listed, Surveyed], list[Finding]]:
    """The pictures that can be read whole, and what is wrong with the set."""
    present, missing = [], []
    for picture in pictures:
        if picture.path.is_file():
            present.append(picture)
        else:
            missing.append(picture.place)

    good, damaged = {}, []
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress_bar("pictures", len(present)) as advance:
        for picture, result in zip(present, pool.map(_look_at, present), strict=True):
            if isinstance(result, DarknetError):
                damaged.append(str(result))
            else:
                good[picture] = result
            advance()

    turned = [picture.place for picture, result in good.items() if result.turned]
    origins = "paths start from the working folder, the list's or the .data file's"
    findings = [
        Finding(f"pictures are not found; {origins}", missing, fatal=True),
        Finding("pictures cannot be read whole; replace or remove them", damaged, fatal=True),
        Finding("pictures are turned by their EXIF tag; their boxes must fit the upright picture", turned),
    ]
    return good, [finding for finding in findings if finding.cases]
