"""A detector's data set: pictures with their boxes, checked before any work starts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet.data.pictures import looks_readable
from darknet.errors import DarknetError, locate, warn_once_for
from darknet.formats.data_file import DataFile
from darknet.formats.labels import LabelReader, find_labels, label_files, label_paths
from darknet.formats.picture_list import Listed, read_picture_list, require_present

Boxes = NDArray[np.float32]  # (n, 5): cx, cy, w, h, class


@dataclass(frozen=True)
class Labelled:
    picture: Listed
    boxes: Boxes


def listed_pictures(data: DataFile, key: str) -> list[Listed]:
    """The pictures of one of the .data file's lists. A missing one is an error; an unreadable one is left out."""
    pictures = read_picture_list(data.file(key), tuple(data.folders))
    require_present(pictures)
    bad = {picture for picture in pictures if not looks_readable(picture.path)}
    cases = [locate(picture.name, picture.source, picture.line) for picture in pictures if picture in bad]
    if len(bad) == len(pictures):
        raise DarknetError(f"no picture can be read: {cases[0]} is empty, damaged or not a picture")
    warn_once_for("skipped pictures that are empty, damaged or not pictures", cases)
    return [picture for picture in pictures if picture not in bad]


def with_labels(pictures: list[Listed], classes: int | None, source: Path) -> list[Labelled]:
    reader, nothing = LabelReader(classes), np.zeros((0, 5), np.float32)
    found = [label_files(picture.path) for picture in pictures]
    files = [own[0] if own else None for own in found]
    doubled = [f"{own[0]}, not {own[1]}" for own in found if len({path.read_bytes() for path in own if own[1:]}) > 1]
    warn_once_for("pictures have two different label files, and the first is used", doubled)
    if not any(files):
        tried = " or ".join(map(str, label_paths(pictures[0].path)))
        raise DarknetError(f"none of these pictures has a label file; the first one's would be {tried}", source)
    samples = [Labelled(p, reader.read(file) if file else nothing) for p, file in zip(pictures, files, strict=True)]
    if not reader.rows:
        faults = "".join(f"; {summary}, such as {cases[0]}" for summary, cases in reader.faults.items())
        raise DarknetError(f"the label files of these pictures hold no usable box{faults}", source)
    unlabelled = [picture.name for picture, file in zip(pictures, files, strict=True) if not file]
    warn_once_for("pictures with no label file count as background; an empty file says so on purpose", unlabelled)
    reader.report()
    return samples


def read_box_set(data: DataFile, key: str, classes: int | None) -> list[Labelled]:
    return with_labels(listed_pictures(data, key), classes, data.file(key))


def read_difficult(data: DataFile, classes: int) -> dict[int | None, Boxes]:
    """The boxes to ignore, by the line of their picture in the `valid` list."""
    if "difficult" not in data:
        return {}
    reader = LabelReader(classes)
    files = {one.line: find_labels(one.path) for one in read_picture_list(data.file("difficult"), tuple(data.folders))}
    boxes = {line: reader.read(file) for line, file in files.items() if file}
    reader.report()
    return boxes
