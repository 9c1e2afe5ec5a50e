"""What the first process does between the steps: it averages, validates, records and saves.

A kill at any moment must lose nothing and change nothing. So a step's checkpoint is written before that step's other
files, and a resumed run does those again unless the checkpoint says that they are settled.
"""

import math
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from darknet.common.errors import DarknetError, warn
from darknet.data.loader import Batch
from darknet.formats.files import remove_leftovers
from darknet.train.checkpoint import Checkpoint, Progress, save_checkpoint
from darknet.train.events import Step, TrainResult
from darknet.train.history import History
from darknet.train.memory import ran_out
from darknet.train.preparation import PreparedRun, say
from darknet.train.run_folder import CHECKPOINT
from darknet.train.tasks.base import Score
from darknet.train.weights_files import Keeper

_SNAPSHOT_EVERY = 10
_MOST_STEPS_PER_ROW, _MOST_ROWS = 100, 5000
_LEAST_STEPS_BETWEEN_SCORES = 100
_SAMPLE_BATCHES = 3
_CHECKPOINT_SHARE, _LEAST_SECONDS = 0.01, 10  # extra checkpoints take at most this share of the time


class DivergedError(DarknetError):
    """The loss is no longer a number."""


def _steps_between_scores(prepared: PreparedRun, epoch: float) -> int:
    """0 if the run does not validate. `epoch` is in steps."""
    if not prepared.task.validates(prepared.net):
        return 0
    epochs, val_every = prepared.settings.map_epochs, prepared.net.options.val_every
    if val_every:
        return math.ceil(epochs * epoch) if epochs else val_every
    return max(int((epochs or prepared.task.epochs_between_scores) * epoch), _LEAST_STEPS_BETWEEN_SCORES)


def _for_shell(path: Path) -> str:
    if sys.platform == "win32":  # where cmd.exe takes single quotes as part of the name
        return subprocess.list2cmdline([path])
    return shlex.quote(str(path))


