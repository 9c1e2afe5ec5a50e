"""A run's weights files, under Darknet's names. The run's folder owns them, and backup folders mirror it."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

from darknet.common.errors import DarknetError, warn
from darknet.formats.output_file import set_aside, writing
from darknet.formats.runs import weights_base
from darknet.formats.weights import read_header
from darknet.nn.network import Network
from darknet.train.run_folder import run_folders


def stored_step(path: Path, net: Network) -> int | None:
    """The step at which this network's weights were saved there. None if the file is gone or damaged."""
    try:
        return read_header(path, net.dialect_rules).seen // (net.options.update_batch * net.time_steps)
    except DarknetError:
        return None


def _same_bytes(one: Path, other: Path) -> bool:
    filecmp.clear_cache()  # which goes by the files' times, too coarse for weights that are saved in quick succession
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class WeightsFiles:
    """Writes a run's weights to its own folder, `home`, and to `folders`.

    A file in those is replaced only if one of the project's runs holds a copy of it. Any other is set aside first.
    """

    def __init__(self, net: Network, folders: Sequence[Path], home: Path) -> None:
        self._net, self._folders, self._home = net, folders, home
        self._base = weights_base(net.path)
        self._written: dict[Path, tuple[int, int]] = {}  # the stamps of the mirrored files
        self._left_to_others: set[Path] = set()

    def own_path(self, tag: str | int) -> Path:
        return self._home / f"{self._base}_{tag}.weights"

    def paths(self, tag: str | int) -> list[Path]:
        """Every path that the weights with this tag are written to. The first is the one that users know."""
        own = self.own_path(tag)
        return list(dict.fromkeys([*(folder / own.name for folder in self._folders), own]))

    def delivered(self, tag: str) -> Path:
        """The file to hand to the user: the usual one, or the run's own if that has been replaced or removed."""
        usual, own = self.paths(tag)[0], self.own_path(tag)
        return usual if not own.exists() or _same_bytes(usual, own) else own

    def save(self, tag: str | int) -> None:
        """The mirrors are written first, while the run's own file still shows what they held."""
        weights, own = self._net.weights_bytes(), self.own_path(tag)
        for path in self.paths(tag):
            if path.parent.resolve() != self._home.resolve() and self._make_room(path):
                with writing(path) as file:
                    file.write(weights)
                self._written[path] = _stamp(path)
        with writing(own) as file:
            file.write(weights)

    def _make_room(self, path: Path) -> bool:
        """Returns False for a file that another training has taken over in the meantime."""
        if path in self._left_to_others:
            return False
        if not path.is_file() or self._written.get(path) == _stamp(path):
            return True
        if path in self._written and not _same_bytes(path, self._home / path.name):
            self._left_to_others.add(path)
            warn(f"these weights are another run's, so they stay; this run's go to {self._home}", path)
            return False
        if not self._has_copy(path) and path.stat().st_size:
            warn(f"these weights have no other copy, so they are kept as {set_aside(path).name}", path)
        return True

    def _has_copy(self, path: Path) -> bool:
        copies = (run / path.name for run in run_folders(self._home.parent))
        return any(_same_bytes(path, copy) and path.resolve() != copy.resolve() for copy in copies)
