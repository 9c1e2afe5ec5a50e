"""Label files: a row for each object, in fractions of the picture.

A row is a class and then `cx cy w h`; that box and `x y [visibility]` for each keypoint; or the corners of an outline.
"""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.choices import Task
from darknet.common.errors import DarknetError, locate, warn_once_for
from darknet.common.limits import MAX_CLASSES
from darknet.common.objects import Objects
from darknet.common.polygons import corners_of, stacked, unpadded
from darknet.common.shape import Size
from darknet.formats.files import read_lines
from darknet.formats.paths import folded, in_any_case, is_file, is_hidden, namesakes
from darknet.formats.picture_list import PICTURE_SUFFIXES

_PICTURE_FOLDERS = ("images", "jpegimages")
_ROUNDING = 2e-3  # an edge this far outside the picture is only a rounded number
_LEAST_SIDE = 1e-9
_FIRST_ROW = re.compile(rb"[^\w#]*\d+(\.0*)?([ \t,;]+-?\d*[.,]?\d+(e[-+]?\d+)?){4}", re.IGNORECASE)
ORPHANS = "left out label files that have no picture that can be read"
_FILES_JUDGED, _TELLING_ROWS = 100, 3
_POLYGONS = "took the bounding boxes of polygon label rows; `train -fit -task masks`, or `rotated`, learns their shapes"
_PIXELS = 1.5  # a value above this is not a fraction
_IN_PIXELS = "skipped label rows in pixels; divide them by the picture's width and height"
_RowsByLength = dict[int, list[list[float]]]


def label_paths(picture: Path) -> list[Path]:
    """Where a picture's labels may be: beside it, or in a `labels` folder that mirrors `images`."""
    beside = picture.parent / f"{picture.stem}.txt"
    parts = beside.absolute().parts
    folders = [index for index, part in enumerate(parts[:-1]) if part.lower() in _PICTURE_FOLDERS]
    return [beside, *(Path(*parts[:index], "labels", *parts[index + 1 :]) for index in reversed(folders))]


def label_files(picture: Path) -> list[Path]:
    """The picture's label files that exist, in any letter case. The first is the one that is read."""
    paths = label_paths(picture)
    if exact := [path for path in paths if is_file(path)]:
        return exact
    near = [found for path in paths if (found := in_any_case(path)) and is_file(found)]
    if near and len(namesakes(picture.parent, (picture.stem + suffix for suffix in PICTURE_SUFFIXES))) > 1:
        return [path for path in near if path.stem == picture.stem]  # a.txt is for a.jpg, if that lies beside A.jpg
    return near


def find_labels(picture: Path) -> Path | None:
    return next(iter(label_files(picture)), None)


def label_decimals(size: tuple[float, float]) -> int:
    """The decimals that a label needs in a picture of this size, to be right to a hundredth of a pixel; at least 6."""
    return max(6, math.ceil(math.log10(max(size))) + 2)


def label_text(objects: Objects, size: Size) -> str:
    """A label file for a picture of this size, in the form of the objects' task."""
    values: Any = objects.xywh
    if objects.points is not None and objects.visibility is not None:
        keypoints = np.dstack([objects.points, 2 * (objects.visibility >= 0.5)])
        values = [np.append(box, own) for box, own in zip(objects.xywh, keypoints, strict=True)]
    elif objects.points is not None:
        values = list(map(unpadded, objects.points)) if objects.task == "masks" else objects.points
    decimals, pairs = label_decimals(size), zip(objects.class_id.tolist(), values, strict=True)
    return "".join(f"{label} {' '.join(f'{value:.{decimals}f}' for value in own.ravel())}\n" for label, own in pairs)


def has_box_rows(path: Path) -> bool:
    """Whether a text file starts as a label file does, and so is no list, caption or note."""
    try:
        with path.open("rb") as file:
            return bool(_FIRST_ROW.match(file.read(200).replace(b"\0", b"")))
    except OSError:
        return False


def orphan_labels(pictures: Iterable[Path]) -> list[str]:
    """The label files in these pictures' label folders that have no picture, listed or not."""
    stems: defaultdict[Path, set[str]] = defaultdict(set)  # by label folder
    for folder in {picture.parent for picture in pictures}:
        own = {folded(path.stem) for path in folder.glob("*") if path.suffix.lower() in PICTURE_SUFFIXES}
        for label in label_paths(folder / "any.jpg"):
            stems[label.parent.absolute()] |= own
    files = ((path, own) for folder, own in stems.items() for path in folder.glob("*.txt") if not is_hidden(path.name))
    return sorted(str(path) for path, own in files if folded(path.stem) not in own and has_box_rows(path))


