"""A progress bar with the time left, on stderr when that is a terminal; and the pace of a long job's side jobs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from darknet.common.terminal import printable_output, unfiltered

_SHARE_OF_TIME = 0.01
_shown: list[Callable[..., None]] = []  # the `advance` of the bar that is on the terminal


def _as_note(advance_outer: Callable[..., None], title: str, total: int, done: int) -> Callable[..., None]:
    def advance(amount: int = 1, note: str = "") -> None:
        nonlocal done
        done += amount
        advance_outer(0, f"{title} {done}/{total}")

    return advance


@contextmanager
def progress_bar(title: str, total: int, *, done: int = 0, in_bytes: bool = False) -> Iterator[Callable[..., None]]:
    """Yields `advance(amount=1, note="")`. Inside another bar, it shows as a note on that one."""
    if not sys.stderr.isatty():
        yield lambda amount=1, note="": None
        return
    if _shown:
        yield _as_note(_shown[0], title, total, done)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn() if in_bytes else progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left {task.fields[note]}", markup=False),
    )
    # Result lines may pass through the bar's console only if they were going to the terminal anyway.
    console = Console(file=unfiltered(sys.stderr), soft_wrap=True)
    bar = progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty(), speed_estimate_period=300
    )
    with bar, printable_output():
        task = bar.add_task(title, total=total, completed=done, note="")
        _shown.append(advance := lambda amount=1, note="": bar.update(task, advance=amount, note=note))
        try:
            yield advance
        finally:
            _shown.remove(advance)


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
