"""What the training loop needs to know about a kind of network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from darknet.data.loader import Batch
from darknet.errors import warn
from darknet.formats.net_options import NetOptions
from darknet.network import Network


def warn_of_unused(net: Network, kind: str, keys: str) -> None:
    """Name the augmentation keys that are set, but that this kind of training does not read."""
    if used := [key for key in keys.split() if getattr(net.options, key) != getattr(NetOptions, key)]:
        warn(f"[net] {', '.join(used)}: no effect in training {kind}, as in Darknet", net.path)


@dataclass(frozen=True)
class Step:
    iteration: int
    loss: float
    average_loss: float
    rate: float
    seconds: float
    seen: int
    hours_left: float

    def figures(self, average_is: str) -> str:
        return f"{self.loss:f}, {self.average_loss:f} {average_is}, {self.rate:f} rate, {self.seconds:f} seconds"


class Task:
    """Supplies batches and a score. Loader workers get a copy, so it holds no network."""

    epoch_size: int  # the data set, in pictures or sequences
    numbered_every = 1000  # updates between files that are kept
    last_every = 100
    score_every = 0  # 0 for never
    score_name = "accuracy"
    needs_workers = True
    logs_to_stderr = False

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def _rng(self, iteration: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, iteration])

    def batch(self, iteration: int) -> Batch:
        """The inputs and truths of an update, counted from 0, in a compact form."""
        raise NotImplementedError

    def tensors(self, batch: Batch, device: torch.device) -> tuple[Tensor, Tensor]:
        """By default the inputs are pictures' bytes. They stay channels-last, in which convolutions are fastest."""
        pixels, truth = (torch.from_numpy(array).to(device) for array in batch)
        return pixels.permute(0, 3, 1, 2).float().div_(255), truth

    def step_line(self, step: Step) -> str:
        """Darknet's line for one update."""
        raise NotImplementedError

    def score(self, net: Network) -> float:
        """Validate, print the result, and return it; higher is better."""
        raise NotImplementedError

    def score_line(self, score: float, best: float) -> str | None:
        """What to print once the score is compared with the best before it."""
        return None
