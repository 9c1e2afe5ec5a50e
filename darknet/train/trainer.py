"""A training run from start to end, for Python and for the `train` commands."""

from __future__ import annotations

import math
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from darknet.common.errors import DarknetError, PathLike
from darknet.common.plugins import active_plugins
from darknet.common.progress import progress_bar
from darknet.common.table import Row, Table
from darknet.metrics.report_page import PAGE
from darknet.nn.network import Network
from darknet.train.devices import own_device, torch_settings
from darknet.train.history import History, read_rows
from darknet.train.loop import Loop, OutOfMemoryError
from darknet.train.parallel import ProcessGroup, joined
from darknet.train.run import Run
from darknet.train.saving import Saver
from darknet.train.settings import Settings
from darknet.train.setup import open_run
from darknet.train.snapshots import updated_average
from darknet.train.tasks.base import Step
from darknet.train.validation import Validation
from darknet.train.weights_files import WeightsFiles, stored_step


@dataclass(frozen=True, repr=False)
class TrainResult(Table):
    """What `Trainer.run` returns. `darknet.Detector(result)` is the trained model, and `to_dicts` has the history.

    `cfg` is the cfg as it was trained. `weights` are the best, or the final ones if the run did not validate, and
    `metrics` are the best weights' scores.
    """

    folder: Path
    cfg: Path
    weights: Path
    metrics: dict[str, float]
    steps: int

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        figures = "".join(f", {name} {value:.3f}" for name, value in self.metrics.items())
        return f"<TrainResult in {self.folder}: {self.steps} steps{figures}>"

    def to_dicts(self) -> list[Row]:
        """The rows of the run's results.csv: the losses, the learning rate and the scores."""
        rows = read_rows(self.folder, self.steps)
        columns = dict.fromkeys(name for row in rows for name in row)
        return [columns | row for row in rows]


