"""A run's weights files, under Darknet's names, and the copies that stand behind them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from darknet.formats.files import require_writable
from darknet.network import Network


@dataclass(frozen=True)
class Snapshot:
    arrays: list[Tensor]
    seen: int


class Keeper:
    def __init__(self, net: Network, folder: Path) -> None:
        require_writable(folder, "backup folder")
        self._net, self._folder = net, folder
        self._base = Path(net.path).name.split(".")[0] or "net"  # up to the first dot, as in Darknet

    def path(self, tag: str | int) -> Path:
        return self._folder / f"{self._base}_{tag}.weights"

    def owns(self, weights: Path) -> bool:
        return weights.parent.samefile(self._folder) and weights.name.startswith(f"{self._base}_")

    def _arrays(self) -> list[Tensor]:
        return [array.detach() for layer in self._net.layers for array in layer.stored()]

    def is_finite(self) -> bool:
        return all(bool(array.isfinite().all()) for array in self._arrays())

    def save(self, tag: str | int) -> None:
        print(f"Saving weights to {self.path(tag)}", file=sys.stderr)
        self._net.save_weights(self.path(tag))

    def snapshot(self, device: torch.device | str = "cpu") -> Snapshot:
        return Snapshot([array.to(device, copy=True) for array in self._arrays()], self._net.seen)

    def restore(self, snapshot: Snapshot) -> None:
        for array, kept in zip(self._arrays(), snapshot.arrays, strict=True):
            array.copy_(kept)
        self._net.seen = snapshot.seen

    def blend_into(self, average: Snapshot, keep: float) -> Snapshot:
        torch._foreach_lerp_(average.arrays, self._arrays(), 1 - keep)
        return Snapshot(average.arrays, self._net.seen)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Other weights may be put in the network for a while."""
        own = self.snapshot()
        try:
            yield
        finally:
            self.restore(own)
