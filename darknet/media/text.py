"""Text in any script. OpenCV draws ASCII; matplotlib draws the rest, with the installed fonts that have its letters."""

import math
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import warn
from darknet.media.pictures import Pixels

_HERSHEY = cv2.FONT_HERSHEY_SIMPLEX
_BASIC_FAMILY = "DejaVu Sans"  # comes with matplotlib: Latin, Greek, Cyrillic, Armenian, Georgian, Hebrew, Arabic
_PIXELS_PER_EM = 32  # at OpenCV's scale of 1
_LEAST_EM = 14  # in which a Chinese character can be read
_LONGEST = 200  # letters


@cache
def _system_fonts() -> list[str]:
    """Plain sans-serif ones first. The system is asked anew, since matplotlib's own list misses later installs."""
    from matplotlib.font_manager import findSystemFonts

    def rank(path: str) -> tuple[int, str]:
        name = Path(path).stem.lower()
        return sum(word in name for word in ("bold", "italic", "oblique", "serif", "mono", "light", "thin")), name

    return sorted((path for path in findSystemFonts() if "lastresort" not in path.lower()), key=rank)


_FOUND_FONTS: list[Any] = []


def _family_with(letter: str) -> str | None:
    from matplotlib.font_manager import findfont, fontManager
    from matplotlib.ft2font import FT2Font

    if not _FOUND_FONTS:
        _FOUND_FONTS.append(FT2Font(str(findfont(_BASIC_FAMILY))))
    for font in _FOUND_FONTS:
        if font.get_char_index(ord(letter)):
            return font.family_name
    for path in _system_fonts():
        with suppress(OSError, RuntimeError, ValueError):  # a damaged font, or one of bitmaps
            if (font := FT2Font(path)).get_char_index(ord(letter)):
                fontManager.addfont(path)
                _FOUND_FONTS.append(font)
                return font.family_name
    return None


@cache
def _family_of(letter: str) -> str | None:
    import matplotlib

    shapes_text = tuple(matplotlib.__version_info__[:2]) >= (3, 11)
    if unicodedata.bidirectional(letter) in ("R", "AL") and not shapes_text:
        return None  # it would come out backwards
    return _family_with(letter)


@cache
def _warn_of_missing_font() -> None:
    fix = "install one for their script (Debian, Ubuntu: apt install fonts-noto), and matplotlib 3.11 or later"
    warn(f"some names of classes or files are drawn in Latin letters, for lack of a font; {fix}")


def legible(text: str) -> tuple[str, list[str]]:
    """The text, in Latin letters where no font has its own, and the font families that it needs."""
    if text.isascii():
        return " ".join(text.split()), [_BASIC_FAMILY]
    from anyascii import anyascii

    letters, families = [], {_BASIC_FAMILY: None}
    for letter in unicodedata.normalize("NFC", " ".join(text.split())):
        if family := _family_of(letter):
            families[family] = None
        elif unicodedata.category(letter)[0] != "C":
            _warn_of_missing_font()
        letters.append(letter if family else anyascii(letter))
    return "".join(letters), list(families)


def _ascii_mask(text: str, scale: float, thickness: int) -> NDArray[Any]:
    (across, down), below = cv2.getTextSize(text, _HERSHEY, scale, thickness)
    mask = np.zeros((down + below + 2, across + 3), np.uint8)
    cv2.putText(mask, text, (1, down + 1), _HERSHEY, scale, (255,), thickness, cv2.LINE_AA)
    return mask


def _other_mask(text: str, scale: float) -> NDArray[Any]:
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.font_manager import FontProperties

    text, families = legible(text)
    font = FontProperties(family=families, size=max(_PIXELS_PER_EM * scale, _LEAST_EM))
    across, down, below = RendererAgg(1, 1, 72).get_text_width_height_descent(text, font, ismath=False)
    height = math.ceil(down) + 4
    renderer = RendererAgg(math.ceil(across) + 4, height, 72)
    renderer.draw_text(renderer.new_gc(), 2, round(height - 2 - below), text, font, 0)
    return np.array(renderer.buffer_rgba())[:, :, 3]


@lru_cache(256)
def render_text(text: str, scale: float, thickness: int = 1) -> NDArray[Any]:
    """(h, w, 1): how much of each pixel the letters cover, from 0 to 255."""
    text = text[:_LONGEST]
    mask = _ascii_mask(text, scale, thickness) if text.isascii() else _other_mask(text, scale)
    return mask[:, :, None].copy()


def draw_text(pixels: Pixels, mask: NDArray[Any], left: int, top: int, colour: Any = 0) -> None:
    """Blends a mask from `render_text` into the picture, in place. What lies outside the picture is cut off."""
    mask = mask[max(-top, 0) :, max(-left, 0) :]
    left, top = max(left, 0), max(top, 0)
    place = pixels[top : top + mask.shape[0], left : left + mask.shape[1]]
    mask = mask[: place.shape[0], : place.shape[1]]
    place[...] = place + (np.float32(colour) - place) * mask / 255
