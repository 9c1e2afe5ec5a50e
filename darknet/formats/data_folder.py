"""A detector's data set as a tool has left it in a folder, read through the interface of a .data file."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from darknet.common.errors import DarknetError, warn
from darknet.formats.data_file import DataFile
from darknet.formats.data_yaml import YAML_SUFFIXES, DataYaml
from darknet.formats.labels import find_labels, has_box_rows
from darknet.formats.paths import files_under, is_hidden, subfolders
from darknet.formats.picture_list import PICTURE_SUFFIXES, Listed, find_exported, is_from_cvat

VALID_FOLDERS = ("valid", "val", "validation", "test")  # the first that there is counts
_NAMES_PATTERNS = ("*.names", "_darknet.labels", "classes.txt", "labels.txt", "label_list.txt")
_VALID_SHARE = 0.2


def _visible(folder: Path, pattern: str) -> list[Path]:
    found = (path for path in folder.glob(pattern) if not any(map(is_hidden, path.relative_to(folder).parts)))
    return sorted(path for path in found if path.is_file())


def _unwrapped(folder: Path) -> Path:
    """An archive often holds one folder, with everything in that."""
    inner = subfolders(folder)
    is_wrapper = len(inner) == 1 and inner[0].name.lower() not in ("images", "train") and not _visible(folder, "*")
    return inner[0] if is_wrapper else folder


def _own_data_file(folder: Path) -> Path | None:
    patterns = ("*.data", *(f"data*{suffix}" for suffix in YAML_SUFFIXES))
    found = next((paths for pattern in patterns if (paths := _visible(folder, pattern))), [])
    if len(found) > 1:
        raise DarknetError(f"this folder has both {found[0].name} and {found[1].name}; name the one you mean", folder)
    return found[0] if found else None


def _has_label_files(files: Sequence[Path]) -> bool:
    pictures = (path for path in files if path.suffix.lower() in PICTURE_SUFFIXES)
    has_text = any(path.suffix.lower() == ".txt" for path in files)
    return has_text and any((labels := find_labels(path)) and has_box_rows(labels) for path in pictures)


def _foreign_labels(files: Sequence[Path]) -> Path | None:
    """A file of boxes in VOC's, COCO's or CVAT's own format."""
    stems = {path.stem for path in files if path.suffix.lower() in PICTURE_SUFFIXES}
    for path in files:
        is_named_so = any(word in path.name.lower() for word in ("annotations", "instances_"))
        if (path.suffix.lower() == ".xml" and path.stem in stems) or (path.suffix in (".json", ".xml") and is_named_so):
            return path
    return None


def holds_boxes(folder: Path) -> bool:
    """Whether it is a detector's set, in any format, and not a classifier's."""
    files = files_under(folder)
    return _has_label_files(files) or _foreign_labels(files) is not None


def _set_folders(folder: Path) -> dict[str, Path]:
    for parent in (folder, folder / "images"):
        by_name = {path.name.lower(): path for path in subfolders(parent)}
        if "train" in by_name:
            valid = next((by_name[name] for name in VALID_FOLDERS if name in by_name), None)
            return {"train": by_name["train"], **({"valid": valid} if valid else {})}
    return {"train": folder}


def _held_out(pictures: Sequence[Listed]) -> set[Listed]:
    """By a hash of the names, so the split is the same on any machine, and changes little as pictures are added.

    Roboflow's variants of one photo stay together.
    """

    def rank(picture: Listed) -> bytes:
        return hashlib.sha256(picture.path.stem.partition(".rf.")[0].encode(errors="surrogateescape")).digest()

    ranks = sorted(set(map(rank, pictures)))
    chosen = set(ranks[: max(round(_VALID_SHARE * len(ranks)), 1)]) if len(ranks) > 1 else set()
    return {picture for picture in pictures if rank(picture) in chosen}


class _CvatData(DataFile):
    def _found(self, key: str, text: str) -> Path:
        return find_exported(text, self.path.parent) or super()._found(key, text)


def read_data_file(path: Path) -> DataFile:
    """Reads a .data file or a data.yaml, by its suffix."""
    if path.suffix.lower() in YAML_SUFFIXES:
        return DataYaml(path)
    return _CvatData(path) if is_from_cvat(path.parent) else DataFile(path)


def _sets_of(data: DataFile) -> dict[str, list[Path]]:
    """An export names a validation set even where it has none, and CVAT may call its only set anything."""
    sets = {}
    with suppress(DarknetError):
        sets["valid"] = data.sources("valid")
    if "train" not in data and "valid" not in sets:
        lists = [key for key in data.entries() if data.text(key).endswith(".txt") and key != "names"]
        return {"train": data.sources(lists[0] if len(lists) == 1 else "train")}
    return {key: data.sources(key) for key in ("train", "valid") if key in sets or (key == "train" and key in data)}


class DataFolder(DataFile):
    """A data set in a folder, described by the .data file or data.yaml in it if there is one.

    If it has no validation set, a fifth of the pictures is held out for that.
    """

    def __init__(self, path: Path, own: DataFile | None = None) -> None:
        self._own = own
        self._sources: dict[str, list[Path]] = {}
        self._split: dict[str, list[Listed]] = {}
        super().__init__(path)

    def _read(self) -> None:
        root = _unwrapped(self.path)
        if self._own is None and (file := _own_data_file(root)):
            self._own = read_data_file(file)
        if self._own:
            self._entries, self.folders, self._sources = self._own.entries(), self._own.folders, _sets_of(self._own)
            self._entries.pop("valid", None)
        else:
            self._find_sets(root)
        if "valid" not in self._sources:
            self._hold_out()
        self._entries |= {key: (str(sources[0]), 0) for key, sources in self._sources.items()}

    def _find_sets(self, root: Path) -> None:
        if not _has_label_files(files := files_under(root)):
            foreign = _foreign_labels(files)
            fix = f"`darknet_cli dataset convert` makes them of {foreign}" if foreign else "name a .data file"
            raise DarknetError(f"this folder has no pictures with Darknet's label files; {fix}", self.path)
        self.folders = [root]
        self._sources = {key: [folder] for key, folder in _set_folders(root).items()}
        patterns = (depth + pattern for depth in ("", "*/", "*/*/") for pattern in _NAMES_PATTERNS)
        if names := next((path for pattern in patterns for path in _visible(root, pattern)), None):
            self._entries["names"] = str(names.absolute()), 0

    def _hold_out(self) -> None:
        pictures = self.pictures("train")
        if held_out := _held_out(pictures):
            self._split = {"train": [one for one in pictures if one not in held_out]}
            self._split["valid"] = [one for one in pictures if one in held_out]
            self._sources["valid"] = self._sources["train"]
            counts = f"{len(held_out)} of its {len(pictures)} pictures"
            warn(f"it has no validation set, so {counts} are held out for that, by a seeded split", self.path)

    def error(self, key: str, message: str) -> DarknetError:
        return self._own.error(key, message) if self._own else DarknetError(message, self.path)

    def file(self, key: str) -> Path:
        return self._own.file(key) if self._own else super().file(key)

    def names(self) -> Path | list[str] | None:
        return self._own.names() if self._own else super().names()

    def sources(self, key: str) -> list[Path]:
        return self._sources.get(key) or super().sources(key)

    def pictures(self, key: str) -> list[Listed]:
        return self._split.get(key) or super().pictures(key)
