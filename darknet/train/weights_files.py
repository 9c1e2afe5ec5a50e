"""A run's weights files, under Darknet's names, and the copies that stand behind them."""

import filecmp
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from darknet.formats.files import remove_leftovers
from darknet.nn.network import Network

_DELIVERED = ("best", "final")


def weights_base(cfg: str) -> str:
    return Path(cfg).name.split(".")[0] or "net"  # up to the first dot, as in Darknet


@dataclass(frozen=True)
class Snapshot:
    arrays: list[Tensor]
    seen: int


class Keeper:
    """Other runs may write to the same `folders`, so what a run delivers is also kept in its own, the `home`."""

    def __init__(self, net: Network, folders: Sequence[Path], home: Path) -> None:
        self._net, self._folders, self._home = net, folders, home
        self._base = weights_base(net.path)
        self.average: list[Tensor] | None = None

    def paths(self, tag: str | int) -> list[Path]:
        own = [self._home] if tag in _DELIVERED and self._home not in self._folders else []
        return [folder / f"{self._base}_{tag}.weights" for folder in (*self._folders, *own)]

    def path(self, tag: str | int) -> Path:
        return self.paths(tag)[0]

    def delivered(self, tag: str) -> Path:
        """The usual file, unless it has since been replaced or removed."""
        usual = self.path(tag)
        own = self._home / usual.name
        return own if own.exists() and not (usual.exists() and filecmp.cmp(usual, own, shallow=False)) else usual

    def _arrays(self) -> list[Tensor]:
        return [array.detach() for layer in self._net.layers for array in layer.stored()]

    def is_finite(self) -> bool:
        arrays = [array for array in self._arrays() if array.numel()]
        return not arrays or bool(torch.stack(torch._foreach_norm(arrays, 1)).isfinite().all())

    def save(self, tag: str | int) -> None:
        for path in self.paths(tag):
            remove_leftovers(path)
            self._net.save_weights(path)

    def snapshot(self) -> Snapshot:
        return Snapshot([array.clone() for array in self._arrays()], self._net.seen)

    def restore(self, snapshot: Snapshot) -> None:
        for array, kept in zip(self._arrays(), snapshot.arrays, strict=True):
            array.copy_(kept)
        self._net.seen = snapshot.seen

    def update_average(self) -> None:
        net, n = self._net.options, self._net.iteration
        if net.ema_decay:
            keep = net.ema_decay * (1 - math.exp(-n / net.ema_ramp))
        elif net.ema_alpha and 2 * n >= net.max_batches:
            keep = net.ema_alpha
        else:
            return
        self.average = self.average or self.snapshot().arrays
        torch._foreach_lerp_(self.average, self._arrays(), 1 - keep)

    @contextmanager
    def borrowed(self, averaged: bool = False) -> Iterator[None]:
        """The average, or any other weights, may be in the network for a while."""
        own = self.snapshot()
        try:
            if averaged and self.average:
                self.restore(Snapshot(self.average, own.seen))
            yield
        finally:
            self.restore(own)
