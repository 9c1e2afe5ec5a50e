"""A run's history: results.csv, and the TensorBoard events and the chart that are made from the same rows."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from darknet.common.errors import DarknetError, warn
from darknet.formats.files import read_lines
from darknet.formats.output_file import write_text
from darknet.train import charts
from darknet.train.pacing import Pacer

_RESULTS = "results.csv"


@contextmanager
def warn_on_error() -> Iterator[None]:
    """Turns a DarknetError into a warning, so that failing to write a log or a chart does not end training.

    On Windows, a file that is open in Excel or a viewer is locked.
    """
    try:
        yield
    except DarknetError as error:
        warn(f"{error}; training goes on")


def read_rows(folder: Path, last_step: int) -> list[dict[str, float]]:
    """The rows of results.csv up to `last_step`. Later steps will be trained again; damaged lines are skipped."""
    if not (path := folder / _RESULTS).exists():
        return []
    rows: list[dict[str, float]] = []
    for line in csv.DictReader(read_lines(path, "results file")):
        with suppress(TypeError, ValueError):
            row = {name: float(text) for name, text in line.items() if text != ""}
            previous = rows[-1]["step"] if rows else 0
            if previous < row.get("step", 0) <= last_step:
                rows.append(row)
    return rows


class History:
    """Records a run's rows. It starts with those up to `step` from the folder `earlier`, if the run resumes."""

    def __init__(self, folder: Path, metrics: Sequence[str], last_step: int, earlier: Path, step: int) -> None:
        self._folder, self._last_step = folder, last_step
        self._columns = ["step", "epoch", "train/loss", "lr", *(f"metrics/{name}" for name in metrics)]
        self._rows = read_rows(earlier, step)
        self._is_written = False  # whether the file has all the rows
        self._write_all()
        self._chart_pacer = Pacer(min_seconds_apart=30)
        self._events: Any = None
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            warn("TensorBoard events are left out; they need: pip install tensorboardX")
        else:
            self._events = SummaryWriter(str(folder.absolute()), purge_step=step + 1 if step else None, flush_secs=10)

    def _line(self, row: Mapping[str, float]) -> str:
        cells = [f"{row[name]:.6g}" if name in row else "" for name in self._columns[1:]]
        return ",".join([str(int(row["step"])), *cells]) + "\n"

    def _write_all(self) -> None:
        with warn_on_error():
            lines = [",".join(self._columns) + "\n", *map(self._line, self._rows)]
            write_text(self._folder / _RESULTS, "".join(lines))
            self._is_written = True

    def _append(self, row: Mapping[str, float]) -> None:
        if self._is_written:
            with suppress(OSError), (self._folder / _RESULTS).open("a", encoding="utf-8", newline="") as file:
                file.write(self._line(row))
                file.flush()
                return
        self._is_written = False
        self._write_all()

    def add(self, step: int, epoch: float, loss: float, rate: float, metrics: Mapping[str, float]) -> None:
        figures = {"train/loss": loss, "lr": rate} | {f"metrics/{name}": value for name, value in metrics.items()}
        row = {"step": step, "epoch": epoch, **figures}
        self._rows.append(row)
        self._append(row)
        if self._events:
            for name, value in figures.items():
                self._events.add_scalar(name.replace(":", "-"), value, step)
        if self._chart_pacer.is_due:
            self.draw()

    def draw(self) -> None:
        with self._chart_pacer.timing(), warn_on_error():
            charts.draw_results(self._folder / "results.png", self._rows, self._last_step)

    def close(self) -> None:
        if not self._is_written:
            self._write_all()
        if self._events:
            with suppress(OSError):
                self._events.close()
