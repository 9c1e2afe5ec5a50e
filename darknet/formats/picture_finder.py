"""Finds the pictures that a labelling tool's file names, wherever its export has put them."""

import os
from collections.abc import Sequence
from pathlib import Path

from darknet.formats.paths import files_under, is_file
from darknet.formats.picture_list import PICTURE_SUFFIXES


def _one_file(paths: list[Path]) -> bool:
    """Whether all paths are the same file: through a link, or where `images` also opens `Images`, as on macOS."""
    try:
        return bool(paths) and all(path.samefile(paths[0]) for path in paths)
    except OSError:
        return False


class PictureFinder:
    """Looks in these folders, at any depth."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
        files = {path.absolute(): path for folder in reversed(self.folders) for path in files_under(folder)}
        self.pictures = [path for path in files.values() if path.suffix.lower() in PICTURE_SUFFIXES]
        self._by_stem: dict[str, list[Path]] = {}
        for path in self.pictures:
            self._by_stem.setdefault(path.stem, []).append(path)

    def find(self, name: str, homes: Sequence[Path]) -> Path | None:
        """The picture with this name's stem, or None if there is none or it is ambiguous.

        Of several, one in the first of the `homes` is preferred, and then one whose path ends as `name` does.
        """
        wanted = Path(name.replace("\\", "/"))
        alike = self._by_stem.get(wanted.stem, [])
        exact = [path for home in homes if is_file(path := Path(os.path.normpath(home / wanted)))]
        choices = [
            *([own for own in alike if own.samefile(path)] for path in exact),
            *([own for own in alike if own.parent.absolute() == home.absolute()] for home in homes),
            alike,
            *(
                [own for own in alike if own.absolute().parts[-count:] == wanted.parts[-count:]]
                for count in range(len(wanted.parts), 0, -1)
            ),
            [path for path in exact[:1] if wanted.parts[0] == ".." and path.suffix.lower() in PICTURE_SUFFIXES],
        ]
        return next((paths[0] for paths in choices if _one_file(paths)), None)
