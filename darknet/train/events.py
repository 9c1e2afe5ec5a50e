"""What a training run tells its callbacks."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from darknet.train.trainer import Trainer


@dataclass(frozen=True)
class Step:
    iteration: int  # counted from 1
    loss: float
    average_loss: float
    rate: float
    seconds: float
    seen: int
    hours_left: float
    epoch: float


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    cfg: Path  # as trained
    weights: Path  # the best, if the run validated; else the final ones
    metrics: dict[str, float]  # of the best
    steps: int


class Callback:
    """Override any of these. With several processes, only the first one's callbacks are called."""

    def on_start(self, trainer: Trainer) -> None:
        """Before the first step; `trainer.net` and `trainer.folder` are ready."""

    def on_step(self, trainer: Trainer, step: Step) -> None:
        """After each update."""

    def on_validation(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        """After each validation."""

    def on_save(self, trainer: Trainer, path: Path) -> None:
        """After a weights file is written."""

    def on_end(self, trainer: Trainer, result: TrainResult) -> None:
        """After the run has finished, but not after an error or a signal."""
