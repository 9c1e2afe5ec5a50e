"""A classifier's data set: a folder per class, or Darknet's lists, whose paths hold the label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from darknet.common.errors import DarknetError, warn
from darknet.data.box_set import listed_pictures
from darknet.formats.class_names import are_numbers, positions_in, read_names
from darknet.formats.data_file import DataFile
from darknet.formats.data_folder import VALID_FOLDERS, holds_boxes, json_labels
from darknet.formats.paths import files_under, subfolders
from darknet.formats.picture_list import Listed, read_picture_list
from darknet.formats.splits import Splitter, hold_out, separated, stable_fifth

_NO_CLASSES = {"train", *VALID_FOLDERS, "images", "labels", "annotations", "obj_train_data"}  # a detector's folders


@dataclass(frozen=True)
class Classed:
    picture: Listed
    label: int


def _class_folders(folder: Path) -> list[str]:
    names = sorted(path.name for path in subfolders(folder))
    if (len(names) < 2 or _NO_CLASSES & {name.lower() for name in names}) and holds_boxes(folder):
        raise DarknetError("this is a detector's data set, with boxes; use `darknet_cli detector`", folder)
    if labels := json_labels(files_under(folder)):
        raise DarknetError(f"{labels} marks objects in these pictures, so the folders are no classes", folder)
    if len(names) < 2:
        hint = "".join(f"; did you mean {own}?" for own in sorted(folder.glob("*.data"))[:1])
        raise DarknetError(
            f"this folder needs a folder of pictures for each class, and has fewer than two{hint}", folder
        )
    return names


def _is_split(folder: Path) -> bool:
    """Whether it holds class folders, rather than being a class that is called `train` or `test`."""
    return bool(subfolders(folder))


def _lists_labels(data: DataFile) -> bool:
    return "labels" in data or "names" in data


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", text.lower()))


class _Labeller:
    """Finds the label in a path: a folder's name, else whole words of the file's name, else of a folder's."""

    def __init__(self, labels: list[str]) -> None:
        self._labels = labels
        self._by_name = {label: index for index, label in enumerate(labels)}
        self._by_words: dict[tuple[str, ...], list[int]] = {}
        for index, label in enumerate(labels):
            self._by_words.setdefault(_words(label), []).append(index)
        self._longest = max(map(len, self._by_words))

    def _among_words(self, text: str) -> set[int]:
        words = _words(text)
        spans = [(i, j) for i in range(len(words)) for j in range(i + 1, min(i + self._longest, len(words)) + 1)]
        hits = [(i, j) for i, j in spans if words[i:j] in self._by_words]
        # "hot dog" is not also "dog".
        whole = [(i, j) for i, j in hits if not any(a <= i and j <= b and (a, b) != (i, j) for a, b in hits)]
        found: set[int] = set()
        for i, j in whole:
            alike = self._by_words[words[i:j]]  # such as "a" and "A", which only their spelling tells apart
            found.update([index for index in alike if self._labels[index] in text] or alike)
        return found

    def __call__(self, picture: Listed, root: Path | None) -> int:
        folders = picture.path.relative_to(root).parts[:1] if root else picture.path.parent.parts[-1:]
        if folders and folders[0] in self._by_name:
            return self._by_name[folders[0]]
        for text in (picture.path.stem, *reversed(picture.path.parent.parts)):
            if len(found := self._among_words(text)) == 1:
                return found.pop()
            if found:
                fault = f"has several labels in its name ({', '.join(self._labels[i] for i in sorted(found))})"
                break
        else:
            fault = "has none of the labels in its path"
        fix = "put it in a folder named after its class"
        raise DarknetError(f"{picture.name} {fault}; {fix}", picture.source, picture.line)