class Steward:
    """`tell` passes an event, by the name of its method, to the callbacks."""

    def __init__(
        self,
        prepared: PreparedRun,
        folder: Path,
        weights_folders: list[Path],
        earlier: Checkpoint | None,
        tell: Callable[..., None],
    ) -> None:
        net, task, options = prepared.net, prepared.task, prepared.net.options
        self._plan, self._net, self._task = prepared, net, task
        self._folder, self._tell = folder, tell
        self._keeper = Keeper(net, weights_folders, folder)
        self._start, self._end = net.iteration, options.max_batches
        self._delivers_average = bool(options.ema_decay)
        self.progress = earlier.progress if earlier else Progress(settled=self._start)
        if earlier and earlier.average:
            self._keeper.average = [array.to(net._device) for array in earlier.average]
        self._epoch = task.epoch_size / options.update_batch  # in steps
        self._row_every = max(min(math.ceil(self._epoch), _MOST_STEPS_PER_ROW), self._end // _MOST_ROWS)
        self._score_every = _steps_between_scores(prepared, self._epoch)
        history = earlier.path.parent if earlier else folder
        self._records = History(folder, task.metric_names, self._end, history, self.progress.settled)
        self._good = self._coming = self._keeper.snapshot()  # weights whose loss was finite, and those being tried
        self._best_score: Score | None = None
        self._clock = time.perf_counter()  # when the step began
        self._pace = math.nan  # seconds per step, smoothed
        self._checkpoint_due = 0.0
        self.advance: Callable[..., None] = lambda **_: None  # of the progress bar

    def _print(self, *lines: str) -> None:
        if self._plan.settings.quiet:
            return
        for line in lines:
            print(line, file=sys.stderr if self._task.logs_to_stderr else None, flush=True)

    def before_first(self) -> bool:
        """Returns whether there are steps to make."""
        progress = self.progress
        remove_leftovers(self._folder / CHECKPOINT)
        if self._score_every:
            self._score(trial=True)  # a fault in validation should show now, not after hours
            if self._start and progress.best is None and not self._plan.settings.resume:
                self._recall_best()
        self._tell("on_start")
        if progress.settled < self._start:
            self._settle(stopped=False)
        self._clock = time.perf_counter()
        self._checkpoint_due = self._clock + _LEAST_SECONDS
        return not progress.stopped_early

    def after_step(self, batch: Batch, loss: float, stopped: bool) -> bool:
        if not math.isfinite(loss):
            raise self._diverged(self._net.iteration + 1)
        n = self._net.iteration
        self._good = self._coming
        if n % _SNAPSHOT_EVERY == 0:
            self._coming = self._keeper.snapshot()
        self._keeper.update_average()
        step = self._account_for(loss)
        self._print(self._task.step_line(step))
        self.advance(note=f"loss {step.average_loss:.3f}")
        if n <= _SAMPLE_BATCHES:
            self._task.draw_batch(batch, self._folder / f"train_batch{n - 1}.jpg")
        self._tell("on_step", step)
        self._settle(stopped)
        self._clock = time.perf_counter()
        return not self.progress.stopped_early

    def _account_for(self, loss: float) -> Step:
        """Add the step to the running figures of loss and time."""
        net, progress, n = self._net, self.progress, self._net.iteration
        average = loss if progress.average_loss is None else 0.9 * progress.average_loss + 0.1 * loss
        progress.average_loss = average
        progress.loss_sum += loss
        progress.losses += 1
        seconds = time.perf_counter() - self._clock
        hours_left = -1 if math.isnan(self._pace) else self._pace * (self._end - n) / 3600
        self._pace = seconds if n <= self._start + 2 else 0.95 * self._pace + 0.05 * seconds  # the first step warms up
        return Step(n, loss, average, net._stepper.rate, seconds, net.seen, hours_left, n / self._epoch)

    def _settle(self, stopped: bool) -> None:
        net, task, progress, n = self._net, self._task, self.progress, self._net.iteration
        every, burn_in = self._score_every, net.options.burn_in
        last = n >= self._end or progress.stopped_early
        scores = every > 0 and (last or (n >= burn_in and n % every == 0))
        saves = n % task.last_every == 0 or last or scores or stopped
        if saves or time.perf_counter() > self._checkpoint_due:
            self._checkpoint()
        if n % task.numbered_every == 0:
            self._save(n)
        if saves:
            self._save("last")
            if self._keeper.average:
                self._save("ema", averaged=True)
        if stopped:  # with no time for a validation; a resumed run makes up for it
            return
        if every and not last and (scores or n == self._start + 1):
            due = math.ceil(max(n + 1, burn_in) / every) * every
            self._print(f" (next {task.score_name} calculation at {min(due, self._end)} iterations) ")
        metrics = self._validate(n) if scores else {}
        if (scores or last or n % self._row_every == 0) and progress.losses:
            self._records.add(n, n / self._epoch, progress.loss_sum / progress.losses, net._stepper.rate, metrics)
            progress.loss_sum, progress.losses = 0.0, 0
        progress.settled = n
        if scores:
            self._checkpoint()

    def _validate(self, n: int) -> dict[str, float]:
        progress, patience = self.progress, self._net.options.patience
        with self._keeper.borrowed(averaged=self._delivers_average):
            score = self._score()
        improved = progress.best is None or score.value > progress.best
        if improved:
            progress.best_step = n
        # On a tie the later weights are kept, but patience runs on.
        is_best = improved or (score.value == progress.best and score.value != 0)
        if is_best:
            progress.best, progress.best_metrics = score.value, score.metrics
            self._best_score = score
        self._print(*score.lines, *self._task.best_lines(score, progress.best_metrics, is_best))
        if is_best:
            self._save("best", averaged=self._delivers_average)
        if patience and n < self._end and n - progress.best_step >= patience * self._epoch:
            cause = f"no better score since step {progress.best_step}, with patience={patience:g} epochs"
            say(self._plan.settings, f"Stopping early: {cause}.")
            progress.stopped_early = True
        self._tell("on_validation", dict(score.metrics))
        return score.metrics

    def _score(self, trial: bool = False) -> Score:
        try:
            return self._task.score(self._net.eval(), trial)
        except (RuntimeError, MemoryError) as error:
            if not ran_out(error):
                raise
            fault = "memory ran out in validation; free some, and go on with -resume"
            raise DarknetError(fault, self._net.path) from None
        finally:
            self._net.train()

    def _score_best_file(self) -> Score:
        with self._keeper.borrowed():
            self._net.load_weights(self._keeper.delivered("best"))
            return self._score()

    def _recall_best(self) -> None:
        """A run that goes on from weights alone must beat the best file that it finds before it replaces it."""
        keeper = self._keeper
        found = next((path for path in keeper.paths("best") if path.exists()), None)
        if found is None:
            return
        try:
            if not all(path.exists() for path in keeper.paths("best")):
                with keeper.borrowed():
                    self._net.load_weights(found)
                    keeper.save("best")
            self._best_score = score = self._score_best_file()
        except DarknetError as error:
            warn(f"{error}; it is left as it is, so this run saves no best weights")
            score = Score(math.inf, {}, [])
        self.progress.best, self.progress.best_metrics = score.value, score.metrics
        self.progress.best_step = self._start

    def _require_finite(self) -> None:
        if not self._keeper.is_finite():
            raise self._diverged(self._net.iteration)

    def _checkpoint(self) -> None:
        start = time.perf_counter()
        self._require_finite()
        cfg = str(self._plan.sections)
        save_checkpoint(self._folder / CHECKPOINT, self._net, cfg, self._task.seed, self._keeper.average, self.progress)
        self._checkpoint_due = start + max((time.perf_counter() - start) / _CHECKPOINT_SHARE, _LEAST_SECONDS)

    def _save(self, tag: str | int, averaged: bool = False) -> None:
        self._require_finite()
        for path in self._keeper.paths(tag):
            say(self._plan.settings, f"Saving weights to {path}")
        with self._keeper.borrowed(averaged):
            self._keeper.save(tag)
        self._tell("on_save", self._keeper.path(tag))

    def _diverged(self, step: int) -> DarknetError:
        error = self.failure(step, "the loss turned NaN or infinite", "lower learning_rate, or lengthen burn_in")
        return DivergedError(str(error))

    def failure(self, step: int, cause: str, fix: str) -> DarknetError:
        """Go back to the last good weights and keep them. Untrained ones never replace an earlier run's file."""
        net, keeper = self._net, self._keeper
        keeper.restore(self._good)
        kept = ""
        for path in reversed(keeper.paths("last")):
            if net.iteration > self._start or not path.exists():
                net.save_weights(path)
                kept = f". The last good weights, from step {net.iteration}, are in {path}"
        return DarknetError(f"{cause} at step {step}; {fix}{kept}", net.path)

    def finish(self) -> None:
        self._save("final", averaged=self._delivers_average)
        if self._score_every and self.progress.best_metrics and self._keeper.path("best").exists():
            try:
                score = self._best_score or self._score_best_file()
                if score.draw:
                    score.draw(self._folder)
            except DarknetError as error:
                warn(f"{error}; the validation charts are left out")
        self._records.draw()
        self.progress.finished = True
        self._checkpoint()

    def close(self) -> None:
        self._records.close()

    def stop_message(self) -> str:
        self._records.draw()
        command = f"darknet_cli {self._task.kind} train -resume {_for_shell(self._folder)}"
        return f"Stopped at step {self._net.iteration}. To go on, add -resume, or run: {command}"


def result_of(prepared: PreparedRun, folder: Path, weights_folder: Path, progress: Progress) -> TrainResult:
    weights = Keeper(prepared.net, [weights_folder], folder).delivered("best" if progress.best_metrics else "final")
    cfg = folder / Path(prepared.sections.path).name
    return TrainResult(folder, cfg, weights, dict(progress.best_metrics), prepared.net.iteration)