def _numbers(text: str) -> list[float]:
    words = text.replace(";", " ").split()
    if "," not in text:
        return list(map(float, words))
    decimal_commas = len(words) >= 5 and "." not in text and not any(word.endswith(",") for word in words)
    if decimal_commas:
        return [float(word.replace(",", ".")) for word in words]
    return [float(word) for word in re.split(r"[,;\s]+", text) if word]


def _rows_of(path: Path) -> Iterator[tuple[int, str]]:
    """Each row's line and text."""
    texts = (line.partition("#")[0].strip() for line in read_lines(path, "label file"))
    return ((number, text) for number, text in enumerate(texts, 1) if text)


def _are_keypoints(rows: NDArray[np.float64]) -> bool:
    """Whether these rows of one length, without their class, are each a box and its keypoints, and no polygon."""
    rest = rows[:, 4:]
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():  # x, y and visibility
        return bool(rest.shape[1] % 2 or (rest[:, 2::3] == 2).any() or len(rows) >= _TELLING_ROWS)
    if rest.shape[1] % 2:
        return False
    # Keypoints lie in their box. A polygon's second corner, which stands where a box has its size, would lie there too.
    points = rows[:, 2:].reshape(len(rows), -1, 2)
    is_inside = (abs(points - rows[:, None, :2]) <= 0.55 * rows[:, None, 2:4]).all(2) | (points == 0).all(2)
    return bool(is_inside[:, 1:].all(1).mean() > 0.8 and is_inside[:, 0].mean() < 0.5)