class ClassSet:
    """A classifier's data: a .data file, a folder of class folders, or a folder with `train` and `valid` of those."""

    def __init__(self, path: Path, splitter: Splitter = stable_fifth) -> None:
        self.path, self._splitter = path, splitter
        self.data = None if path.is_dir() else DataFile(path)
        self._folders: dict[str, Path] = {}
        if self.data is None:
            self._folders["train"] = path / "train" if _is_split(path / "train") else path
            if valid := next((path / name for name in VALID_FOLDERS if _is_split(path / name)), None):
                self._folders["valid"] = valid
        elif not _lists_labels(self.data):
            given = {key: self.data.file(key) for key in ("train", "valid") if key in self.data}
            self._folders = {key: folder for key, folder in given.items() if folder.is_dir()}

    def labels(self, shown: bool = False) -> list[str]:
        """The keys that paths are matched with or, with `shown`, the names for display."""
        if self.data and _lists_labels(self.data):
            keys = ("names", "labels") if shown else ("labels", "names")
            return read_names(self.data.file(next(key for key in keys if key in self.data)))
        if not self._folders:
            fix = "add one, or let `train =` name a folder of class folders"
            raise DarknetError(f"has no `labels =` line; {fix}", self.path)
        return _class_folders(next(iter(self._folders.values())))

    def top(self, default: int) -> int:
        return self.data.count("top", default) if self.data else default

    def set_keys(self) -> list[str]:
        return [key for key in ("train", "valid") if key == "train" or key in (self.data or self._folders)]

    def validation_key(self) -> str:
        if self.data:
            return self.data.validation_key()
        if "valid" in self._folders:
            return "valid"
        warn(
            "it has no valid/ folder, so all its pictures are scored, as for a set that is only for testing", self.path
        )
        return "train"

    def separate_samples(self, train: list[Classed], classes: int) -> tuple[list[Classed], list[Classed]]:
        """The samples to train on and those to validate on, with no picture in both."""
        if "valid" in self.set_keys():
            valid = self.samples("valid", classes)
        else:
            chosen = hold_out([sample.picture for sample in train], self.path, self._splitter)
            train, valid = ([one for one in train if (one.picture in chosen) == side] for side in (False, True))
        sets = separated([one.picture for one in train], [one.picture for one in valid], self.path, self._splitter)
        trained, validated = map(set, sets)
        return [one for one in train if one.picture in trained], [one for one in valid if one.picture in validated]

    def _scored(self, classes: int) -> list[Classed]:
        """The validation set. Where there is only a train/ folder, that is the fifth which a run holds out of it."""
        if self.data is None and self._folders == {"train": self.path / "train"}:
            return self.separate_samples(self.samples("train", classes), classes)[1]
        return self.samples(self.validation_key(), classes)

    def samples_for(self, names: Sequence[str]) -> list[Classed]:
        """The validation pictures, with their classes numbered as in a model that has these `names`."""
        for own in (self.labels(shown=True), self.labels()):
            numbers = [number for number in positions_in(own, names) if number is not None]
            if len(numbers) == len(own) and not are_numbers(names):
                return [Classed(one.picture, numbers[one.label]) for one in self._scored(len(own))]
        if are_numbers(names) or are_numbers(own):
            return self._scored(len(names))
        unknown = own[positions_in(own, names).index(None)]
        fix = "if it has that class under another name, pass the set's names as -names, in the model's order"
        raise DarknetError(f"the model has no class {unknown}; {fix}", self.path)

    def samples(self, key: str, classes: int) -> list[Classed]:
        labels = self.labels()
        if len(labels) != classes:
            fix = f"set filters= or output= of the last layer with weights to {len(labels)}"
            raise DarknetError(f"has {len(labels)} classes, but the network has {classes} outputs; {fix}", self.path)
        source = self.data.source_of(key) if self.data else self._folders[key]
        pictures = listed_pictures(self.data, key) if self.data else read_picture_list(source)
        labeller = _Labeller(labels)
        root = source if source.is_dir() else None
        return [Classed(picture, labeller(picture, root)) for picture in pictures]