class Callback:
    """Override any of these, and pass it as `Trainer(..., callbacks=[MyCallback()])`.

    With several processes, only the first one's callbacks are called.
    """

    def on_start(self, trainer: Trainer) -> None:
        """Before the first step; `trainer.net` and `trainer.folder` are ready."""

    def on_step(self, trainer: Trainer, step: Step) -> None:
        """After each update. `step` has `iteration`, `epoch`, `loss`, `average_loss`, `rate` and `hours_left`."""

    def on_validation(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        """After each validation. A detector's `metrics` are precision, recall, mAP, AP50 and AP50:95."""

    def on_save(self, trainer: Trainer, path: Path) -> None:
        """After a weights file is written."""

    def on_end(self, trainer: Trainer, result: TrainResult) -> None:
        """After the run has finished, but not after an error or a signal."""


def for_shell(path: Path) -> str:
    """The path, quoted for this system's shell."""
    if sys.platform == "win32":  # where cmd.exe takes single quotes as part of the name
        return subprocess.list2cmdline([path])
    return shlex.quote(str(path))


class Trainer:
    """Trains a detector, a classifier or a recurrent network, as the `train` commands do.

        result = darknet.Trainer("obj.data", "my.cfg", "my.weights", fit=True, validate=True, epochs=40).run()

    `data` is a folder, a .data file, a data.yaml or a labelling tool's file; for a recurrent network, the text.
    `cfg` is a file, a stock name, or an earlier run to start from. `callbacks` are `Callback` objects.
    Most keywords have the names of the commands' flags; `validate` is -map. Any key of [net] is a keyword too, such as
    `learning_rate`. docs/python.md lists them.
    """

    net: Network  # from `on_start` on
    folder: Path

    def __init__(
        self,
        data: PathLike | None = None,
        cfg: PathLike | None = None,
        weights: PathLike | None = None,
        *,
        callbacks: Iterable[Callback] = (),
        **settings: Any,
    ) -> None:
        self._settings = Settings.of(data=data, cfg=cfg, weights=weights, **settings)
        self._callbacks = list(callbacks)
        self._run: Run | None = None

    def __repr__(self) -> str:
        return f"Trainer({', '.join(f'{name}={value!r}' for name, value in self._settings.given().items())})"

    def stop(self) -> None:
        """Ends the run after the current step, as early stopping does. Call it from a callback."""
        if self._run:
            self._run.progress.stopped_early = True

    def run(self) -> TrainResult:
        """Trains, and returns the result. After Ctrl-C, SIGTERM or SIGHUP it saves, and raises KeyboardInterrupt."""
        if self._settings.device is not None:  # one that is not there should be refused before the data is read
            own_device(self._settings.device)
        with joined() as group, ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng([]))
            run = self._run = group.rank_zero(lambda: open_run(self._settings, group.count, stack))
            run.settings = replace(run.settings, quiet=run.settings.quiet or group.rank > 0)
            self.net, self.folder, was_finished = run.net, run.folder, run.progress.finished
            if not was_finished:
                self._train(run, group, stack)
            return group.rank_zero(lambda: self._conclude(run, was_finished))

    def _notify(self, event: str, *details: object) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self, *details)

    def _train(self, run: Run, group: ProcessGroup, stack: ExitStack) -> None:
        net, task, device = run.net, run.task, own_device(run.settings.device)
        net.to(device)
        if device.type == "cuda":
            net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        run.average = run.average and [array.to(device) for array in run.average]
        stack.enter_context(torch_settings(net.options.deterministic, device, task.largest != net.input_shape))
        if run.threads != torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(run.threads)
        loop = Loop(run, group)
        stack.callback(delattr, net, "stepper")  # the run's own, which knows its processes and its memory
        where = f"{device}, in {group.count} processes," if group.count > 1 else str(device)
        length = f"up to step {run.last_step}, seed {task.seed}"
        run.settings.say(f"Training on {where} {length}. The run's folder is {run.folder}")
        try:
            is_interrupted = loop.run(lambda: self._start(run, stack), lambda *step: self._after_step(run, *step))
        except OutOfMemoryError:
            fix = "raise subdivisions" if group.count > 1 else "lower width and height, or free some"
            if group.rank == 0:
                raise self._saver.failure(net.iteration + 1, "memory ran out", fix) from None
            raise DarknetError(f"memory ran out in process {group.rank}; {fix}") from None
        if is_interrupted:
            group.rank_zero(lambda: self._history.draw())
            plugins = "".join(f" -plugin {for_shell(path)}" for path in active_plugins)
            command = f"darknet_cli {task.kind} train -resume {for_shell(run.folder)}{plugins}"
            run.settings.say(f"Stopped at step {net.iteration}. To resume, add -resume, or run: {command}")
            raise KeyboardInterrupt
        group.rank_zero(lambda: self._finish(run))

    # The rest runs in the first process only.

    def _start(self, run: Run, stack: ExitStack) -> bool:
        """Also completes the step that a resumed run left unfinished. Returns False to stop early."""
        bar = progress_bar("training", run.last_step, done=run.first_step)
        self._advance_bar = None if run.settings.quiet else stack.enter_context(bar)
        self._saver = Saver(run, lambda path: self._notify("on_save", path))
        self._history = stack.enter_context(closing(History(run)))
        self._validation = Validation(run, self._saver) if run.task.validates(run.net) else None
        if self._validation:
            self._validation.start()
        self._notify("on_start")
        if run.progress.settled < run.first_step:
            self._settle(run, is_interrupted=False)
        self._step_start, self._seconds_per_step = time.perf_counter(), math.nan
        return not run.progress.stopped_early

    def _after_step(self, run: Run, loss: float, is_interrupted: bool) -> bool:
        """Returns False to stop early."""
        if not math.isfinite(loss):
            raise self._saver.divergence(run.net.iteration + 1)
        step = self._measure_step(run, loss)
        self._saver.note_finite_loss()
        run.average = updated_average(run.net, run.average)
        run.print_results(run.task.step_line(step))
        if self._advance_bar:
            epochs = max(round(run.last_step / run.steps_per_epoch), 1)
            self._advance_bar(note=f"epoch {min(math.ceil(step.epoch), epochs)}/{epochs}, loss {step.average_loss:.3f}")
        self._history.add_step(loss)
        self._notify("on_step", step)
        self._settle(run, is_interrupted)
        self._step_start = time.perf_counter()
        return not run.progress.stopped_early

    def _measure_step(self, run: Run, loss: float) -> Step:
        progress, step = run.progress, run.net.iteration
        progress.average_loss = loss if progress.average_loss is None else 0.9 * progress.average_loss + 0.1 * loss
        seconds, usual = time.perf_counter() - self._step_start, self._seconds_per_step
        hours_left = -1 if math.isnan(usual) else usual * (run.last_step - step) / 3600
        is_warming_up = step <= run.first_step + 2
        self._seconds_per_step = seconds if is_warming_up else 0.95 * usual + 0.05 * seconds
        rate, epoch = run.net.stepper.rate, step / run.steps_per_epoch
        return Step(step, loss, progress.average_loss, rate, seconds, run.net.seen, hours_left, epoch)

    def _settle(self, run: Run, is_interrupted: bool) -> None:
        """Does the saving, validation and logging that are due at this step, and then marks the step as settled."""
        step, validation, metrics = run.net.iteration, self._validation, {}
        is_last = step >= run.last_step or run.progress.stopped_early
        validates = validation is not None and (is_last or validation.is_due(step))
        self._saver.save_what_is_due(must_save=is_last or validates or is_interrupted)
        if is_interrupted:  # with no time for a validation; a resumed run makes up for it
            return
        if validation and not is_last and (validates or step == run.first_step + 1):
            validation.announce_next()
        if validation and validates:
            metrics = validation.validate()
            self._notify("on_validation", dict(metrics))
        if validates or is_last or self._history.is_row_due:
            self._history.add_row(metrics)
        run.progress.settled = step
        if validates:  # so that a resume does not validate again
            self._saver.save_checkpoint()

    def _finish(self, run: Run) -> None:
        self._saver.save_weights("final", run.delivered_average)
        if self._validation:
            self._validation.draw_best()
        self._history.draw()
        run.progress.finished = True
        self._saver.save_checkpoint()

    def _conclude(self, run: Run, was_finished: bool) -> TrainResult:
        net, say, metrics = run.net, run.settings.say, dict(run.progress.best_metrics)
        weights = WeightsFiles(net, run.weights_folders[:1], run.folder).delivered("best" if metrics else "final")
        if metrics:
            figures = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
            step = stored_step(weights, net) or run.progress.best_step
            say(f"The best weights by {run.task.best_by()} date from step {step}: {figures}")
        if (page := run.folder / PAGE).exists():
            say(f"Their scores and mistakes are in {page}")
        start = "This run had already finished," if was_finished else "Finished"
        say(f"{start} at step {net.iteration}. The model is {run.cfg_path} with {weights}")
        result = TrainResult(run.folder, run.cfg_path, weights, metrics, net.iteration)
        if not was_finished:
            self._notify("on_end", result)
        return result
