"""What a training run tells its callbacks."""

from dataclasses import dataclass
from pathlib import Path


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
    """What `Trainer.run` returns. `darknet.Detector(result.cfg, result.weights)` is the trained model."""

    folder: Path
    cfg: Path  # as trained
    weights: Path  # the best, if the run validated; else the final ones
    metrics: dict[str, float]  # of the best
    steps: int
