"""Sets of pictures: a list file, a folder or a glob pattern."""

import glob
from dataclasses import dataclass
from pathlib import Path

from darknet.errors import DarknetError, locate
from darknet.formats.files import find, read_lines, unquote

PICTURE_SUFFIXES = frozenset(".jpg .jpeg .jpe .jfif .png .bmp .webp .tif .tiff .ppm .pgm .pnm .jp2 .gif .avif".split())  # noqa: SIM905
LIST_SUFFIXES = frozenset((".txt", ".list", ".lst"))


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
        lines = enumerate(map(unquote, read_lines(source, "list of pictures")), 1)
        found = [Listed(find(text, bases), text, source, n) for n, text in lines if text and not text.startswith("# ")]
    if not found:
        raise DarknetError(f"this {'folder' if source.is_dir() else 'list'} is empty: it has no pictures", source)
    return found


def require_present(pictures: list[Listed]) -> None:
    missing = [picture for picture in pictures if not picture.path.is_file()]
    if missing:
        others = f", nor are {len(missing) - 1} more of the {len(pictures)}" if len(missing) > 1 else ""
        fix = "paths start from the working folder, the list's or the .data file's"
        raise DarknetError(f"picture {missing[0].name} is not found{others}; {fix}", missing[0].source, missing[0].line)


def expand_source(text: str) -> list[Listed]:
    """The pictures that a command's argument stands for."""
    path = find(text)
    if path.is_dir() or (path.suffix.lower() in LIST_SUFFIXES and not glob.has_magic(text)):
        return read_picture_list(path)
    if path.exists() or not glob.has_magic(text):
        return [Listed(path, text)]
    matches = [Listed(Path(name), name) for name in sorted(glob.glob(text, recursive=True)) if _is_picture(Path(name))]  # noqa: PTH207
    if not matches:
        raise DarknetError("no picture matches this pattern", text)
    return matches
