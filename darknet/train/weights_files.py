"""A run's weights files, under Darknet's names."""

import filecmp
import glob
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from darknet.common.errors import DarknetError, warn
from darknet.formats.files import remove_leftovers, writing
from darknet.formats.weights import read_header
from darknet.nn import weights_io
from darknet.nn.network import Network
from darknet.train.claims import Claims, fingerprint

_DELIVERED = ("best", "final")


def weights_base(cfg: str) -> str:
    return Path(cfg).name.split(".")[0] or "net"  # up to the first dot, as in Darknet


def weights_in(folder: Path, cfg: str) -> list[Path]:
    """The files there that a run of this cfg would write."""
    base = weights_base(cfg)
    found = folder.glob(f"{glob.escape(base)}_*.weights")
    return [path for path in found if re.fullmatch(r"_(\d+|last|best|final|ema)", path.stem.removeprefix(base))]


def stored_step(path: Path, net: Network) -> int | None:
    """The step at which this network's weights were saved there. None if the file is gone or damaged."""
    try:
        return read_header(path, net.dialect_rules).seen // (net.options.update_batch * net.time_steps)
    except DarknetError:
        return None


class WeightsFiles:
    """Writes a run's weights to `folders`.

    Other runs may write there too, so the best and final weights are also kept in the run's own folder, `home`. With
    `spares_others`, a file that the run has no claim to stays, and the weights go to `home` instead.
    """

    def __init__(self, net: Network, folders: Sequence[Path], home: Path, spares_others: bool = False) -> None:
        self._net, self._folders, self._home = net, folders, home
        self._spares_others = spares_others
        self._base = weights_base(net.path)
        self._claims = Claims(home)

    def _usual_paths(self, tag: str | int) -> list[Path]:
        return [folder / f"{self._base}_{tag}.weights" for folder in self._folders]

    def paths(self, tag: str | int) -> list[Path]:
        """Every path that the weights with this tag are written to."""
        usual = self._usual_paths(tag)
        own = self._home / usual[0].name
        free = [path for path in usual if path == own or not self._spares_others or self._claims.cover(path)]
        for path in set(usual) - set(free):
            warn(f"these weights are another run's, so they stay; this run's go to {self._home}", path)
        needs_own_copy = tag in _DELIVERED or free != usual
        return list(dict.fromkeys([*free, own] if needs_own_copy else free))

    def path(self, tag: str | int) -> Path:
        return self.paths(tag)[0]

    def delivered(self, tag: str) -> Path:
        """The file to hand to the user: the usual one, or the copy in `home` if that has been replaced or removed."""
        usual = self._usual_paths(tag)[0]
        own = self._home / usual.name
        if not own.exists():
            return usual
        is_unchanged = usual.exists() and filecmp.cmp(usual, own, shallow=False)
        return usual if is_unchanged else own

    def save(self, tag: str | int) -> None:
        self.write(self.paths(tag))

    def write(self, paths: Sequence[Path]) -> None:
        """Writes the weights to each path. They are claimed first, so that a kill leaves no unclaimed file."""
        net = self._net
        weights = b"".join(weights_io.file_pieces(list(net.layers), replace(net.header, seen=net.seen)))
        if any(path.parent != self._home for path in paths):
            self._claims.add([fingerprint(weights)])
        owner = str(self._home.resolve())
        for path in paths:
            remove_leftovers(path, owner)
            with writing(path, owner) as file:
                file.write(weights)
