"""Writes the weights files."""

from torch import Tensor

from darknet.train.callbacks.base import Milestone, Run, RunCallback
from darknet.train.callbacks.ema import Ema
from darknet.train.callbacks.rollback import Rollback
from darknet.train.settings import say
from darknet.train.snapshots import other_weights


class WeightsSaver(RunCallback):
    def __init__(self, run: Run, ema: Ema, rollback: Rollback) -> None:
        self._run, self._ema, self._rollback = run, ema, rollback

    def save(self, tag: str | int, arrays: list[Tensor] | None = None) -> None:
        """Writes `<cfg>_<tag>.weights`, with the network's weights or with `arrays` in their place."""
        run = self._run
        self._rollback.require_finite_weights()
        if tag == "final":  # Darknet's line, which scripts wait for
            say(run.prepared.settings, f"Saving weights to {run.files.paths(tag)[0]}")
        with other_weights(run.net, arrays):
            run.files.save(tag)
        run.notify_user("on_save", run.files.paths(tag)[0])

    def on_save(self, milestone: Milestone) -> None:
        if milestone.step % self._run.task.numbered_every == 0:
            self.save(milestone.step)
        if milestone.saves:
            self.save("last")
            if self._ema.average:
                self.save("ema", self._ema.average)

    def on_finish(self) -> None:
        self.save("final", self._ema.delivered)
