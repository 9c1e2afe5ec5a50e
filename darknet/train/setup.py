"""From a cfg, a command's overrides and starting weights to a network that is ready to train."""

import ctypes
import itertools
import math
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from darknet.errors import DarknetError, warn
from darknet.formats.cfg import SectionList
from darknet.formats.files import require_writable
from darknet.formats.net_options import NetOptions
from darknet.network import Network


@dataclass(frozen=True)
class Overrides:
    size: int | None = None
    batch: int | None = None
    time_steps: int | None = None
    epochs: int | None = None

    def for_cfg(self, net: NetOptions, epoch_size: int) -> dict[str, str]:
        """The [net] keys that change."""
        keys: dict[str, object] = {"time_steps": self.time_steps} if self.time_steps else {}
        if self.size:
            keys |= {"width": self.size, "height": self.size}
            crops = {"min_crop": net.min_crop, "max_crop": net.max_crop}
            keys |= {key: crop * self.size // max(net.width, 1) for key, crop in crops.items() if crop}
        batch = self.batch or net.update_batch
        if self.batch:  # a mini-batch never grows past the cfg's, which its author chose to fit memory
            limit = net.mini_batch if net.subdivisions > 1 else batch
            keys |= {
                "batch": batch,
                "subdivisions": next(n for n in range(1, batch + 1) if not batch % n and batch // n <= limit),
            }
        if self.epochs:
            steps = math.ceil(self.epochs * epoch_size / batch)
            share = steps / (net.max_batches or steps)
            keys |= {"max_batches": steps, "burn_in": min(net.burn_in, steps // 10)}
            if net.policy == "steps":
                keys["steps"] = ",".join(str(round(step * share)) for step in net.steps)
            if net.policy == "sgdr" and net.sgdr_cycle:
                keys["sgdr_cycle"] = max(round(net.sgdr_cycle * share), 1)
            if net.policy == "exp":
                keys["gamma"] = abs(net.gamma) ** (1 / share)
            if net.policy in ("sig", "sigmoid"):
                keys["gamma"] = net.gamma / share
            if net.policy in ("step", "sig", "sigmoid"):
                keys["step"] = max(round(net.step * share), 1)
        return {key: str(value) for key, value in keys.items()}


def start_from(net: Network, weights: Path | None, clear: bool) -> bool:
    """Load the starting weights, and settle the first step. A run never succeeds with no steps.

    Returns whether the weights had already reached `max_batches`, and start again unasked.
    """
    end = net.options.max_batches
    if not end:
        raise DarknetError("[net] has no max_batches, so there is nothing to train; set it, or pass -epochs", net.path)
    if net.options.update_batch * net.time_steps == 1:
        warn("batch=1 is the setting for testing, and trains badly; raise it, or pass -batch", net.path)
    if weights is None:
        return False
    filled = net.load_weights(weights, partial=True)
    print(f"Loading weights from {weights}...Done! Loaded {filled} layers from weights-file ", file=sys.stderr)
    finished = not clear and net.iteration >= end
    if clear or finished or any(layer.stored() for layer in list(net.layers)[filled:]):
        net.seen = 0
    if net.iteration:
        print(f"Going on from step {net.iteration} of {end}; -clear would start at step 0.", file=sys.stderr)
    return finished


def new_run_folder(project: Path, sections: SectionList) -> Path:
    """`exp`, `exp2`, ... in the project folder, holding the cfg as it is trained."""
    require_writable(project, "project folder")
    for number in itertools.count(1):
        folder = project / ("exp" if number == 1 else f"exp{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    sections.write(folder / Path(sections.path).name)
    return folder


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back after each step: the page faults cost a third of the time."""
    with suppress(OSError, AttributeError, TypeError):
        trim_threshold, mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)
