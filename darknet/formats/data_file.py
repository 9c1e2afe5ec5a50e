"""The .data file, and the list of class names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from darknet.common.choices import Task
from darknet.common.errors import DarknetError, PathLike, locate, suggestion, warn, warn_of_each
from darknet.common.keypoints import mirror_order_by_name
from darknet.common.limits import MAX_CLASSES, MAX_SETTINGS_BYTES
from darknet.formats.class_names import read_names
from darknet.formats.files import NOT_UTF_8, is_undecoded, read_lines
from darknet.formats.labels import find_labels, points_in, row_lengths
from darknet.formats.model_labels import without_unseen
from darknet.formats.paths import exists, find, moved_hint, unquote
from darknet.formats.picture_list import Listed, read_picture_list
from darknet.formats.splits import Splitter, hold_out, separated, stable_fifth

_KEYS = "classes train valid test names labels backup results eval difficult annotations map top saveweights savelast"
_KEYS += " kpt_shape kpt_names flip_idx"
_QUOTED = re.compile(r"""[^=#;]*=\s*("[^"]*"|'[^']*')(?=\s|$)""")
_FILE_KEYS = ("train", "valid", "test", "names", "labels", "difficult", "annotations", "map")
_MOST_HINTS = 10
_PICTURES_JUDGED = 200


def _without_comment(line: str) -> str:
    """A comment starts after a space, and outside quotes, since paths may hold # and ;."""
    quoted = _QUOTED.match(line)
    start = quoted.end() if quoted else 0
    return (line[:start] + re.sub(r"(^|\s)(?:[#;]|//\s).*", "", line[start:])).strip()


class DataFile:
    """`key = value` lines. Paths are tried in the working folder, then from the file's own folder and its parent."""

    _assignment = "{} ="

    def __init__(self, path: PathLike, splitter: Splitter = stable_fifth) -> None:
        self.path, self.splitter = Path(path), splitter
        self.folders = [self.path.parent, self.path.absolute().parent.parent]
        self._entries: dict[str, tuple[str, int]] = {}
        self._split: dict[str, list[Listed]] = {}  # sets that differ from what the file lists
        self._read()

    def _read(self) -> None:
        faults: list[str] = []
        for number, line in enumerate(read_lines(self.path, ".data file", MAX_SETTINGS_BYTES), 1):
            text = _without_comment(line)
            key, equals, value = text.partition("=")
            key, fault = key.strip().lower(), ""
            if not equals:
                fault = text and f"skipped {text[:60]!r}, which is not key = value"
            elif key in self._entries:
                fault = f"repeats {key}; as in Darknet the first counts, on line {self._entries[key][1]}"
            else:
                self._entries[key] = unquote(value), number
                if key not in _KEYS.split():
                    hint = suggestion(key, _KEYS.split()) if len(faults) < _MOST_HINTS else ""
                    fault = f"the key {key} is not used{hint}"
            if fault:
                faults.append(locate(fault, self.path, number))
        warn_of_each("lines of the .data file have no effect", faults)

    def entries(self) -> dict[str, tuple[str, int]]:
        """Each key's text and line."""
        return dict(self._entries)

    def __contains__(self, key: str) -> bool:
        return bool(self.text(key))

    def text(self, key: str, default: str = "") -> str:
        return self._entries.get(key, ("", 0))[0] or default

    def line_of(self, key: str) -> int | None:
        return self._entries[key][1] if key in self._entries else None

    def error(self, key: str, message: str) -> DarknetError:
        return DarknetError(message, self.path, self.line_of(key))

    def count(self, key: str, default: int) -> int:
        text = re.sub(r"[#;].*", "", self.text(key, str(default)))
        if not re.fullmatch(r"0{0,9}[1-9][0-9]{0,9}(\.0*)?", text):
            raise self.error(key, f"{key} = {text} must be a whole number above 0")
        if key == "classes" and float(text) > MAX_CLASSES:
            raise self.error(key, f"{text} classes are too many; the limit is {MAX_CLASSES:,}")
        return int(float(text))

    def folder(self, key: str, default: str) -> Path:
        """A folder for results. One that does not exist yet is taken from the working folder."""
        return find(self.text(key, default), self.folders[:1])

    def file(self, key: str) -> Path:
        """A file or folder that must exist."""
        if key not in self:
            raise self.error(key, f"has no {self._line_for(key)}; add one")
        return self._found(key, self.text(key))

    def named_files(self) -> list[Path]:
        """This file, and those that it names and that exist."""
        found = [self.path]
        for key in _FILE_KEYS:
            with suppress(DarknetError):
                found += self.sources(key)
        return found

    def _found(self, key: str, text: str) -> Path:
        if not exists(path := find(text, self.folders, any_case=True)):
            hint = NOT_UTF_8 if is_undecoded(text) else moved_hint(text, self.folders)
            raise self.error(key, f"{key} = {text} not found in the working folder or beside this file{hint}")
        return path

    def _spelled(self, key: str) -> str:
        return key

    def _line_for(self, key: str) -> str:
        return f"`{self._assignment.format(self._spelled(key))}` line"

    def sources(self, key: str) -> list[Path]:
        """The lists and folders of a set of pictures."""
        return [self.file(key)]

    def pictures(self, key: str) -> list[Listed]:
        if key in self._split:
            return self._split[key]
        lists = (read_picture_list(source, tuple(self.folders)) for source in self.sources(key))
        return without_unseen([picture for own in lists for picture in own])

    def source_of(self, key: str) -> Path:
        """The list or folder to name in a message about a set."""
        return self.sources(key if key in self else "train")[0]

    def class_numbers(self, picture: Path, labels: Path) -> Sequence[int | None] | None:
        """For each class number in this picture's label file, the set's. None if they are the same."""
        return None

    def words(self, key: str) -> list[str]:
        """The entries of a key that holds a list, however it is written."""
        return re.findall(r"-?\w+", self.text(key)) if key in self else []

    def _whole_numbers(self, key: str) -> list[int]:
        if not all(word.isdecimal() for word in self.words(key)):
            raise self.error(key, f"{key} must be a list of whole numbers")
        return [int(word) for word in self.words(key)]

    @property
    def keypoint_shape(self) -> Sequence[int]:
        """The count of keypoints and the values of each, if the file states them."""
        shape = self._whole_numbers("kpt_shape")
        if "kpt_shape" in self and (len(shape) != 2 or shape[1] not in (2, 3) or not shape[0]):
            raise self.error("kpt_shape", "kpt_shape is the count of keypoints, and then 2 or 3 values for each")
        return shape

    def mirror_order(self, count: int) -> Sequence[int]:
        """For each keypoint, the one that a flip makes it: by flip_idx, or else by their names. It may be unknown."""
        order = self._whole_numbers("flip_idx")
        if order and sorted(order) != list(range(count)):
            raise self.error("flip_idx", f"flip_idx must name each of the keypoints 0 to {count - 1} once")
        return order or (mirror_order_by_name(names) if len(names := self.keypoint_names(count)) == count else [])

    def keypoint_names(self, count: int) -> list[str]:
        """As far as the set has them."""
        return [word for word in self.words("kpt_names") if not word.isdecimal()][:count]

    def _label_files(self, key: str, most: int | None = None) -> list[Path]:
        pictures = self.pictures(key)
        some = pictures[:: len(pictures) // most + 1] if most else pictures
        return [own for picture in some if (own := find_labels(picture.path))]

    def allows(self, task: Task, key: str = "train") -> bool:
        """Whether a set's labels seem to have the task's points."""
        if task in ("boxes", "rotated"):
            return True
        return task == points_in(self._label_files(key, _PICTURES_JUDGED), bool(self.keypoint_shape))

    def richest_task(self) -> Task:
        """The task that keeps every object, with as much of its shape as that allows."""
        files = [file for key in self.set_keys() for file in self._label_files(key)]
        if (task := points_in(files, bool(self.keypoint_shape))) != "masks":
            return task
        lengths = row_lengths(files)
        if 8 in lengths and lengths <= {4, 8}:
            return "rotated"
        return "boxes" if lengths & {4, 5} else "masks"

    def set_keys(self) -> list[str]:
        """Those of `train` and `valid` that the file has. With neither it gives `train`, to be reported as missing."""
        return [key for key in ("train", "valid") if key in self] or ["train"]

    def names(self) -> Path | list[str] | None:
        return self.file("names") if "names" in self else None

    def listed_names(self) -> list[str]:
        names = self.names()
        return read_names(names) if isinstance(names, Path) else names or []

    def class_count(self) -> int | None:
        """The number of classes, by `classes` or by the names, which must agree. None if the file has neither."""
        named = len(self.listed_names())
        if named and "classes" in self and self.count("classes", 1) != named:
            raise self.error("classes", f"{self.text('classes')} classes, but {named} names; make them agree")
        if named:
            return named
        return self.count("classes", 1) if "classes" in self else None

    def validation_key(self) -> str:
        if "valid" in self or "valid" in self._split or "train" not in self:
            return "valid"
        warn(f"it has no {self._line_for('valid')}, so these are the scores of the training pictures", self.path)
        return "train"

    def hold_out_valid(self) -> bool:
        """If there is no validation set, makes one of a fifth of the pictures. Returns whether there is one now."""
        if "valid" not in self and "valid" not in self._split and "train" in self:
            pictures = self.pictures("train")
            if chosen := hold_out(pictures, self.path, self.splitter):
                self._split["train"] = [picture for picture in pictures if picture not in chosen]
                self._split["valid"] = [picture for picture in pictures if picture in chosen]
        return "valid" in self or "valid" in self._split

    def separate_sets(self) -> None:
        """For a run that validates: from now on, no picture is in both sets."""
        valid = self.pictures("valid" if self.hold_out_valid() else "train")
        self._split["train"], self._split["valid"] = separated(self.pictures("train"), valid, self.path, self.splitter)

    def check_classes(self, classes: int, cfg: str) -> None:
        if "classes" in self and self.count("classes", 1) != classes:
            message = f"classes = {self.text('classes')}, but {cfg} has {classes}; the model's count is used"
            warn(message, self.path, self.line_of("classes"))


def data_line(key: str, value: object) -> str:
    """A `key = value` line. The value is quoted if it would not be read back otherwise."""
    for line in (f"{key} = {quote}{value}{quote}" for quote in ("", '"', "'")):
        if unquote(_without_comment(line).partition("=")[2]) == str(value) and not re.search(r"[\r\n]", line):
            return f"{line}\n"
    raise DarknetError("a .data file cannot hold this path; choose a plainer one", str(value))
