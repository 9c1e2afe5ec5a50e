"""A detector's data set: pictures with their boxes, checked before any work starts."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, warn_once_for
from darknet.common.shape import Size
from darknet.formats.coco import Annotated, CocoFile
from darknet.formats.data_file import DataFile
from darknet.formats.labels import ORPHANS, LabelReader, find_labels, label_files, label_paths, orphan_labels
from darknet.formats.picture_list import Listed, read_picture_list, require_present
from darknet.graph.stages import Resize
from darknet.media.orientation import stored_form
from darknet.media.pictures import looks_readable, read_listed, read_picture, size_of_picture

Boxes = NDArray[np.float32]  # (n, 5): cx, cy, w, h, class
MERGED_NAME = "item"  # of all classes as one


@dataclass(frozen=True)
class Labelled:
    picture: Listed
    boxes: Boxes


def listed_pictures(data: DataFile, key: str) -> list[Listed]:
    """The pictures of one of the .data file's lists. A missing one is an error; an unreadable one is left out."""
    pictures = data.pictures(key)
    require_present(pictures)
    bad = {picture for picture in pictures if not looks_readable(picture.path)}
    cases = [picture.place for picture in pictures if picture in bad]
    if len(bad) == len(pictures):
        raise DarknetError(f"no picture can be read: {cases[0]} is empty, damaged or not a picture")
    warn_once_for("skipped pictures that are empty, damaged or not pictures", cases)
    return [picture for picture in pictures if picture not in bad]


def with_labels(pictures: list[Listed], classes: int | None, source: Path) -> list[Labelled]:
    """Reads each picture's boxes from its label file. A picture without one has no boxes."""
    reader, nothing = LabelReader(classes), np.zeros((0, 5), np.float32)
    found = [label_files(picture.path) for picture in pictures]
    files = [own[0] if own else None for own in found]
    several = [own for own in found if len(own) > 1]
    doubled = [f"{own[0]}, not {own[1]}" for own in several if len({path.read_bytes() for path in own}) > 1]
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
    warn_once_for(ORPHANS, orphan_labels(picture.path for picture in pictures))
    reader.report()
    return samples


def read_box_set(data: DataFile, key: str, classes: int | None) -> list[Labelled]:
    return with_labels(listed_pictures(data, key), classes, data.sources(key)[0])


def picture_sizes(samples: Sequence[Labelled]) -> list[Size]:
    """The pictures' sizes, from their headers where those can be read. A damaged picture counts as one pixel."""

    def size_of(sample: Labelled) -> Size:
        if stored := stored_form(sample.picture.path):
            return stored.upright_size
        pixels = read_listed(sample.picture)
        return (1, 1) if isinstance(pixels, DarknetError) else size_of_picture(pixels)

    with ThreadPoolExecutor(4) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's, of large pictures; and ours, which come again in training
        return list(pool.map(size_of, samples))


def sizes_in_input(samples: Sequence[Labelled], resize: Resize) -> NDArray[np.float64]:
    """The width and height of every box, as fractions of the network's input: (boxes, 2)."""
    sizes = [sample.boxes[:, 2:4].astype(float) for sample in samples]
    if resize.mode != "stretch" or resize.tile:
        for own, size in zip(sizes, picture_sizes(samples), strict=True):
            own *= np.divide(resize.scaled_size(size), resize.size)
    return np.concatenate(sizes).clip(max=1)


def _read_difficult(data: DataFile, classes: int | None) -> dict[int | None, Boxes]:
    """The boxes to ignore, by the line of their picture in the `valid` list."""
    if "difficult" not in data:
        return {}
    reader = LabelReader(classes)
    files = {one.line: find_labels(one.path) for one in read_picture_list(data.file("difficult"), tuple(data.folders))}
    boxes = {line: reader.read(file) for line, file in files.items() if file}
    reader.report()
    return boxes


def merged(boxes: Boxes) -> Boxes:
    """The boxes, with every class set to 0."""
    return boxes * np.array([1, 1, 1, 1, 0], np.float32)


@dataclass(frozen=True)
class ValidationSet:
    samples: list[Labelled]
    difficult: dict[int, Boxes] = field(default_factory=dict)  # boxes to ignore, by the sample's index
    annotated: list[Annotated] | None = None  # each sample's entry in a COCO JSON
    coco_path: Path | None = None
    merged: bool = False  # all classes count as one


def _boxes_of(image: Annotated, picture: Listed, crowd: bool) -> Boxes:
    size = image.size or read_picture(picture.path).shape[1::-1]
    rows = np.array([(*a.box, a.label) for a in image.annotations if a.crowd == crowd]).reshape(-1, 5)
    return np.column_stack([(rows[:, :2] + rows[:, 2:4] / 2) / size, rows[:, 2:4] / size, rows[:, 4]]).astype("f4")


def read_validation_set(data: DataFile, names: list[str], single_class: bool = False) -> ValidationSet:
    """Reads the validation pictures and their truths.

    A COCO JSON is the truth for COCO's figures, and for Darknet's too where there are no label files.
    """
    key, classes = data.validation_key(), None if single_class else len(names)
    pictures, annotated, path = listed_pictures(data, key), None, None
    if "annotations" in data and key == "valid":
        path = data.file("annotations")
        coco = CocoFile(path, None if single_class else names)
        annotated = [coco.of(picture) for picture in pictures]
    if annotated and not any(label_files(picture.path) for picture in pictures):
        pairs = list(zip(annotated, pictures, strict=True))
        samples = [Labelled(picture, _boxes_of(image, picture, crowd=False)) for image, picture in pairs]
        difficult = {index: _boxes_of(*pair, crowd=True) for index, pair in enumerate(pairs)}
    else:
        samples = with_labels(pictures, classes, data.sources(key)[0])
        by_line = _read_difficult(data, classes)
        difficult = {index: by_line[picture.line] for index, picture in enumerate(pictures) if picture.line in by_line}
    if single_class:
        samples = [Labelled(sample.picture, merged(sample.boxes)) for sample in samples]
        difficult = {index: merged(boxes) for index, boxes in difficult.items()}
    return ValidationSet(samples, difficult, annotated, path, single_class)
