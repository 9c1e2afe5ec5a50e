"""What keeps a run's work: its checkpoint, its weights files, and the way back to the last good weights.

A kill at any moment must lose nothing and change nothing. So a step's checkpoint is written before that step's other
files, and a resumed run does those again unless the checkpoint says that they are settled.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.common.progress import Pacer
from darknet.nn.half_precision import half_type
from darknet.train.checkpoint import save_checkpoint
from darknet.train.run import Run
from darknet.train.run_folder import CHECKPOINT
from darknet.train.snapshots import is_finite, other_weights, restore_snapshot, take_snapshot
from darknet.train.weights_files import WeightsFiles

_SNAPSHOT_EVERY = 10


class DivergedError(DarknetError):
    """The loss is no longer a number."""


class Saver:
    def __init__(self, run: Run, on_save: Callable[[Path], None]) -> None:
        self._run, self._on_save = run, on_save
        self.files = WeightsFiles(run.net, run.weights_folders, run.folder)
        self._good = self._unproven = take_snapshot(run.net)  # weights are good once they have given a finite loss
        self._pacer = Pacer(min_seconds_apart=10)  # for the checkpoints between those that the run asks for

    def note_finite_loss(self) -> None:
        self._good = self._unproven
        if self._run.net.iteration % _SNAPSHOT_EVERY == 0:
            self._unproven = take_snapshot(self._run.net)

    def save_checkpoint(self) -> None:
        run = self._run
        with self._pacer.timing():
            self._require_finite_weights()
            save_checkpoint(
                run.folder / CHECKPOINT, run.net, str(run.sections), run.task.seed, run.average, run.progress
            )

    def save_weights(self, tag: str | int, arrays: list[Tensor] | None = None) -> None:
        """Writes `<cfg>_<tag>.weights`, with the network's weights or with `arrays` in their place."""
        self._require_finite_weights()
        if tag == "final":  # Darknet's line, which scripts wait for
            self._run.settings.say(f"Saving weights to {self.files.paths(tag)[0]}")
        with other_weights(self._run.net, arrays):
            self.files.save(tag)
        self._on_save(self.files.paths(tag)[0])

    def save_what_is_due(self, must_save: bool) -> None:
        run, step = self._run, self._run.net.iteration
        saves_last = must_save or step % run.task.last_every == 0
        if saves_last or self._pacer.is_due:
            self.save_checkpoint()
        if step % run.task.numbered_every == 0:
            self.save_weights(step)
        if saves_last:
            self.save_weights("last")
            if run.average:
                self.save_weights("ema", run.average)

    def failure(self, step: int, cause: str, fix: str) -> DarknetError:
        """Restores the last good weights, saves them as `_last`, and returns the error for the caller to raise.

        Weights that this run has not trained never replace an earlier run's file.
        """
        net, paths, kept = self._run.net, self.files.paths("last"), ""
        restore_snapshot(net, self._good)
        if net.iteration > self._run.first_step or not any(path.exists() for path in paths):
            self.files.save("last")
            kept = f". The last good weights, from step {net.iteration}, are in {paths[0]}"
        return DarknetError(f"{cause} at step {step}; {fix}{kept}", net.path)

    def divergence(self, step: int) -> DivergedError:
        """Rolls back, and returns the error for a loss that became NaN or infinite at `step`."""
        net, fix = self._run.net, "lower learning_rate, or lengthen burn_in"
        is_narrow_on_cpu = net.options.amp == "bf16" and net.weights_device.type == "cpu"
        if is_narrow_on_cpu or half_type(net.options.amp, net.weights_device) == torch.float16:
            fix = f"try -amp 0, since fp16 may overflow; or else {fix}"
        return DivergedError(str(self.failure(step, "the loss turned NaN or infinite", fix)))

    def _require_finite_weights(self) -> None:
        if not is_finite(self._run.net):
            raise self.divergence(self._run.net.iteration)
