"""The way back to the last good weights, when training diverges or memory runs out."""

import torch

from darknet.common.errors import DarknetError
from darknet.nn.half_precision import half_type
from darknet.train.callbacks.base import Run, RunCallback
from darknet.train.events import Step
from darknet.train.snapshots import is_finite, restore_snapshot, take_snapshot

_SNAPSHOT_EVERY = 10


class DivergedError(DarknetError):
    """The loss is no longer a number."""


class Rollback(RunCallback):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._good = self._unproven = take_snapshot(run.net)  # weights are good once they have given a finite loss

    def on_step(self, step: Step) -> None:
        self._good = self._unproven
        if step.iteration % _SNAPSHOT_EVERY == 0:
            self._unproven = take_snapshot(self._run.net)

    def failure(self, step: int, cause: str, fix: str) -> DarknetError:
        """Restores the last good weights, saves them as `_last`, and returns the error for the caller to raise.

        Weights that this run has not trained never replace an earlier run's file.
        """
        run, net = self._run, self._run.net
        restore_snapshot(net, self._good)
        kept = ""
        paths = run.files.paths("last")
        if net.iteration > run.first_step or not any(path.exists() for path in paths):
            run.files.save("last")
            kept = f". The last good weights, from step {net.iteration}, are in {paths[0]}"
        return DarknetError(f"{cause} at step {step}; {fix}{kept}", net.path)

    def divergence(self, step: int) -> DivergedError:
        """Rolls back, and returns the error for a loss that became NaN or infinite at `step`."""
        net, fix = self._run.net, "lower learning_rate, or lengthen burn_in"
        if half_type(net.options.amp, net.weights_device) == torch.float16:
            fix = f"try -amp 0, since fp16 may overflow; or else {fix}"
        error = self.failure(step, "the loss turned NaN or infinite", fix)
        return DivergedError(str(error))

    def require_finite_weights(self) -> None:
        """Rolls back and raises DivergedError if a weight is NaN or infinite. Call it before saving weights."""
        if not is_finite(self._run.net):
            raise self.divergence(self._run.net.iteration)
