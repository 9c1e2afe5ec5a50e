"""Turns the loop's steps into events, and passes each to the callbacks in order."""

import math
import time
from collections.abc import Callable

from darknet.train.callbacks.base import Milestone, Run, RunCallback
from darknet.train.callbacks.checkpointing import Checkpointer
from darknet.train.callbacks.ema import Ema
from darknet.train.callbacks.logging import HistoryLogger, SampleSheets, StepPrinter
from darknet.train.callbacks.rollback import Rollback
from darknet.train.callbacks.saving import WeightsSaver
from darknet.train.callbacks.validation import Validation
from darknet.train.checkpoint import Checkpoint
from darknet.train.events import Step


class CallbackRunner:
    """Creates the built-in callbacks and sends them events. `earlier` is the checkpoint to resume from, if any."""

    def __init__(self, run: Run, earlier: Checkpoint | None, advance_bar: Callable[..., None] | None) -> None:
        self.run = run
        self.rollback = Rollback(run)
        ema = Ema(run.net, earlier.average if earlier else None)
        saver = WeightsSaver(run, ema, self.rollback)
        self._checkpointer = Checkpointer(run, ema, self.rollback)
        self._validation = Validation(run, ema, saver) if run.task.validates(run.net) else None
        history_folder = earlier.path.parent if earlier else run.folder
        self._callbacks: list[RunCallback] = [
            self.rollback,
            ema,
            StepPrinter(run, advance_bar),
            SampleSheets(run),
            self._checkpointer,  # before the other files of a step
            saver,
            *([self._validation] if self._validation else []),
            HistoryLogger(run, history_folder),  # after the validation, whose metrics it records
        ]
        self._step_start = time.perf_counter()
        self._seconds_per_step = math.nan  # a moving average

    def start(self) -> bool:
        """Sends `on_start`, and completes the step that a resumed run left unfinished. Returns False to stop early."""
        for callback in self._callbacks:
            callback.on_start()
        self.run.notify_user("on_start")
        if self.run.progress.settled < self.run.first_step:
            self._settle(interrupted=False)
        self._step_start = time.perf_counter()
        return not self.run.progress.stopped_early

    def after_step(self, loss: float, interrupted: bool) -> bool:
        """Sends the events that follow one update. Returns False to stop early."""
        if not math.isfinite(loss):
            raise self.rollback.divergence(self.run.net.iteration + 1)
        step = self._record_step(loss)
        for callback in self._callbacks:
            callback.on_step(step)
        self.run.notify_user("on_step", step)
        self._settle(interrupted)
        self._step_start = time.perf_counter()
        return not self.run.progress.stopped_early

    def _record_step(self, loss: float) -> Step:
        """Add the step to the running figures of loss and time."""
        run, progress, n = self.run, self.run.progress, self.run.net.iteration
        average = loss if progress.average_loss is None else 0.9 * progress.average_loss + 0.1 * loss
        progress.average_loss = average
        progress.loss_sum += loss
        progress.losses += 1
        seconds = time.perf_counter() - self._step_start
        hours_left = -1 if math.isnan(self._seconds_per_step) else self._seconds_per_step * (run.last_step - n) / 3600
        is_warming_up = n <= run.first_step + 2
        self._seconds_per_step = seconds if is_warming_up else 0.95 * self._seconds_per_step + 0.05 * seconds
        return Step(
            n, loss, average, run.prepared.stepper.rate, seconds, run.net.seen, hours_left, n / run.steps_per_epoch
        )

    def _settle(self, interrupted: bool) -> None:
        """Does the saving, validation and logging that are due at this step, and then marks the step as settled."""
        run, step = self.run, self.run.net.iteration
        is_last = step >= run.last_step or run.progress.stopped_early
        validates = self._validation is not None and (is_last or self._validation.is_due(step))
        saves = step % run.task.last_every == 0 or is_last or validates or interrupted
        milestone = Milestone(step, is_last, validates, saves, metrics={})
        for callback in self._callbacks:
            callback.on_save(milestone)
        if interrupted:  # with no time for a validation; a resumed run makes up for it
            return
        for callback in self._callbacks:
            callback.on_evaluate(milestone)
        run.progress.settled = step
        for callback in self._callbacks:
            callback.on_settled(milestone)

    def interrupt(self) -> None:
        for callback in self._callbacks:
            callback.on_interrupt()

    def finish(self) -> None:
        for callback in self._callbacks:
            callback.on_finish()
        self.run.progress.finished = True
        self._checkpointer.write()

    def close(self) -> None:
        for callback in self._callbacks:
            callback.close()
