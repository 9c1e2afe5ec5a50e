"""What a run shows and records as it goes."""

import math
from collections.abc import Callable
from pathlib import Path

from darknet.train.callbacks.base import Milestone, Run, RunCallback
from darknet.train.events import Step
from darknet.train.history import History, warn_on_error

_SAMPLE_BATCHES = 3
_MAX_STEPS_PER_ROW, _MAX_ROWS = 100, 5000


class StepPrinter(RunCallback):
    """Prints Darknet's line for each step, and advances the progress bar."""

    def __init__(self, run: Run, advance_bar: Callable[..., None] | None) -> None:
        self._run, self._advance_bar = run, advance_bar

    def on_step(self, step: Step) -> None:
        self._run.print_results(self._run.task.step_line(step))
        if self._advance_bar:
            self._advance_bar(note=f"loss {step.average_loss:.3f}")


class SampleSheets(RunCallback):
    """Draws the first batches, as the network gets them."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def on_step(self, step: Step) -> None:
        if (number := step.iteration - 1) < _SAMPLE_BATCHES:
            with warn_on_error():
                self._run.task.draw_batch(number, self._run.folder / f"train_batch{number}.jpg")


class HistoryLogger(RunCallback):
    """Adds a row to results.csv, TensorBoard and the chart, about once an epoch and after each validation.

    `earlier` is the folder that holds the rows so far.
    """

    def __init__(self, run: Run, earlier: Path) -> None:
        self._run = run
        self._history = History(run.folder, run.task.metric_names, run.last_step, earlier, run.progress.settled)
        self._every = max(min(math.ceil(run.steps_per_epoch), _MAX_STEPS_PER_ROW), run.last_step // _MAX_ROWS)

    def on_evaluate(self, milestone: Milestone) -> None:
        run, progress, step = self._run, self._run.progress, milestone.step
        if (milestone.validates or milestone.is_last or step % self._every == 0) and progress.losses:
            loss, rate = progress.loss_sum / progress.losses, run.prepared.stepper.rate
            self._history.add(step, step / run.steps_per_epoch, loss, rate, milestone.metrics)
            progress.loss_sum, progress.losses = 0.0, 0

    def on_interrupt(self) -> None:
        self._history.draw()

    def on_finish(self) -> None:
        self._history.draw()

    def close(self) -> None:
        self._history.close()
