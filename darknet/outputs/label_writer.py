"""-save_labels: a label file beside each picture in which something is found."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from darknet.common.errors import DarknetError, warn_of_each, warn_once_for
from darknet.formats import model_labels
from darknet.formats.class_names import are_numbers, joined_names, positions_in, write_names
from darknet.formats.data_folder import names_files_in
from darknet.formats.labels import find_labels, has_box_rows, label_paths, label_text
from darknet.formats.output_file import write_text
from darknet.infer.detections import as_labels
from darknet.outputs.results import PictureResult
from darknet.outputs.writers import Writer

_OWN_NAMES_FILE = "classes.txt"  # as labelImg has it


class LabelWriter(Writer):
    """Without `overwrite`, an existing label file is kept.

    `names` are the model's, unless the results are in a data set's classes already. They are matched with the names
    file in each folder of labels, and a new folder gets one.
    """

    def __init__(self, overwrite: bool, names: Sequence[str] | None) -> None:
        self._overwrite, self._names = overwrite, None if names is None or are_numbers(names) else names
        self._pictures: dict[Path, Path] = {}  # by their label files
        self._names_files: dict[Path, tuple[Path, list[str]] | None] = {}  # by folder
        self._entries: defaultdict[Path, dict[str, model_labels.Entry]] = defaultdict(dict)  # by the pictures' folder
        self._kept: list[str] = []
        self._unknown: set[str] = set()
        self.written = 0
        self.without_objects: list[str] = []

    def _numbers(self, folder: Path, found: Sequence[str]) -> list[int | None] | None:
        """Each of the model's classes' number in that folder. Its classes.txt gains those that were `found`."""
        if self._names is None:
            return None
        if folder not in self._names_files:
            self._names_files[folder] = next(iter(names_files_in(folder).items()), None)
            if not self._names_files[folder] and not any(map(has_box_rows, folder.glob("*.txt"))):
                write_names(folder / _OWN_NAMES_FILE, self._names)
        if not (file := self._names_files[folder]):
            return None
        path, listed = file
        if path.name == _OWN_NAMES_FILE and len(more := joined_names([listed, found])) > len(listed):
            listed[:] = more
            write_names(path, listed)
        self._unknown |= {f"{name}, in {path}" for name in found if positions_in([name], listed) == [None]}
        return positions_in(self._names, listed)

    def add(self, result: PictureResult) -> None:
        picture, found = result.picture, result.labelled
        existing = find_labels(picture.path)
        beside, *mirrored = label_paths(picture.path)
        path = existing or next((path for path in mirrored if path.parent.is_dir()), beside)
        if not (first := self._pictures.setdefault(path.absolute(), picture.path)).samefile(picture.path):
            raise DarknetError(f"this would hold the labels of both {first} and {picture.path}; rename one", path)
        if existing and not self._overwrite:
            self._kept.append(f"{existing}: kept this label file; pass -overwrite to replace it")
            return
        labels = as_labels(found)
        found_names = [self._names[own] for own in sorted(set(labels.class_id))] if self._names else []
        if len(labels) and (numbers := self._numbers(path.parent, found_names)):
            labels = labels.renumbered(numbers)
        if text := label_text(labels, found.size):
            write_text(path, text)
            self.written += 1
        else:
            self.without_objects.append(picture.name)
        entry = model_labels.Entry(len(labels), text and model_labels.text_digest(text))
        self._entries[picture.path.parent][picture.path.name] = entry

    def close(self, is_whole: bool) -> None:
        for folder, entries in self._entries.items():
            model_labels.add_entries(folder, entries)
        warn_of_each("label files are kept", self._kept)
        warn_once_for("left out the objects of classes that the labels' names file lacks", sorted(self._unknown))
        warn_once_for("nothing was found in these pictures, so no labels were written for them", self.without_objects)
