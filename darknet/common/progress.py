"""A progress bar with the time left, on stderr when that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from darknet.common.terminal import printable_output, unfiltered


@contextmanager
def progress_bar(title: str, total: int, *, done: int = 0, in_bytes: bool = False) -> Iterator[Callable[..., None]]:
    """Yields `advance(amount=1, note="")`."""
    if not sys.stderr.isatty():
        yield lambda amount=1, note="": None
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
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=note)
