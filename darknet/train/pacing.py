"""Spaces out the slow side jobs of training, such as an extra checkpoint or a redrawn chart."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHARE_OF_TIME = 0.01


class Pacer:
    """Says when a job is due again, so that it takes at most 1% of the time and never comes too soon."""

    def __init__(self, min_seconds_apart: float) -> None:
        self._min_seconds_apart = min_seconds_apart
        self._next_time = time.monotonic() + min_seconds_apart

    @property
    def is_due(self) -> bool:
        return time.monotonic() > self._next_time

    @contextmanager
    def timing(self) -> Iterator[None]:
        """The job runs inside this block."""
        start = time.monotonic()
        yield
        self._next_time = start + max((time.monotonic() - start) / _SHARE_OF_TIME, self._min_seconds_apart)
