"""The state of a training run."""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from darknet.common.terminal import printable
from darknet.formats.cfg import SectionList
from darknet.formats.class_names import write_names
from darknet.nn.network import Network
from darknet.train.checkpoint import Checkpoint, Progress
from darknet.train.run_folder import RunRecord
from darknet.train.settings import Settings
from darknet.train.tasks.base import Task


@dataclass
class Run:
    """What a run trains, where it writes, and how far it has come. Each process has a copy; only the first writes."""

    settings: Settings  # with the task, the dialect and the seed settled
    sections: SectionList  # as trained
    net: Network
    task: Task
    source_net: dict[str, str]  # [net] as the user's cfg has it
    restarts: bool = False  # the weights had reached max_batches, and start again unasked
    threads: int = field(default_factory=torch.get_num_threads)
    progress: Progress = field(default_factory=Progress)
    average: list[Tensor] | None = None  # the exponential moving average (EMA) of the weights
    earlier_folder: Path | None = None  # of the checkpoint that it goes on from
    folder: Path = field(default_factory=Path)
    weights_folders: list[Path] = field(default_factory=list)  # where users expect the weights
    first_step: int = field(init=False)  # the count of updates at which this process took the run up

    def __post_init__(self) -> None:
        self.first_step = self.progress.settled = self.net.iteration

    @property
    def cfg_path(self) -> Path:
        return self.folder / Path(self.sections.path).name

    @property
    def last_step(self) -> int:
        return self.net.options.max_batches

    @property
    def steps_per_epoch(self) -> float:
        return self.task.epoch_size / self.net.options.update_batch

    @property
    def delivered_average(self) -> list[Tensor] | None:
        """The EMA if it stands in for the weights in validation and in the best and final files; otherwise None."""
        return self.average if self.net.options.ema_decay else None

    def restore(self, checkpoint: Checkpoint) -> None:
        checkpoint.restore(self.net)
        self.progress, self.average, self.earlier_folder = (
            checkpoint.progress,
            checkpoint.average,
            checkpoint.path.parent,
        )
        self.first_step = self.net.iteration

    def write_folder(self) -> None:
        """Writes settings.json, the cfg as trained and the class names."""
        RunRecord(
            settings=replace(self.settings.with_absolute_paths(), resume=False),
            cfg_name=self.cfg_path.name,
            weights_folders=["." if own == self.folder else str(own.resolve()) for own in self.weights_folders],
            source_net=self.source_net,
            epoch_size=self.task.epoch_size,
            threads=self.threads,
            has_separate_sets=self.task.has_separate_sets,
        ).write(self.folder)
        self.sections.write(self.cfg_path)
        if self.task.names:
            write_names(self.cfg_path.with_suffix(".names"), self.task.names)

    def print_results(self, *lines: str) -> None:
        """Prints Darknet's own result lines, which scripts parse, unless the run is quiet."""
        for line in () if self.settings.quiet else lines:
            print(printable(line), file=sys.stderr if self.task.logs_to_stderr else None, flush=True)
