"""What the training loop needs to know about a kind of network."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from darknet.backends.training.launch import new_maps
from darknet.common.errors import DarknetError, warn
from darknet.data.findings import Finding
from darknet.data.loader import Batch
from darknet.data.sampler import Sampler
from darknet.formats.cfg import SectionList
from darknet.formats.data_file import DataFile
from darknet.formats.net_options import NetOptions
from darknet.nn.network import Network
from darknet.toolbox.transfer import Pretrained
from darknet.train.overrides import CfgEditor
from darknet.train.settings import Settings

TRIAL_SAMPLES = 4


@dataclass(frozen=True)
class Step:
    """The figures of one update."""

    iteration: int  # counted from 1
    loss: float
    average_loss: float
    rate: float
    seconds: float
    seen: int
    hours_left: float
    epoch: float


def warn_of_unused(net: Network, when: str, keys: str) -> None:
    """Name the keys that are set, but that this kind of training does not read."""
    if used := [key for key in keys.split() if getattr(net.options, key) != getattr(NetOptions, key)]:
        warn(f"[net] {', '.join(used)}: no effect {when}", net.path)


def step_figures(step: Step, average_is: str) -> str:
    return f"{step.loss:f}, {step.average_loss:f} {average_is}, {step.rate:f} rate, {step.seconds:f} seconds"


def files_caption(names: list[str]) -> str:
    """For a training picture, which a mosaic or a mixup makes from several files."""
    return names[0] if len(names) == 1 else f"{names[0]} +{len(names) - 1}"


@dataclass(frozen=True)
class Score:
    value: float  # higher is better
    metrics: dict[str, float]
    lines: list[str]
    draw: Callable[[Path], None] | None = None  # writes charts and predictions into a folder


class Task:
    """Supplies batches and a score. Other processes get a copy, so it holds no network.

    A new run calls `class_count` if it fits the network to the data, then `read`, then `configure`.
    """

    kind: ClassVar[str]
    metric_names: ClassVar[tuple[str, ...]]
    score_name = "accuracy"
    epochs_between_scores = 2
    recipe: ClassVar[dict[str, object]] = {}
    logs_to_stderr = False

    data: DataFile | None = None
    sampler: Sampler[Any] | None = None  # of pictures
    epoch_size: int  # the data set, in pictures or sequences
    names: list[str]
    has_separate_sets = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def class_count(self) -> int:
        """The number of classes in the data, for fitting a network to it."""
        raise DarknetError(f"fit and single_cls are for detectors and classifiers, not for an {self.kind}")

    def with_own_layers(self, sections: SectionList) -> SectionList:
        """The cfg with the layers that the settings and the data call for."""
        return sections

    def read(self, net: Network, separates_sets: bool) -> None:
        """Reads the training data, and sets `epoch_size` and `names`.

        With `separates_sets`, no picture is both trained and validated on.
        """
        self.has_separate_sets = separates_sets

    def validates(self, net: Network) -> bool:
        return bool(self.settings.validate or self.settings.valid or net.options.patience)

    def adapt_cfg_to_data(self, cfg: CfgEditor, epoch_size: int, pretrained: Pretrained | None) -> str | None:
        """Edit the cfg, now at its final size, for this data. Returns a line about it."""
        return None

    def adapt_cfg(self, cfg: CfgEditor) -> None:
        """Edits the keys that follow the data in any new run."""

    def configure(self, net: Network, seed: int) -> None:
        """Prepares for the network as it will be trained. Subclasses also read the validation data, if it is needed."""
        self.options, self.seed, self.largest = net.options, seed, net.input_shape
        self.epoch_size = self.epoch_size_with(net.options)
        self.numbered_every = self.data.count("saveweights", 1000) if self.data else 1000
        self.last_every = self.data.count("savelast", 100) if self.data else 100

    def data_warnings(self, net: Network) -> list[Finding]:
        """Likely problems with the data, for the configured network. Each becomes a warning."""
        return []

    def batch(self, iteration: int, share: tuple[int, int] = (0, 1)) -> Batch:
        """This process's inputs and truths for an update, counted from 0. `share` is (rank, number of processes)."""
        raise NotImplementedError

    def _rows(self, iteration: int, share: tuple[int, int] = (0, 1), per_update: int = 0) -> range:
        """The numbers of the rows that this process makes for an update, counted from the start of the run."""
        rank, processes = share
        per_update = per_update or self.options.update_batch * self.options.time_steps
        count = per_update // processes
        first = iteration * per_update + rank * count
        return range(first, first + count)

    def tensors(self, batch: Batch, device: torch.device, parts: int) -> tuple[Tensor, Tensor]:
        """Turns a batch into tensors on the device.

        By default the inputs are pictures' bytes. They stay channels-last, in which convolutions are fastest.
        """
        tensors = [torch.from_numpy(array) for array in batch]
        if device.type == "cuda":
            tensors = [tensor.pin_memory() for tensor in tensors]
        pixels, truth = (tensor.to(device, non_blocking=device.type == "cuda") for tensor in tensors)
        planes = pixels.permute(0, 3, 1, 2)
        x = new_maps(*planes.shape).copy_(planes) if planes.is_cpu else planes.float()  # the kernels read it in place
        return x.div_(255), truth

    def epoch_size_with(self, options: NetOptions) -> int:
        """What `epoch_size` would be under these keys of [net]."""
        return self.epoch_size

    def draw_batch(self, iteration: int, path: Path) -> None:
        """Saves a contact sheet of that update's pictures, with their truths and their files' names."""

    def step_line(self, step: Step) -> str:
        """Darknet's line for one update."""
        raise NotImplementedError

    def score(self, net: Network, trial: bool = False) -> Score:
        """Scores the network on the validation data. A `trial` takes only a few samples, to find faults early."""
        raise NotImplementedError

    def best_by(self) -> str:
        """The score that picks the best weights, in words."""
        return self.score_name

    def best_lines(self, score: Score, best: dict[str, float], is_best: bool) -> list[str]:
        """What to print once the score is compared with the best, whose metrics are given."""
        return []
