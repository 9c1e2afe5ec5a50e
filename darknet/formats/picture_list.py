"""Sets of pictures: a list file, a folder or a glob pattern."""

import glob
from dataclasses import dataclass
from pathlib import Path

from darknet.common.errors import DarknetError, locate
from darknet.common.limits import MAX_LIST_BYTES
from darknet.formats.files import read_lines
from darknet.formats.paths import exists, find, is_file, moved_hint, unquote

PICTURE_SUFFIXES = frozenset(".jpg .jpeg .jpe .jfif .png .bmp .webp .tif .tiff .ppm .pgm .pnm .jp2 .gif .avif".split())  # noqa: SIM905
VIDEO_SUFFIXES = frozenset((".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".wmv"))
LIST_SUFFIXES = frozenset((".txt", ".list", ".lists", ".lst"))


@dataclass(frozen=True)
class Listed:
    """A picture, and where it was named."""

    path: Path
    name: str  # as the user spelled it
    source: Path | None = None
    line: int | None = None

    @property
    def place(self) -> str:
        return locate(self.name, self.source, self.line)


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES and not path.name.startswith(".") and path.is_file()


def read_picture_list(source: Path, folders: tuple[Path, ...] = ()) -> list[Listed]:
    """A folder's pictures, at any depth, or a list file's. Its paths are tried from the list's folder too."""
    if source.is_dir():
        found = [Listed(path, str(path)) for path in sorted(source.rglob("*")) if _is_picture(path)]
    else:
        bases = [source.parent, *folders, source.absolute().parent.parent]
        lines = enumerate(map(unquote, read_lines(source, "list of pictures", MAX_LIST_BYTES)), 1)
        named = [(number, text) for number, text in lines if text and not text.startswith("# ")]
        found = [Listed(find(text, bases, any_case=True), text, source, number) for number, text in named]
    if not found:
        raise DarknetError(f"this {'folder' if source.is_dir() else 'list'} is empty: it has no pictures", source)
    return found


def require_present(pictures: list[Listed]) -> None:
    missing = [picture for picture in pictures if not is_file(picture.path)]
    if missing:
        others = f", nor are {len(missing) - 1} more of the {len(pictures)}" if len(missing) > 1 else ""
        first = missing[0]
        hint = moved_hint(first.name, [first.source.parent] if first.source else [])
        fix = hint or "; paths start from the working folder, the list's or the .data file's"
        raise DarknetError(f"picture {first.name} is not found{others}{fix}", first.source, first.line)


def expand_source(text: str) -> list[Listed]:
    """The pictures that a command's argument stands for."""
    path = find(text)
    if path.is_dir() or (path.suffix.lower() in LIST_SUFFIXES and not glob.has_magic(text)):
        return read_picture_list(path)
    if exists(path) or not glob.has_magic(text):
        return [Listed(path, text)]
    matches = [Listed(Path(name), name) for name in sorted(glob.glob(text, recursive=True)) if _is_picture(Path(name))]  # noqa: PTH207
    if not matches:
        raise DarknetError("no picture matches this pattern", text)
    return matches
