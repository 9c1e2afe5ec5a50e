"""The checkpoint: all that a run needs to resume exactly. docs/training.md describes the format.

It holds only tensors, numbers and text, and is read with torch's restricted loader. The order of the data and every
random number follow from the seed and the step, so those two are the whole random state.
"""

import io
import zipfile
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.formats.files import reading
from darknet.formats.output_file import writing
from darknet.formats.weights import Header
from darknet.nn.network import Network

FORMAT, VERSION = "darknet-torch checkpoint", 2


@dataclass
class Progress:
    settled: int = 0  # the last step whose validation, row and files are all done
    average_loss: float | None = None
    loss_sum: float = 0.0  # since the last row of the results
    part_sums: dict[str, float] = field(default_factory=dict)  # the same by its parts; format 1 lacks them
    losses: int = 0
    best: float | None = None
    best_step: int = 0  # the first step that reached the best score
    best_metrics: dict[str, float] = field(default_factory=dict)
    stopped_early: bool = False
    finished: bool = False


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    version: int
    cfg: str
    seed: int
    header: Header
    weights: dict[str, Tensor]
    optimiser: list[dict[str, dict[str, Tensor]]]  # by layer and parameter
    stepper: dict[str, float]
    average: list[Tensor] | None
    progress: Progress

    def holds(self, net: Network) -> bool:
        """Whether the network has exactly this checkpoint's weights and count of pictures seen."""
        own = net.state_dict()
        same = self.header.seen == net.seen and own.keys() == self.weights.keys()
        return same and all(tensor.cpu().equal(self.weights[name]) for name, tensor in own.items())

    def restore(self, net: Network) -> None:
        try:
            net.load_state_dict(self.weights)
        except RuntimeError:
            fault = f"these weights do not fit {net.path}; undo the changes to its layers"
            raise DarknetError(fault, self.path) from None
        net.seen, net.header = self.header.seen, self.header
        net.stepper.load_state_dict(self.stepper)
        for layer, state in zip(net.layers, self.optimiser, strict=False):
            layer.optimizer_state = state


def save_checkpoint(
    path: Path, net: Network, cfg: str, seed: int, average: list[Tensor] | None, progress: Progress
) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "cfg": cfg,
        "seed": seed,
        "header": asdict(net.header) | {"seen": net.seen},
        "weights": dict(net.state_dict()),
        "optimiser": [layer.optimizer_state for layer in net.layers],
        "stepper": net.stepper.state_dict(),
        "average": average,
        "progress": asdict(progress),
    }
    buffer = io.BytesIO()  # torch would report a full disk as an error of its own
    torch.save(content, buffer)
    with writing(path) as file:
        file.write(buffer.getbuffer())


def _unpacked(path: Path, content: dict[str, Any]) -> Checkpoint:
    stored = {one.name: content[one.name] for one in fields(Checkpoint) if one.name != "path"}
    stored |= {"header": Header(**stored["header"]), "progress": Progress(**stored["progress"])}
    return Checkpoint(path, **stored)


def load_checkpoint(path: Path) -> Checkpoint:
    with reading(path, "checkpoint") as file:
        try:
            whole = zipfile.ZipFile(file).testzip() is None  # torch does not look at the checksums
            file.seek(0)
            content = torch.load(file, "cpu", weights_only=True) if whole else {}
            version = content["version"] if content.get("format") == FORMAT else None
            if version in (1, VERSION):
                return _unpacked(path, content)
        except Exception:  # a damaged file can raise nearly anything
            version = None
    if isinstance(version, int) and version > VERSION:
        raise DarknetError(f"this checkpoint has format {version}, from a later release; upgrade darknet-torch", path)
    fix = "train on from the run's _last.weights instead"
    raise DarknetError(f"this checkpoint is damaged, or is not one of darknet-torch's; {fix}", path)
