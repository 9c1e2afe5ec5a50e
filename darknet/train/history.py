"""A run's history: its first batches as pictures, results.csv, and the TensorBoard events and chart of those rows."""

import csv
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from darknet.common.errors import DarknetError, warn
from darknet.common.progress import Pacer
from darknet.formats.files import read_lines
from darknet.formats.output_file import write_text
from darknet.train import charts
from darknet.train.run import Run

_RESULTS = "results.csv"
_SAMPLE_BATCHES = 3
_MAX_STEPS_PER_ROW, _MAX_ROWS = 100, 5000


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
    """Records a row about once an epoch, and after each validation. A resumed run starts with its earlier rows."""

    def __init__(self, run: Run) -> None:
        self._run, self._folder = run, run.folder
        folder, step = run.folder, run.progress.settled
        parts = dict.fromkeys(name for layer in run.net.layers for name in getattr(layer, "loss_part_names", ()))
        self._columns = ["step", "epoch", "train/loss", "lr", *(f"metrics/{name}" for name in run.task.metric_names)]
        self._columns += [f"train/{name}_loss" for name in parts]
        self._steps_per_row = max(min(math.ceil(run.steps_per_epoch), _MAX_STEPS_PER_ROW), run.last_step // _MAX_ROWS)
        self._rows = read_rows(run.earlier_folder or folder, step)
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

    def add_step(self, loss: float) -> None:
        run, progress = self._run, self._run.progress
        progress.loss_sum += loss
        progress.losses += 1
        parts = {name: float(cost) for name, cost in run.net.stepper.loss_parts.items()}
        for name, cost in parts.items():
            share = cost / (sum(parts.values()) or 1)
            progress.part_sums[name] = progress.part_sums.get(name, 0) + share * loss
        if (number := run.net.iteration - 1) < _SAMPLE_BATCHES:
            with warn_on_error():
                run.task.draw_batch(number, run.folder / f"train_batch{number}.jpg")

    @property
    def is_row_due(self) -> bool:
        return self._run.net.iteration % self._steps_per_row == 0

    def add_row(self, metrics: Mapping[str, float]) -> None:
        """With the mean losses of the steps since the last row."""
        run, progress, step = self._run, self._run.progress, self._run.net.iteration
        if not progress.losses:
            return
        figures = {"train/loss": progress.loss_sum / progress.losses, "lr": run.net.stepper.rate}
        figures |= {f"metrics/{name}": value for name, value in metrics.items()}
        figures |= {f"train/{name}_loss": total / progress.losses for name, total in progress.part_sums.items()}
        progress.loss_sum, progress.losses, progress.part_sums = 0.0, 0, {}
        row = {"step": step, "epoch": step / run.steps_per_epoch, **figures}
        self._rows.append(row)
        self._append(row)
        if self._events:
            for name, value in figures.items():
                self._events.add_scalar(name.replace(":", "-"), value, step)
        if self._chart_pacer.is_due:
            self.draw()

    def draw(self) -> None:
        with self._chart_pacer.timing(), warn_on_error():
            charts.draw_results(self._folder / "results.png", self._rows, self._run.last_step)

    def close(self) -> None:
        if not self._is_written:
            self._write_all()
        if self._events:
            with suppress(OSError):
                self._events.close()
