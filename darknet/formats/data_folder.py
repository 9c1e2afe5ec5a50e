"""A detector's data set as a tool has left it in a folder, read through the interface of a .data file."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from darknet.common.errors import DarknetError, PathLike
from darknet.formats.class_names import joined_names, positions_in, read_names
from darknet.formats.data_file import DataFile
from darknet.formats.data_yaml import DataYaml
from darknet.formats.labels import find_labels, has_box_rows
from darknet.formats.paths import files_under, is_hidden, subfolders
from darknet.formats.picture_list import PICTURE_SUFFIXES, TOOL_SUFFIXES, YAML_SUFFIXES, find_exported, is_from_cvat
from darknet.formats.splits import Splitter, stable_fifth
from darknet.formats.tool_set import ToolSet, holds_objects

VALID_FOLDERS = ("valid", "val", "validation", "test")  # the first that there is counts
_NAMES_PATTERNS = ("*.names", "_darknet.labels", "classes.txt", "labels.txt", "label_list.txt")
_DATA_PATTERNS = ("*.data", *(f"data*{suffix}" for suffix in YAML_SUFFIXES))


def _visible(folder: Path, pattern: str) -> list[Path]:
    found = (path for path in folder.glob(pattern) if not any(map(is_hidden, path.relative_to(folder).parts)))
    return sorted(path for path in found if path.is_file())


def _unwrapped(folder: Path) -> Path:
    """An archive often holds one folder, with everything in that."""
    inner = subfolders(folder)
    is_wrapper = len(inner) == 1 and inner[0].name.lower() not in ("images", "train") and not _visible(folder, "*")
    return inner[0] if is_wrapper else folder


def _own_data_file(folder: Path) -> Path | None:
    found = next((paths for pattern in _DATA_PATTERNS if (paths := _visible(folder, pattern))), [])
    if len(found) > 1:
        raise DarknetError(f"this folder has both {found[0].name} and {found[1].name}; name the one you mean", folder)
    return found[0] if found else None


def _has_label_files(files: Sequence[Path]) -> bool:
    pictures = (path for path in files if path.suffix.lower() in PICTURE_SUFFIXES)
    has_text = any(path.suffix.lower() == ".txt" for path in files)
    return has_text and any((labels := find_labels(path)) and has_box_rows(labels) for path in pictures)


def json_labels(files: Sequence[Path]) -> Path | None:
    """A JSON file of labelled objects, as labelme, COCO, Label Studio, VIA, Supervisely or CreateML write it."""
    return next((path for path in files if path.suffix.lower() == ".json" and holds_objects(path)), None)


def _foreign_labels(files: Sequence[Path]) -> Path | None:
    """A file of boxes in another tool's own format."""
    stems = {path.stem for path in files if path.suffix.lower() in PICTURE_SUFFIXES}
    for path in files:
        is_named_so = any(word in path.name.lower() for word in ("annotations", "instances_"))
        if (path.suffix.lower() == ".xml" and path.stem in stems) or (path.suffix in (".json", ".xml") and is_named_so):
            return path
    return next((path for path in files if path.suffix.lower() in TOOL_SUFFIXES and holds_objects(path)), None)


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


def _set_folders_of_parts(root: Path) -> dict[str, list[Path]]:
    """As `_set_folders`. Several exports in one folder each keep their own validation set."""
    parts = [_set_folders(root)]
    if parts == [{"train": root}] and not any(path.suffix.lower() in PICTURE_SUFFIXES for path in _visible(root, "*")):
        inner = [_set_folders(folder) for folder in subfolders(root) if folder.name.lower() != "labels"]
        parts = inner if any("valid" in own for own in inner) else parts
    return {key: folders for key in ("train", "valid") if (folders := [own[key] for own in parts if key in own])}


def _names_in(path: Path) -> list[str]:
    """The class names that a file gives, if it is of a kind that holds some."""
    if any(map(path.match, _DATA_PATTERNS)):
        with suppress(DarknetError):
            return read_data_file(path).listed_names()
    elif any(map(path.match, _NAMES_PATTERNS)) and not has_box_rows(path):
        return read_names(path)
    return []


def _names_files(files: Sequence[Path]) -> dict[Path, list[str]]:
    """The files that name classes, the nearest to the top first. A model's, beside its cfg, counts only alone."""
    candidates = (path for path in files if path.suffix.lower() not in PICTURE_SUFFIXES)
    found = {path: names for path in sorted(candidates, key=lambda path: len(path.parts)) if (names := _names_in(path))}
    return {path: names for path, names in found.items() if not path.with_suffix(".cfg").exists()} or found


