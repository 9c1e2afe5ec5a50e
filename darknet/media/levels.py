"""From a picture's 16-bit or float values to bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.value_range import AUTO, fixed_range
from darknet.graph.values import Pixels

Span = tuple[float, float]  # the lowest and the highest value
_OUTLIERS = 0.05  # per cent at each end, such as a sensor's dead pixels
_SAMPLES = 100_000
_FLAT_LEVELS = 32  # of the 256


def _own_span(values: NDArray[Any]) -> Span:
    rows = values[:: max(values.size // _SAMPLES, 1)]
    finite = rows[np.isfinite(rows)].astype(np.float64)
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


def as_bytes(values: NDArray[Any], value_range: str) -> Pixels:
    """Scales (h, w, channels) values to uint8, by the cfg's `value_range`.

    With `auto`, the picture's own range is used, and a fourth channel, such as depth, is scaled separately.
    """
    if values.dtype == np.uint8:
        return values
    if value_range == AUTO:
        parts = (values[..., :3], values[..., 3:]) if values.shape[2] > 3 else (values,)
        return np.concatenate([_scaled(part, _own_span(part)) for part in parts], 2)
    if values.dtype == np.uint16 and not value_range:
        return (values >> 8).astype(np.uint8)  # as OpenCV and Darknet read it
    return _scaled(values, fixed_range(value_range) or _whole_span(values))


def lost_span(values: NDArray[Any], value_range: str) -> Span | None:
    """The picture's lowest and highest value, if `as_bytes` would leave it nearly flat or mostly white; else None."""
    if values.dtype == np.uint8 or value_range == AUTO:
        return None
    (low, high), (black, white) = _own_span(values[..., :3]), fixed_range(value_range) or _whole_span(values)
    levels = 255 * (min(high, white) - max(low, black)) / (white - black)
    is_mostly_white = not value_range and high > 2 * white  # floats that count to 255, or in degrees
    is_flat = levels < (1 if value_range else _FLAT_LEVELS)  # a range that was chosen may be wide on purpose
    return (low, high) if high > low and (is_flat or is_mostly_white) else None
