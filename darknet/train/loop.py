"""The training loop."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import torch

from darknet.data.loader import load_batches
from darknet.errors import DarknetError, warn
from darknet.network import Network
from darknet.progress import progress_bar
from darknet.train.keeper import Keeper, Snapshot
from darknet.train.task import Step, Task

_SNAPSHOT_EVERY = 10


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """A first Ctrl-C or SIGTERM lets the update finish, so that whole weights are saved; a second does not wait."""
    asked = threading.Event()

    def ask(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, ask) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Trainer:
    def __init__(self, net: Network, task: Task, backup: Path, workers: int) -> None:
        self._net, self._task, self._keeper = net, task, Keeper(net, backup)
        self._workers = workers if task.needs_workers else 0
        self._start, self._end = net.iteration, net.options.max_batches
        self._best = -math.inf
        self._average: Snapshot | None = None
        self._good = self._keeper.snapshot()  # weights whose loss was seen to be finite

    def run(self) -> None:
        net, task = self._net.train(), self._task
        self._recall_best()
        batches = load_batches(task.batch, range(self._start, self._end), self._workers)
        average = pace = math.nan
        with _stop_requests() as stop, progress_bar("training", self._end, done=self._start) as advance:
            clock = time.perf_counter()
            for batch in batches:
                before = self._keeper.snapshot() if net.iteration % _SNAPSHOT_EVERY == 0 else self._good
                loss = self._step(*task.tensors(batch, net._device))
                self._good, n = before, net.iteration
                seconds, clock = time.perf_counter() - clock, time.perf_counter()
                hours = -1 if math.isnan(pace) else pace * (self._end - n) / 3600
                pace = seconds if n <= self._start + 2 else 0.95 * pace + 0.05 * seconds  # the first step warms up
                average = loss if math.isnan(average) else 0.9 * average + 0.1 * loss
                step = Step(n, loss, average, net.learning_rate(n), seconds, net.seen, hours)
                print(task.step_line(step), file=sys.stderr if task.logs_to_stderr else None, flush=True)
                advance(note=f"loss {average:.3f}")
                self._after_update(n)
                if stop.is_set() and n < self._end:
                    self._save("last")
                    print(f"Stopped at step {n}. To go on, train from {self._keeper.path('last')}", file=sys.stderr)
                    raise KeyboardInterrupt
        self._save("final")

    def _step(self, x: torch.Tensor, truth: torch.Tensor) -> float:
        step = self._net.iteration + 1
        try:
            loss = self._net.train_step(x, truth)
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
                raise
            raise self._failure(step, "memory ran out", "raise subdivisions, or lower width and height") from None
        if not math.isfinite(loss):
            raise self._diverged(step)
        return loss

    def _diverged(self, step: int) -> DarknetError:
        return self._failure(step, "the loss turned NaN or infinite", "lower learning_rate, or lengthen burn_in")

    def _failure(self, step: int, cause: str, fix: str) -> DarknetError:
        """Go back to the last good weights and keep them. Untrained ones never replace an earlier run's file."""
        net = self._net
        self._keeper.restore(self._good)
        kept = ""
        if net.iteration > self._start or not self._keeper.path("last").exists():
            self._keeper.save("last")
            kept = f". The last good weights, from step {net.iteration}, are in {self._keeper.path('last')}"
        return DarknetError(f"{cause} at step {step}; {fix}{kept}", net.path)

    def _save(self, tag: str | int) -> None:
        if not self._keeper.is_finite():
            raise self._diverged(self._net.iteration)
        self._keeper.save(tag)

    def _after_update(self, n: int) -> None:
        net, task, keeper = self._net, self._task, self._keeper
        if net.options.ema_alpha and 2 * n >= self._end:
            self._average = keeper.blend_into(self._average or keeper.snapshot(net._device), net.options.ema_alpha)
        scores = task.score_every and (n == self._end or (n % task.score_every == 0 and n >= net.options.burn_in))
        if n % task.numbered_every == 0:
            self._save(n)
        if n % task.last_every == 0 or n == self._end or scores:
            self._save("last")
            if self._average:
                with keeper.borrowed():
                    keeper.restore(self._average)
                    self._save("ema")
        if task.score_every and n < self._end and (scores or n == self._start + 1):
            due = -(-max(n + 1, net.options.burn_in) // task.score_every) * task.score_every
            print(f" (next {task.score_name} calculation at {min(due, self._end)} iterations) ")
        if scores:
            score = self._score()
            if line := task.score_line(score, self._best):
                print(line)
            if score >= self._best:
                self._best = score
                self._save("best")

    def _score(self) -> float:
        score = self._task.score(self._net.eval())
        self._net.train()
        return score

    def _recall_best(self) -> None:
        """A resumed run must beat the best file that it finds before it replaces it."""
        path = self._keeper.path("best")
        if self._start and self._task.score_every and path.exists():
            with self._keeper.borrowed(), redirect_stdout(None):
                try:
                    self._net.load_weights(path)
                except DarknetError as error:
                    warn(f"{error}; it is left as it is, so this run saves no best weights")
                    self._best = math.inf
                else:
                    self._best = self._score()
