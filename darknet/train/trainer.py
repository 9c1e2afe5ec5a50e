"""A training run from start to end, for Python and for the `train` commands."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from darknet.common.errors import DarknetError, PathLike
from darknet.common.progress import progress_bar
from darknet.nn.network import Network
from darknet.train.devices import own_device, torch_settings
from darknet.train.events import Callback, TrainResult
from darknet.train.loop import Loop, OutOfMemoryError
from darknet.train.parallel import ProcessGroup, joined
from darknet.train.preparation import PreparedRun, say
from darknet.train.settings import Settings
from darknet.train.setup import OpenRun, open_run
from darknet.train.steward import Steward, result_of


class Trainer:
    """Trains a detector, a classifier or a recurrent network, as the `train` commands do.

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
        self._steward: Steward | None = None

    def stop(self) -> None:
        """From a callback: finish the run after this step."""
        if self._steward:
            self._steward.progress.stopped_early = True

    def run(self) -> TrainResult:
        """After Ctrl-C or SIGTERM it saves, and raises KeyboardInterrupt."""
        own_device(self._settings.device)  # one that is not there should be refused before the data is read
        self._opened = self._steward = None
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

    def _tell(self, event: str, *details: object) -> None:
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
        loop = Loop(net, task, group, settings.workers)
        end = net.options.max_batches
        where = f"{device}, in {group.count} processes," if group.count > 1 else str(device)
        say(settings, f"Training on {where} up to step {end}, seed {task.seed}. The run's folder is {self.folder}")
        group.rank_zero(lambda: self._appoint_steward(prepared, stack))
        try:
            stopped = loop.run(lambda: self._first.before_first(), lambda *step: self._first.after_step(*step))
        except OutOfMemoryError:
            fix = "raise subdivisions" if group.count > 1 else "lower width and height, or free some"
            if self._steward:
                raise self._steward.failure(net.iteration + 1, "memory ran out", fix) from None
            raise DarknetError(f"memory ran out in process {group.rank}; {fix}") from None
        if stopped:
            say(settings, group.rank_zero(lambda: self._first.stop_message()))
            raise KeyboardInterrupt
        group.rank_zero(lambda: self._first.finish())

    @property
    def _first(self) -> Steward:
        assert self._steward is not None, "only the first process has a steward"
        return self._steward

    def _appoint_steward(self, prepared: PreparedRun, stack: ExitStack) -> None:
        run, net = self._opened, prepared.net
        assert run is not None
        self._steward = Steward(prepared, run.folder, run.weights_folders, run.checkpoint, self._tell)
        stack.callback(self._steward.close)
        if not prepared.settings.quiet:
            bar = progress_bar("training", net.options.max_batches, done=net.iteration)
            self._steward.advance = stack.enter_context(bar)

    def _conclude(self, prepared: PreparedRun) -> TrainResult:
        run = self._opened
        assert run is not None
        source = self._steward or run.checkpoint
        assert source is not None
        result = result_of(prepared, run.folder, run.weights_folders[0], source.progress)
        figures = "".join(f", {name} {value:.4f}" for name, value in result.metrics.items())
        start = "Finished" if self._steward else "This run had already finished,"
        say(
            prepared.settings,
            f"{start} at step {result.steps}{figures}. The model is {result.cfg} with {result.weights}",
        )
        if self._steward:
            self._tell("on_end", result)
        return result
