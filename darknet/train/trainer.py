"""A training run from start to end, for Python and for the `train` commands."""

from __future__ import annotations

import shlex
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from darknet.common.errors import DarknetError, PathLike
from darknet.common.plugins import active_plugins
from darknet.common.progress import progress_bar
from darknet.metrics.report_page import PAGE
from darknet.nn.network import Network
from darknet.train.callbacks.base import Run
from darknet.train.callbacks.runner import CallbackRunner
from darknet.train.checkpoint import Progress
from darknet.train.devices import own_device, torch_settings
from darknet.train.events import Step, TrainResult
from darknet.train.loop import Loop, OutOfMemoryError
from darknet.train.parallel import ProcessGroup, joined
from darknet.train.preparation import PreparedRun
from darknet.train.settings import Settings, say
from darknet.train.setup import OpenRun, open_run
from darknet.train.weights_files import WeightsFiles, stored_step


class Callback:
    """Override any of these, and pass it as `Trainer(..., callbacks=[MyCallback()])`.

    With several processes, only the first one's callbacks are called.
    """

    def on_start(self, trainer: Trainer) -> None:
        """Before the first step; `trainer.net` and `trainer.folder` are ready."""

    def on_step(self, trainer: Trainer, step: Step) -> None:
        """After each update."""

    def on_validation(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        """After each validation."""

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

    `data` is a .data file or a data.yaml; for a classifier also a folder, and for a recurrent network the text. The
    keywords are the commands' flags, and any key of [net]: see docs/python.md.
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
        self._opened: OpenRun | None = None
        self._runner: CallbackRunner | None = None

    def __repr__(self) -> str:
        return f"Trainer({', '.join(f'{name}={value!r}' for name, value in self._settings.given().items())})"

    def stop(self) -> None:
        """Ends the run after the current step, as early stopping does. Call it from a callback."""
        if self._runner:
            self._runner.run.progress.stopped_early = True

    def run(self) -> TrainResult:
        """Trains, and returns the result. After Ctrl-C, SIGTERM or SIGHUP it saves, and raises KeyboardInterrupt."""
        if self._settings.device is not None:  # one that is not there should be refused before the data is read
            own_device(self._settings.device)
        self._opened = self._runner = None
        with joined() as group, ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng([]))
            prepared, self.folder, threads, finished = group.rank_zero(lambda: self._open(group, stack))
            self.net = prepared.net
            if not finished:
                self._train(prepared, group, threads, stack)
            return group.rank_zero(lambda: self._conclude(prepared))

    def _open(self, group: ProcessGroup, stack: ExitStack) -> tuple[PreparedRun, Path, int, bool]:
        run = self._opened = open_run(self._settings, group.count, stack)
        return run.prepared, run.folder, run.threads, run.finished

    def _notify_user(self, event: str, *details: object) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self, *details)

    def _train(self, prepared: PreparedRun, group: ProcessGroup, threads: int, stack: ExitStack) -> None:
        net, task = prepared.net, prepared.task
        settings = replace(prepared.settings, quiet=prepared.settings.quiet or group.rank > 0)
        device = own_device(settings.device)
        net.to(device)
        if device.type == "cuda":
            net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        stack.enter_context(torch_settings(net.options.deterministic, device, task.largest != net.input_shape))
        if threads != torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        loop = Loop(prepared, group)
        end = net.options.max_batches
        where = f"{device}, in {group.count} processes," if group.count > 1 else str(device)
        say(settings, f"Training on {where} up to step {end}, seed {task.seed}. The run's folder is {self.folder}")
        group.rank_zero(lambda: self._set_up_callbacks(prepared, stack))
        try:
            stopped = loop.run(lambda: self._own_runner.start(), lambda *step: self._own_runner.after_step(*step))
        except OutOfMemoryError:
            fix = "raise subdivisions" if group.count > 1 else "lower width and height, or free some"
            if self._runner:
                raise self._runner.rollback.failure(net.iteration + 1, "memory ran out", fix) from None
            raise DarknetError(f"memory ran out in process {group.rank}; {fix}") from None
        if stopped:
            group.rank_zero(lambda: self._own_runner.interrupt())
            plugins = "".join(f" -plugin {for_shell(path)}" for path in active_plugins)
            command = f"darknet_cli {task.kind} train -resume {for_shell(self.folder)}{plugins}"
            say(settings, f"Stopped at step {net.iteration}. To resume, add -resume, or run: {command}")
            raise KeyboardInterrupt
        group.rank_zero(lambda: self._own_runner.finish())

    @property
    def _own_runner(self) -> CallbackRunner:
        assert self._runner is not None, "only the first process has callbacks"
        return self._runner

    def _set_up_callbacks(self, prepared: PreparedRun, stack: ExitStack) -> None:
        opened, net = self._opened, prepared.net
        assert opened is not None
        files = WeightsFiles(net, opened.weights_folders, opened.folder)
        progress = opened.checkpoint.progress if opened.checkpoint else Progress(settled=net.iteration)
        run = Run(prepared, opened.folder, files, progress, net.iteration, self._notify_user)
        bar = progress_bar("training", net.options.max_batches, done=net.iteration)
        advance_bar = None if prepared.settings.quiet else stack.enter_context(bar)
        self._runner = CallbackRunner(run, opened.checkpoint, advance_bar)
        stack.callback(self._runner.close)

    def _conclude(self, prepared: PreparedRun) -> TrainResult:
        opened, net = self._opened, prepared.net
        assert opened is not None
        source = self._runner.run if self._runner else opened.checkpoint
        assert source is not None
        metrics = dict(source.progress.best_metrics)
        weights = WeightsFiles(net, opened.weights_folders[:1], opened.folder).delivered("best" if metrics else "final")
        cfg = opened.folder / Path(prepared.sections.path).name
        if metrics:
            figures = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
            step = stored_step(weights, net) or source.progress.best_step
            best = f"The best weights by {prepared.task.best_by()} date from step {step}"
            say(prepared.settings, f"{best}: {figures}")
        if (page := opened.folder / PAGE).exists():
            say(prepared.settings, f"Their scores and mistakes are in {page}")
        start = "Finished" if self._runner else "This run had already finished,"
        say(prepared.settings, f"{start} at step {net.iteration}. The model is {cfg} with {weights}")
        result = TrainResult(opened.folder, cfg, weights, metrics, net.iteration)
        if self._runner:
            self._notify_user("on_end", result)
        return result
