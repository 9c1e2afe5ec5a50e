"""Paths as users' files spell them, perhaps on another machine."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path, PureWindowsPath


def unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def is_file(path: Path) -> bool:
    """Unlike Path's own method, this takes a name that is too long for the system."""
    return os.path.isfile(path)  # noqa: PTH113


def exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110


def _folded(name: str) -> str:
    """Windows and macOS ignore case, and macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(16)
def _listing(folder: Path, _changed_ns: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for entry in os.scandir(folder):
        names.setdefault(_folded(entry.name), []).append(entry.name)
    return names


def namesakes(folder: Path, names: Iterable[str]) -> list[Path]:
    """The entries of a folder that have one of these names, in any case."""
    try:
        listing = _listing(folder.absolute(), folder.stat().st_mtime_ns)
    except (OSError, ValueError):
        return []
    return [folder / found for name in names for found in listing.get(_folded(name), ())]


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


def moved_hint(name: str, folders: Sequence[Path]) -> str:
    """`; did you mean X?` if the end of an absolute path, as from another machine, leads somewhere here."""
    parts = PureWindowsPath(name).parts[1:] if re.match(r"([A-Za-z]:)?[/\\]", name) else ()
    for start in range(max(len(parts) - 8, 0), len(parts)):
        if exists(find(ending := "/".join(parts[start:]), folders)):
            return f"; did you mean {ending}?"
    return ""
