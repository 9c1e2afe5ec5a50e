"""Writes the checkpoint.

A kill at any moment must lose nothing and change nothing. So a step's checkpoint is written before that step's other
files, and a resumed run does those again unless the checkpoint says that they are settled.
"""

import time

from darknet.formats.files import remove_leftovers
from darknet.train.callbacks.base import Milestone, Run, RunCallback
from darknet.train.callbacks.ema import Ema
from darknet.train.callbacks.rollback import Rollback
from darknet.train.checkpoint import save_checkpoint
from darknet.train.run_folder import CHECKPOINT

# Checkpoints beyond those that are due take at most this share of the time, and lie at least this far apart.
_SHARE_OF_TIME, _MIN_SECONDS_APART = 0.01, 10


class Checkpointer(RunCallback):
    def __init__(self, run: Run, ema: Ema, rollback: Rollback) -> None:
        self._run, self._ema, self._rollback = run, ema, rollback
        self._path = run.folder / CHECKPOINT
        self._next_time = 0.0

    def write(self) -> None:
        run, start = self._run, time.perf_counter()
        self._rollback.require_finite_weights()
        cfg = str(run.prepared.sections)
        save_checkpoint(self._path, run.net, run.prepared.stepper, cfg, run.task.seed, self._ema.average, run.progress)
        self._next_time = start + max((time.perf_counter() - start) / _SHARE_OF_TIME, _MIN_SECONDS_APART)

    def on_start(self) -> None:
        remove_leftovers(self._path)
        self._next_time = time.perf_counter() + _MIN_SECONDS_APART

    def on_save(self, milestone: Milestone) -> None:
        if milestone.saves or time.perf_counter() > self._next_time:
            self.write()

    def on_settled(self, milestone: Milestone) -> None:
        if milestone.validates:  # so that a resume does not validate again
            self.write()
