"""Sets of pictures: a list file, a folder or a glob pattern."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from darknet.common.errors import DarknetError, locate, warn_once_for
from darknet.common.limits import MAX_LIST_BYTES
from darknet.formats.files import NOT_UTF_8, is_undecoded, read_lines
from darknet.formats.paths import exists, files_under, find, find_repair, is_drawing, is_file, is_hidden, unquote

PICTURE_SUFFIXES = frozenset(".jpg .jpeg .jpe .jfif .png .bmp .webp .tif .tiff .ppm .pgm .pnm .jp2 .gif .avif".split())  # noqa: SIM905
UNREAD_SUFFIXES = frozenset((".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".psd", ".dcm", ".exr"))
VIDEO_SUFFIXES = frozenset((".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".wmv"))
LIST_SUFFIXES = frozenset((".txt", ".list", ".lists", ".lst"))
YAML_SUFFIXES = (".yaml", ".yml")
DATA_SUFFIXES = (".data", ".dataset", *YAML_SUFFIXES)
TOOL_SUFFIXES = (".json", ".xml")  # of labelling tools' files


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
    return path.suffix.lower() in PICTURE_SUFFIXES and not is_hidden(path.name) and path.is_file()


def _pictures_under(folder: Path) -> list[Listed]:
    files = files_under(folder)
    unread = [str(path) for path in files if path.suffix.lower() in UNREAD_SUFFIXES]
    warn_once_for("left out pictures of a kind that cannot be read; convert them to JPEG or PNG", unread)
    if broken := [
        path
        for path in files
        if path.is_symlink() and not exists(path) and path.suffix.lower() in ("", *PICTURE_SUFFIXES)
    ]:
        raise DarknetError(
            f"this link leads to {broken[0].readlink()}, which is not there; mend or remove it", broken[0]
        )
    pictures = [path for path in files if _is_picture(path)]
    return [Listed(path, str(path)) for path in [path for path in pictures if not is_drawing(path)] or pictures]


def _bases(source: Path, folders: Sequence[Path]) -> list[Path]:
    return [source.parent, *folders, source.absolute().parent.parent]


def is_from_cvat(folder: Path) -> bool:
    """Whether it may be one of CVAT's exports, for Darknet or for Ultralytics."""
    return any(folder.glob("obj_*_data")) or (exists(folder / "data.yaml") and exists(folder / "images"))


def find_exported(text: str, folder: Path) -> Path | None:
    """CVAT starts every path with `data/`, which stands for the folder that its archive is unpacked into."""
    inner = text.removeprefix("./")
    path = folder / inner.removeprefix("data/")
    return path if inner.startswith("data/") and exists(path) and not exists(folder / inner) else None


def _pictures_in_list(source: Path, folders: Sequence[Path]) -> Iterator[Listed]:
    bases, is_export = _bases(source, folders), is_from_cvat(source.parent)
    for number, text in enumerate(map(unquote, read_lines(source, "list of pictures", MAX_LIST_BYTES)), 1):
        if text and not text.startswith("# "):
            exported = find_exported(text, source.parent) if is_export else None
            if not exported and text.startswith(("./", ".\\")):  # from the list's folder first, as in YOLOv5
                path = find(text, [source.parent, Path(), *bases], here=False, any_case=True)
            else:
                path = exported or find(text, bases, any_case=True)
            yield Listed(path, text, source, number)


def read_picture_list(source: Path, folders: tuple[Path, ...] = ()) -> list[Listed]:
    """A folder's pictures, at any depth, or a list file's. Its paths are tried from the list's folder too."""
    found = _pictures_under(source) if source.is_dir() else list(_pictures_in_list(source, folders))
    if not found:
        raise DarknetError(f"this {'folder' if source.is_dir() else 'list'} is empty: it has no pictures", source)
    return found


def missing_hint(missing: Sequence[Listed]) -> str:
    """The end of a message about pictures that are not found."""
    source = missing[0].source if missing else None
    if source and is_undecoded(missing[0].name):
        return NOT_UTF_8
    names = [picture.name for picture in missing if picture.source == source]
    if not (source and (repair := find_repair(names, _bases(source, ())))):
        return "; paths start from the working folder, the list's or the .data file's"
    if repair.stale and repair.fresh:
        change = f"put {repair.fresh} in place of {repair.stale}"
    else:
        change = f"take {repair.stale} off the front" if repair.stale else f"put {repair.fresh} in front"
    return f"; did you mean {repair.of(names[0])}? In {source.name}, {change}"


def require_present(pictures: list[Listed]) -> None:
    missing = [picture for picture in pictures if not is_file(picture.path)]
    if missing:
        others = f", nor are {len(missing) - 1} more of the {len(pictures)}" if len(missing) > 1 else ""
        first = missing[0]
        fault = f"picture {first.name} is not found{others}{missing_hint(missing)}"
        raise DarknetError(fault, first.source, first.line)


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
