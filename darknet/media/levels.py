"""From a picture's 16-bit or float values to bytes."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.value_range import AUTO, fixed_range
from darknet.graph.values import Pixels

Span = tuple[float, float]  # the lowest and the highest value
_OUTLIERS = 0.05  # per cent at each end, such as a sensor's dead pixels
_MOST_BLANK = 0.02  # the share of zeros that may be a sensor's unused rows
_SAMPLES = 100_000
_LEAST_CONTRAST = 24  # grey levels
_DULL_LEVELS = 64  # of the 256, which a 14-bit camera's pictures would just miss


def _own_span(values: NDArray[Any], within: Span = (-np.inf, np.inf)) -> Span:
    rows = values[:: max(values.size // _SAMPLES, 1)]
    finite = rows[(rows > within[0]) & (rows < within[1])].astype(np.float64)
    if not finite.size:
        return 0, 0
    low, high = np.percentile(finite, [_OUTLIERS, 100 - _OUTLIERS])
    return (float(low), float(high)) if low < high else (float(finite.min()), float(finite.max()))


def _whole_span(values: NDArray[Any]) -> Span:
    return (0, 1) if values.dtype.kind == "f" else (0, np.iinfo(values.dtype).max)


def _scaled(values: NDArray[Any], span: Span) -> Pixels:
    low, high = span
    with np.errstate(all="ignore"):
        levels = (values.astype(np.float32) - low) * (255 / (high - low or 1))
    return np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)


def _levels_kept(span: Span, black_and_white: Span) -> float:
    (low, high), (black, white) = span, black_and_white
    return 255 * (min(high, white) - max(low, black)) / (white - black)


def _span_of_objects(values: NDArray[Any]) -> Span:
    """The lowest and highest values of any patch, however small. Stuck pixels, lines and blank rows do not count."""
    usable = values if values.dtype == np.uint16 else np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    smooth = cv2.medianBlur(np.ascontiguousarray(usable), 3)
    if np.count_nonzero(smooth) > (1 - _MOST_BLANK) * smooth.size:
        smooth = smooth[smooth != 0]
    return float(smooth.min()), float(smooth.max())


def _needs_stretching(span: Span, whole: Span) -> bool:
    """Whether the type's whole range would leave these values dull or, as floats that count to 255, mostly white."""
    return _levels_kept(span, whole) < _DULL_LEVELS or span[1] > 2 * whole[1]


def _stretched_span(colour: NDArray[Any]) -> Span | None:
    (low, high), whole = _span_of_objects(colour), _whole_span(colour)
    if not _needs_stretching((low, high), whole):
        return None
    low, high = _own_span(colour, (2 * low - high, 2 * high - low))
    return (low, high) if high > low and _needs_stretching((low, high), whole) else None


def misses_range(values: NDArray[Any], value_range: str) -> bool:
    """Whether the cfg's fixed `value_range` leaves the picture all of one grey."""
    if values.dtype == np.uint8 or not (chosen := fixed_range(value_range)):
        return False
    low, high = _own_span(values[..., :3])
    return high > low and _levels_kept((low, high), chosen) < 1


def as_bytes(values: NDArray[Any], value_range: str) -> Pixels:
    """As `bytes_and_stretch`, for a caller that needs only the picture."""
    return bytes_and_stretch(values, value_range)[0]


def bytes_and_stretch(values: NDArray[Any], value_range: str) -> tuple[Pixels, Span | None]:
    """Scales (h, w, channels) values to uint8, by the cfg's `value_range`.

    With `auto`, the picture's own range is used, and a fourth channel, such as depth, is scaled separately. The same
    holds without one for a picture that uses little of its type's range, and then its span is returned too.
    """
    if values.dtype == np.uint8:
        return values, None
    colour, fourth = values[..., :3], values[..., 3:]
    stretch = None if value_range else _stretched_span(colour)
    if span := _own_span(colour) if value_range == AUTO else stretch:
        return np.concatenate([_scaled(colour, span), _scaled(fourth, _own_span(fourth))], 2), stretch
    if values.dtype == np.uint16 and not value_range:
        return (values >> 8).astype(np.uint8), None  # as OpenCV and Darknet read it
    return _scaled(values, fixed_range(value_range) or _whole_span(values)), None


def is_blank(pixels: Pixels) -> bool:
    """As a camera's first or overexposed frame is. Blurring takes a sensor's noise away, and leaves small objects."""
    return bool(np.ptp(cv2.blur(pixels[:, :, :3], (3, 3)), axis=(0, 1)).max() < _LEAST_CONTRAST)
