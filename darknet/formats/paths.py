"""Paths as users' files spell them, perhaps on another machine; and which files among theirs are our own results."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_PATHS_TRIED, _FOLDERS_TRIED, _LONGEST_ENDING = 20, 50, 8  # in the search for what a stale path means

_LONGEST_NAME = 55  # characters, of up to 4 bytes each
DRAWING_MARK = b"darknet-torch drawing"  # among a picture file's first bytes
_PICTURES_TRIED = 20
_MARKED_SUFFIXES = (".jpg", ".jpeg", ".png")


def is_drawing(path: Path) -> bool:
    """Whether it is a picture that we have drawn boxes on. C Darknet's has no mark, and is known by its name."""
    if path.suffix.lower() not in _MARKED_SUFFIXES:
        return False
    try:
        with path.open("rb", buffering=0) as file:
            return path.stem == "predictions" or DRAWING_MARK in file.read(128)
    except OSError:
        return False


def _has_drawings(folder: Path) -> bool:
    return any(map(is_drawing, itertools.islice(folder.glob("*.jpg"), _PICTURES_TRIED)))


def is_output_folder(folder: Path) -> bool:
    """Whether it is runs/, a run's folder under any name, backup/ with only weights, or our drawings or their crops."""
    with suppress(OSError):
        if folder.name == "runs":
            return any((folder / name).is_dir() for name in ("train", "check", "evolve"))
        if folder.name == "backup":
            return all(path.suffix in (".weights", ".part") for path in folder.iterdir())
        if folder.name == "crops":
            is_by_class = all(path.is_dir() for path in folder.iterdir())
            return is_by_class and (folder.parent.name == "predictions" or _has_drawings(folder.parent))
        return (folder / "settings.json").exists() and any(folder.glob("*.cfg"))
    return False


def unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def is_file(path: Path) -> bool:
    """Unlike Path's own method, this takes a name that is too long for the system."""
    return os.path.isfile(path)  # noqa: PTH113


def exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110


def folded(name: str) -> str:
    """Windows and macOS ignore case, and macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(16)
def _listing(folder: Path, _changed_ns: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for entry in os.scandir(folder):
        names.setdefault(folded(entry.name), []).append(entry.name)
    return names


def namesakes(folder: Path, names: Iterable[str]) -> list[Path]:
    """The entries of a folder that have one of these names, in any case."""
    try:
        listing = _listing(folder.absolute(), folder.stat().st_mtime_ns)
    except (OSError, ValueError):
        return []
    return [folder / found for name in names for found in listing.get(folded(name), ())]


def in_any_case(path: Path) -> Path | None:
    """The one existing path that Windows or macOS would take this one for."""
    found = Path()
    for part in path.parts:
        matches = [found / part] if exists(found / part) else namesakes(found, [part])
        if len(matches) != 1:
            return None
        found = matches[0]
    return found


def find(name: str, folders: Iterable[Path] = (), here: bool = True, any_case: bool = False) -> Path:
    """In the working folder (if `here`), else in one of `folders`. A path that leads nowhere comes back as it is."""
    spellings = [Path(os.path.expanduser(text)) for text in dict.fromkeys([name, name.replace("\\", "/")])]  # noqa: PTH111
    if here and exists(spellings[0]):
        return spellings[0]
    bases = [Path(), *folders] if here else list(folders)
    for base in bases:
        for spelling in spellings:
            if exists(path := base / spelling):
                return path
    for base in bases if any_case else ():
        if found := in_any_case(base / spellings[-1]):
            return found
    return spellings[-1]


def is_hidden(name: str) -> bool:
    """As Jupyter's copies are, and what macOS and some network drives leave beside the files."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def subfolders(folder: Path) -> list[Path]:
    """In order, but for hidden ones and our own results."""
    try:
        found = [Path(entry.path) for entry in os.scandir(folder) if entry.is_dir() and not is_hidden(entry.name)]
    except OSError:
        return []
    return sorted(path for path in found if not is_output_folder(path))


def files_under(folder: Path) -> list[Path]:
    """At any depth, in order, but for hidden ones and those in hidden folders or among our own results.

    A link to a folder is followed, unless it leads into or around `folder` itself. No folder is walked twice.
    """
    found, root = [], Path(os.path.realpath(folder))
    walked = set[Path]()

    def is_new(inner: Path) -> bool:
        real = Path(os.path.realpath(inner))
        if real in walked or (inner.is_symlink() and (real.is_relative_to(root) or root.is_relative_to(real))):
            return False
        walked.add(real)
        return True

    for parent, folders, files in os.walk(folder, followlinks=True):
        inner = (Path(parent, name) for name in sorted(folders) if not is_hidden(name))
        folders[:] = [own.name for own in inner if not is_output_folder(own) and is_new(own)]
        found += [Path(parent, name) for name in files if not is_hidden(name)]
    return sorted(found)


class DistinctStems:
    """Hands out names for files, with numbers added until they differ, even where file names ignore letter case.

    Line ends and other control characters are replaced.
    """

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._last_number: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        stem = wanted = re.sub(r"[\x00-\x1f\x85\u2028\u2029]", "_", wanted)
        key = folded(wanted)
        while folded(stem) in self._taken:
            self._last_number[key] = self._last_number.get(key, 1) + 1
            stem = f"{wanted}-{self._last_number[key]}"
        self._taken.add(folded(stem))
        return stem


def distinct_stems(stems: Iterable[str]) -> Iterator[str]:
    return map(DistinctStems().take, stems)


class Repair(NamedTuple):
    """A start of some paths that is stale, and what should stand there."""

    stale: str
    fresh: str

    def of(self, name: str) -> str:
        return self.fresh + name.replace("\\", "/").removeprefix(self.stale)


def find_repair(names: Sequence[str], folders: Sequence[Path]) -> Repair | None:
    """For paths from another machine or folder: the longest ending under which they all lie, in or below `folders`."""
    names = names[:: len(names) // _PATHS_TRIED + 1]
    parts = names[0].replace("\\", "/").split("/")
    starts = [""]
    for base in dict.fromkeys([Path(), *folders[:1]]):
        near = subfolders(base)[:_FOLDERS_TRIED]
        deeper = [inner for folder in near for inner in subfolders(folder)][:_FOLDERS_TRIED]
        starts += [f"{folder.relative_to(base).as_posix()}/" for folder in (*near, *deeper)]
    for dropped in range(max(len(parts) - _LONGEST_ENDING, 0), len(parts)):
        stale = "".join(f"{part}/" for part in parts[:dropped])
        for repair in (Repair(stale, start) for start in dict.fromkeys(starts)):
            if all(exists(find(repair.of(name), folders)) for name in names):
                return repair
    return None


def moved_hint(name: str, folders: Sequence[Path]) -> str:
    """`; did you mean X?` if the end of the path leads somewhere here."""
    repair = find_repair([name.rstrip("/\\") or name], folders)
    return f"; did you mean {repair.of(name)}?" if repair else ""


def file_stems(names: Iterable[str]) -> Iterator[str]:
    """For files that are named after classes: distinct, and allowed on any system."""
    return distinct_stems(re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", name)[:_LONGEST_NAME] for name in names)


def find_for_cfg(cfg: str | Path, name: str) -> Path:
    """A file that a cfg names: in the working folder, the cfg's folder, or that one's parent."""
    folder = Path(cfg).absolute().parent
    return find(name, [folder, folder.parent], any_case=True)