def names_files_in(folder: Path) -> dict[Path, list[str]]:
    """The names of the classes in a folder of labels, by the file that gives them: its own, or the folder's above."""
    folders = [folder, folder.parent] if folder.name.lower() == "labels" else [folder]
    return _names_files([path for own in folders for pattern in _NAMES_PATTERNS for path in _visible(own, pattern)])


class _CvatData(DataFile):
    def _found(self, key: str, text: str) -> Path:
        return find_exported(text, self.path.parent) or super()._found(key, text)


def read_data_file(path: Path, splitter: Splitter = stable_fifth) -> DataFile:
    """Reads a .data file or a data.yaml, by its suffix."""
    if path.suffix.lower() in YAML_SUFFIXES:
        return DataYaml(path, splitter)
    return (_CvatData if is_from_cvat(path.parent) else DataFile)(path, splitter)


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

    Otherwise its parts may each have their own class names, and are joined by name. If it has no validation set, a
    fifth of the pictures is held out for that.
    """

    def __init__(self, path: Path, own: DataFile | None, files: Sequence[Path], splitter: Splitter) -> None:
        self._own, self._files = own, files
        self._sources: dict[str, list[Path]] = {}
        self._joined_names: list[str] = []
        self._names_by_folder: dict[Path, tuple[Path, list[int | None]]] = {}  # the file, and its classes' numbers
        super().__init__(path, splitter)

    def _read(self) -> None:
        if self._own:
            self._entries, self.folders, self._sources = self._own.entries(), self._own.folders, _sets_of(self._own)
            self._entries.pop("valid", None)
        else:
            self._find_sets(_unwrapped(self.path))
        self._entries |= {key: (str(sources[0]), 0) for key, sources in self._sources.items()}
        if "valid" not in self and self.hold_out_valid():
            self._sources["valid"], self._entries["valid"] = self._sources["train"], self._entries["train"]

    def _find_sets(self, root: Path) -> None:
        self.folders = [root]
        self._sources = _set_folders_of_parts(root)
        self._join_names(_names_files(self._files))

    def _join_names(self, names_files: dict[Path, list[str]]) -> None:
        self._joined_names = joined_names(names_files.values())
        if all(names == self._joined_names[: len(names)] for names in names_files.values()):
            return
        for path, names in names_files.items():
            numbers = positions_in(names, self._joined_names)
            first, its_numbers = self._names_by_folder.setdefault(path.parent.absolute(), (path, numbers))
            if any(one != other for one, other in zip(numbers, its_numbers, strict=False)):
                raise DarknetError(f"this and {first.name} give different class names; remove the wrong one", path)

    def class_numbers(self, picture: Path, labels: Path) -> Sequence[int | None] | None:
        if not self._names_by_folder:
            return None
        folders = sorted(
            {*labels.absolute().parents, *picture.absolute().parents}, key=lambda own: (-len(own.parts), own)
        )
        if nearest := next((folder for folder in folders if folder in self._names_by_folder), None):
            return self._names_by_folder[nearest][1]
        known = " or ".join(str(path) for path, _ in list(self._names_by_folder.values())[:2])
        raise DarknetError(f"its classes may be those of {known}, which differ; copy the right one beside it", labels)

    def error(self, key: str, message: str) -> DarknetError:
        return self._own.error(key, message) if self._own else DarknetError(message, self.path)

    def file(self, key: str) -> Path:
        return self._own.file(key) if self._own else super().file(key)

    def words(self, key: str) -> list[str]:
        return self._own.words(key) if self._own else []

    def names(self) -> Path | list[str] | None:
        return self._own.names() if self._own else self._joined_names or None

    def sources(self, key: str) -> list[Path]:
        return self._sources.get(key) or super().sources(key)


def _open_folder(path: Path, splitter: Splitter, images: Path | None) -> DataFile:
    if file := _own_data_file(root := _unwrapped(path)):
        return DataFolder(path, read_data_file(file), (), splitter)
    if _has_label_files(files := files_under(root)):
        return DataFolder(path, None, files, splitter)
    return ToolSet(path, files, splitter, images)


def open_data(path: PathLike, splitter: Splitter = stable_fifth, images: Path | None = None) -> DataFile:
    """Opens a .data file, a data.yaml, a labelling tool's file, or a folder. `images` is as in `ToolSet`.

    The .data file in one of CVAT's exports stands for its folder, unless that is Darknet's own data/.
    """
    path = Path(path)
    if path.is_dir():
        return _open_folder(path, splitter, images)
    if path.suffix.lower() in TOOL_SUFFIXES:
        return ToolSet(path, [path], splitter, images)
    data, folder = read_data_file(path, splitter), path.absolute().parent
    is_unpacked_anywhere = is_from_cvat(folder) and folder.name != "data" and find_exported(data.text("train"), folder)
    return DataFolder(path, data, (), splitter) if is_unpacked_anywhere else data
