"""A run's weights files, under Darknet's names."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

from darknet.formats.files import remove_leftovers
from darknet.nn.network import Network

_DELIVERED = ("best", "final")


def weights_base(cfg: str) -> str:
    return Path(cfg).name.split(".")[0] or "net"  # up to the first dot, as in Darknet


class WeightsFiles:
    """Other runs may write to the same `folders`, so what a run delivers is also kept in its own, the `home`."""

    def __init__(self, net: Network, folders: Sequence[Path], home: Path) -> None:
        self._net, self._folders, self._home = net, folders, home
        self._base = weights_base(net.path)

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

    def save(self, tag: str | int) -> None:
        for path in self.paths(tag):
            remove_leftovers(path)
            self._net.save_weights(path)