def _long_rows(files: Sequence[Path]) -> _RowsByLength:
    """Of some of the files, the values after the class of the rows that are more than a box, by their count."""
    by_length: defaultdict[int, list[list[float]]] = defaultdict(list)
    for path in files[:: len(files) // _FILES_JUDGED + 1]:
        with suppress(DarknetError, ValueError):  # which the reader reports
            for values in (_numbers(text)[1:] for _, text in _rows_of(path)):
                by_length[len(values)].append(values)
    return {length: rows for length, rows in by_length.items() if length > 5}


def _usual_keypoint_shape(longer: _RowsByLength) -> tuple[int, int]:
    lengths = _keypoint_row_lengths(longer)
    kinds = (rows for length, rows in longer.items() if length in lengths)
    rows = np.array(max(kinds, key=len, default=[[0] * 4]))[:, 4:]
    values = 3 if rows.shape[1] % 3 == 0 and (rows.shape[1] % 2 or np.isin(rows[:, 2::3], (0, 1, 2)).all()) else 2
    return rows.shape[1] // values, values


def _keypoint_row_lengths(longer: _RowsByLength) -> set[int]:
    """The counts of values, after the class, of the rows that hold keypoints."""
    total = sum(map(len, longer.values()))  # polygons differ in length, and a few may look like keypoints by chance
    with np.errstate(all="ignore"):
        alike = {length for length, rows in longer.items() if 4 * len(rows) >= total and _are_keypoints(np.array(rows))}
    return alike if 2 * sum(len(longer[length]) for length in alike) > total else set()


def row_lengths(files: Sequence[Path]) -> set[int]:
    """The counts of values, after the class, that the files' rows have."""
    lengths = set[int]()
    for path in files:
        with suppress(DarknetError, ValueError):  # which the reader reports
            lengths.update(len(_numbers(text)) - 1 for _, text in _rows_of(path))
    return lengths


def points_in(files: Sequence[Path], has_keypoints: bool) -> Task:
    """What these label files hold: "keypoints", outlines for "masks", or only "boxes"."""
    if not (longer := _long_rows(files)):
        return "boxes"
    return "keypoints" if has_keypoints or _keypoint_row_lengths(longer) else "masks"


class LabelReader:
    """Reads many label files, and reports each kind of fault once."""

    def __init__(
        self, classes: int | None, files: Sequence[Path] = (), keypoint_shape: Sequence[int] = (), task: Task = "boxes"
    ) -> None:
        """`files` are those that will be read. They show whether long rows are polygons or keypoints.

        `keypoint_shape` settles that, with their count and the values of each. Only the task's own points are kept.
        """
        self.classes = classes
        self.rows = self.skipped_rows = 0
        self._task = task
        self._keypoint_lengths = (
            range(6, sys.maxsize) if keypoint_shape or task == "keypoints" else _keypoint_row_lengths(_long_rows(files))
        )
        self.keypoint_shape = keypoint_shape or (
            _usual_keypoint_shape(_long_rows(files)) if task == "keypoints" else ()
        )
        self.faults: defaultdict[str, list[str]] = defaultdict(list)

    def read(self, path: Path, class_numbers: Sequence[int | None] | None = None) -> Objects:
        """`class_numbers` has the set's number for each of the file's own."""
        boxes, points, seen = [], list[NDArray[Any]](), set[tuple[float, ...]]()
        for number, text in _rows_of(path):
            box, fault = self._row(text, class_numbers)
            if box and self._task != "boxes":
                own, fault = self._points(_numbers(text)[1:])
                box, points = (None, points) if own is None else (box, [*points, own])
            if box:
                if tuple(box) in seen and not fault and self._task == "boxes":
                    fault = "kept boxes that repeat an earlier row; delete them"
                seen.add(tuple(box))
                boxes.append(box)
            self.skipped_rows += not box
            if fault:
                self.faults[fault].append(locate(text[:70], path, number))
        self.rows += len(boxes)
        return self.objects(boxes, points)

    def objects(self, boxes: Sequence[Sequence[float]] = (), points: Sequence[NDArray[Any]] = ()) -> Objects:
        """From rows' boxes and points. Without any, it is what a picture has that has no label file."""
        objects = Objects.from_rows(boxes).changed(task=self._task)
        if self._task == "keypoints":
            keypoints = np.array(points, np.float32).reshape(len(points), self.keypoint_shape[0], 3)
            return objects.changed(points=keypoints[..., :2], visibility=keypoints[..., 2])
        return objects if self._task == "boxes" else objects.changed(points=stacked(points))

    def _points(self, values: list[float]) -> tuple[NDArray[Any] | None, str | None]:
        """The task's points in a row whose box is sound, and a fault."""
        if self._task == "keypoints":
            count, each = self.keypoint_shape
            if len(values) not in (4, 4 + count * each) or not all(map(math.isfinite, values)):
                return None, f"skipped label rows that have other than {count} keypoints of {each} values"
            keypoints = np.reshape(values[4:] or [-1] * count * each, (count, each))
            is_labelled = keypoints[:, 2] > 0 if each == 3 else (keypoints >= 0).all(1)
            if (keypoints[is_labelled, :2] > _PIXELS).any():
                return None, _IN_PIXELS
            return np.column_stack([keypoints[:, :2], is_labelled]), None
        if len(values) > 5 and len(values) not in self._keypoint_lengths:
            return np.reshape(values, (-1, 2)), None
        if self._task == "masks":
            return None, "skipped label rows that have no outline, which masks need"
        return corners_of(np.array([values[:2]]), np.array([values[2:4]]), np.zeros(1))[0], None

    def _row(self, text: str, class_numbers: Sequence[int | None] | None) -> tuple[list[float] | None, str | None]:
        unreadable = "skipped label rows that are not `class cx cy w h`"
        try:
            label, *values = _numbers(text)
        except ValueError:
            return None, unreadable
        if has_keypoints := len(values) in self._keypoint_lengths:
            values = values[:4]
        if len(values) < 4 or (len(values) > 5 and len(values) % 2) or not all(map(math.isfinite, [label, *values])):
            return None, unreadable
        if class_numbers is not None:
            if label not in range(len(class_numbers)) or (number := class_numbers[int(label)]) is None:
                return None, "skipped label rows whose class is not in the names file beside them"
            label = number
        if label != int(label) or not 0 <= label < (MAX_CLASSES if self.classes is None else self.classes):
            known = "a whole number" if self.classes is None else f"one of 0 to {self.classes - 1}"
            return None, f"skipped label rows whose class is not {known}"

        fault = "ignored a sixth column in label rows" if len(values) == 5 else None
        if has_keypoints:
            fault = "took only the boxes of label rows that have keypoints; `train -fit -task keypoints` learns those"
        if len(values) > 5:
            xs, ys, fault = values[0::2], values[1::2], _POLYGONS
            values = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
        x, y, w, h = values[:4]
        if max(x, y, w, h) > _PIXELS:
            return None, _IN_PIXELS
        edges = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
        overshoot = max(-min(edges), max(edges) - 1)
        left, top, right, bottom = [min(max(edge, 0), 1) for edge in edges] if overshoot > 0 else edges
        if min(right - left, bottom - top) < _LEAST_SIDE:
            return None, "skipped boxes that have no area inside their picture"
        if overshoot > _ROUNDING:
            clipped = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, label]
            return clipped, "clipped boxes that reach outside their picture"
        return [x, y, w, h, label], fault

    def report(self) -> None:
        for summary, cases in self.faults.items():
            warn_once_for(summary, cases)
