"""The cfg's `value_range`: which values of a 16-bit or float picture become black and white."""

import math

AUTO = "auto"  # each picture's own darkest and brightest


def fixed_range(text: str) -> tuple[float, float] | None:
    """Parses `LOW,HIGH`. Returns None for `auto` and for empty text, and raises ValueError for anything else."""
    if text in ("", AUTO):
        return None
    low, high = map(float, text.split(","))
    if not (low < high and math.isfinite(high - low)):
        raise ValueError(text)
    return low, high


def is_value_range(text: str) -> bool:
    try:
        fixed_range(text)
    except ValueError:
        return False
    return True
