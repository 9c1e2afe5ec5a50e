"""The events of a run, and the state that its callbacks share."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from darknet.common.terminal import printable
from darknet.nn.network import Network
from darknet.train.checkpoint import Progress
from darknet.train.events import Step
from darknet.train.preparation import PreparedRun
from darknet.train.tasks.base import Task
from darknet.train.weights_files import WeightsFiles


@dataclass(frozen=True)
class Run:
    prepared: PreparedRun
    folder: Path
    files: WeightsFiles
    progress: Progress
    first_step: int  # the count of updates at which this process took the run up
    notify_user: Callable[..., None]  # passes an event, by the name of its method, to the user's callbacks

    @property
    def net(self) -> Network:
        return self.prepared.net

    @property
    def task(self) -> Task:
        return self.prepared.task

    @property
    def last_step(self) -> int:
        return self.net.options.max_batches

    @property
    def steps_per_epoch(self) -> float:
        return self.task.epoch_size / self.net.options.update_batch

    def print_results(self, *lines: str) -> None:
        """Prints Darknet's own result lines, which scripts parse, unless the run is quiet."""
        for line in () if self.prepared.settings.quiet else lines:
            print(printable(line), file=sys.stderr if self.task.logs_to_stderr else None, flush=True)


@dataclass
class Milestone:
    """What is due now that the network has made `step` updates."""

    step: int
    is_last: bool
    validates: bool
    saves: bool  # the checkpoint and the last weights
    metrics: dict[str, float]  # filled by the validation


class RunCallback:
    """Base class of the built-in callbacks. The events come in the order of these methods.

    After a resume, `on_save` and `on_evaluate` may come without an `on_step`.
    """

    def on_start(self) -> None:
        """Before the first step."""

    def on_step(self, step: Step) -> None:
        """After each update."""

    def on_save(self, milestone: Milestone) -> None:
        """Write the files that are due."""

    def on_evaluate(self, milestone: Milestone) -> None:
        """Validate and record, if that is due."""

    def on_settled(self, milestone: Milestone) -> None:
        """All of this step's work is done."""

    def on_interrupt(self) -> None:
        """A signal has stopped the run."""

    def on_finish(self) -> None:
        """After the last step."""

    def close(self) -> None:
        """Releases resources. It is called however the run ends, even after an error."""
