"""Writes the checkpoint.

A kill at any moment must lose nothing and change nothing. So a step's checkpoint is written before that step's other
files, and a resumed run does those again unless the checkpoint says that they are settled.
"""

from darknet.train.callbacks.base import Milestone, Run, RunCallback
from darknet.train.callbacks.ema import Ema
from darknet.train.callbacks.rollback import Rollback
from darknet.train.checkpoint import save_checkpoint
from darknet.train.pacing import Pacer
from darknet.train.run_folder import CHECKPOINT


class Checkpointer(RunCallback):
    def __init__(self, run: Run, ema: Ema, rollback: Rollback) -> None:
        self._run, self._ema, self._rollback = run, ema, rollback
        self._path = run.folder / CHECKPOINT
        self._pacer = Pacer(min_seconds_apart=10)  # for the checkpoints between those that the run asks for

    def write(self) -> None:
        run, average = self._run, self._ema.average
        with self._pacer.timing():
            self._rollback.require_finite_weights()
            cfg = str(run.prepared.sections)
            save_checkpoint(self._path, run.net, run.prepared.stepper, cfg, run.task.seed, average, run.progress)

    def on_save(self, milestone: Milestone) -> None:
        if milestone.saves or self._pacer.is_due:
            self.write()

    def on_settled(self, milestone: Milestone) -> None:
        if milestone.validates:  # so that a resume does not validate again
            self.write()
