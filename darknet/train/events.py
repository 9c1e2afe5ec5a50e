"""What a training run tells its callbacks."""

from dataclasses import dataclass
from pathlib import Path

from darknet.common.table import Row, Table
from darknet.train.history import read_rows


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


@dataclass(frozen=True, repr=False)
class TrainResult(Table):
    """What `Trainer.run` returns. `darknet.Detector(result)` is the trained model, and `to_dicts` has the history."""

    folder: Path
    cfg: Path  # as trained
    weights: Path  # the best, if the run validated; else the final ones
    metrics: dict[str, float]  # of the best
    steps: int

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        figures = "".join(f", {name} {value:.3f}" for name, value in self.metrics.items())
        return f"<TrainResult in {self.folder}: {self.steps} steps{figures}>"

    def to_dicts(self) -> list[Row]:
        rows = read_rows(self.folder, self.steps)
        columns = dict.fromkeys(name for row in rows for name in row)
        return [columns | row for row in rows]
