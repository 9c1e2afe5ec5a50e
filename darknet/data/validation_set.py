"""The pictures that a detector is scored on, with their truths in the set's own classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from darknet.common.choices import Task
from darknet.common.errors import DarknetError, warn_once_for
from darknet.common.objects import Objects
from darknet.data.box_set import MERGED_NAME, Labelled, listed_pictures, merged, with_labels
from darknet.data.tool_labels import ToolLabelReader
from darknet.formats.class_names import are_numbers, one_name_per_class, positions_in
from darknet.formats.coco import Annotated, CocoFile
from darknet.formats.data_file import DataFile
from darknet.formats.labels import LabelReader, find_labels, label_files
from darknet.formats.picture_list import Listed, read_picture_list
from darknet.formats.tool_set import ToolSet
from darknet.infer.detections import Detections
from darknet.media.pictures import read_picture


@dataclass(frozen=True)
class ValidationSet:
    samples: list[Labelled]
    names: list[str]  # of the classes that are scored
    difficult: dict[int, Objects] = field(default_factory=dict)  # boxes to ignore, by the sample's index
    annotated: list[Annotated] | None = None  # each sample's entry in a COCO JSON
    coco_path: Path | None = None
    class_numbers: list[int | None] | None = None  # for each of the model's classes, the set's; None if they agree

    def only(self, classes: Sequence[int], model_classes: int) -> "ValidationSet":
        """The set without its other classes. `model_classes` is the count of the model's own."""
        new = {old: index for index, old in enumerate(classes)}
        numbers = [new.get(number) for number in range(len(self.names))]

        def kept_annotations(image: Annotated) -> Annotated:
            return image._replace(
                annotations=[own._replace(label=new[own.label]) for own in image.annotations if own.label in new]
            )

        return ValidationSet(
            [Labelled(sample.picture, sample.objects.renumbered(numbers)) for sample in self.samples],
            [self.names[number] for number in classes],
            {index: boxes.renumbered(numbers) for index, boxes in self.difficult.items()},
            self.annotated and [kept_annotations(image) for image in self.annotated],
            self.coco_path,
            [None if number is None else new.get(number) for number in self.class_numbers or range(model_classes)],
        )

    def as_one_class(self, model_classes: int) -> "ValidationSet":
        """With all classes merged, the model's too."""
        return ValidationSet(
            [Labelled(sample.picture, merged(sample.objects)) for sample in self.samples],
            [MERGED_NAME],
            {index: merged(boxes) for index, boxes in self.difficult.items()},
            self.annotated
            and [
                one._replace(annotations=[own._replace(label=0) for own in one.annotations]) for one in self.annotated
            ],
            self.coco_path,
            [0] * model_classes,
        )

    def renumbered(self, found: Detections) -> Detections:
        """A model's detections in the set's classes, without those of classes that the set lacks."""
        return found if self.class_numbers is None else found.renumbered(self.class_numbers)


def _read_difficult(data: DataFile, pictures: Sequence[Listed], classes: int | None, split: str) -> dict[int, Objects]:
    """The boxes to ignore, by their picture's index."""
    if isinstance(data, ToolSet):
        return ToolLabelReader(data, "boxes").read_difficult([picture.path for picture in pictures])
    if "difficult" not in data or split != "valid":
        return {}
    listed = read_picture_list(data.file("difficult"), tuple(data.folders))  # line for line with the valid list
    reader = LabelReader(classes, keypoint_shape=data.keypoint_shape)
    by_line = {picture.line: reader.read(file) for picture in listed if (file := find_labels(picture.path))}
    reader.report()
    return {index: by_line[picture.line] for index, picture in enumerate(pictures) if picture.line in by_line}


def _boxes_of(image: Annotated, picture: Listed, crowd: bool) -> Objects:
    size = image.size or read_picture(picture.path).shape[1::-1]
    rows = np.array([(*a.box, a.label) for a in image.annotations if a.crowd == crowd]).reshape(-1, 5)
    return Objects.from_rows(
        np.column_stack([(rows[:, :2] + rows[:, 2:4] / 2) / size, rows[:, 2:4] / size, rows[:, 4]])
    )


def classes_in_set(data: DataFile, names: list[str]) -> tuple[list[str], list[int | None] | None]:
    """The set's classes, and the number there of each of a model's `names`; None for the numbers if they agree."""
    listed = data.listed_names()
    if not listed and isinstance(file := data.names(), Path) and not are_numbers(names):
        raise DarknetError("this names file is empty, so the set's classes cannot be matched with the model's", file)
    has_more = len(names) < len(listed) == data.count("classes", len(listed))  # and not just names to spare
    is_the_same = names == one_name_per_class(listed, len(names)) and not has_more
    if are_numbers(listed) or is_the_same or len(names) == len(listed) == 1:
        return names, None
    numbers = positions_in(names, listed)
    if all(number is None for number in numbers):
        lists = f"the model finds {', '.join(names[:3])}, and this set has {', '.join(listed[:3])}"
        fix = "if they are the same classes under other names, pass those as -names, in the model's order"
        raise DarknetError(f"the model and the set have no class name in common: {lists}; {fix}", data.path)
    unknown = [name for name, number in zip(listed, positions_in(listed, names), strict=True) if number is None]
    warn_once_for(f"{data.path}: the model has no class of these names, so it finds none of them", unknown)
    return listed, numbers


def read_validation_set(
    data: DataFile, names: list[str], single_class: bool = False, split: str = "valid", task: Task = "boxes"
) -> ValidationSet:
    """Reads the validation pictures and their truths, for a model whose classes have these `names`.

    A COCO JSON is the truth for COCO's figures, and for Darknet's too where there are no label files.
    """
    model_classes = len(names)
    names, numbers = (names, None) if single_class else classes_in_set(data, names)
    if split not in ("train", "valid"):
        raise DarknetError(f"split is train or valid, not {split!r}")
    key = data.validation_key() if split == "valid" else split
    classes = None if single_class else len(names)
    pictures, annotated, path = listed_pictures(data, key), None, None
    if "annotations" in data and key == "valid" and "valid" in data:
        path = data.file("annotations")
        coco = CocoFile(path, None if single_class else names)
        annotated = [coco.of(picture) for picture in pictures]
    if annotated and not any(label_files(picture.path) for picture in pictures):
        pairs = list(zip(annotated, pictures, strict=True))
        samples = [Labelled(picture, _boxes_of(image, picture, crowd=False)) for image, picture in pairs]
        difficult = {index: _boxes_of(*pair, crowd=True) for index, pair in enumerate(pairs)}
    else:
        task = task if data.allows(task, key) else "boxes"
        samples = with_labels(pictures, classes, data.source_of(key), data, task)
        difficult = _read_difficult(data, pictures, classes, split)
    valid = ValidationSet(samples, names, difficult, annotated, path, numbers)
    return valid.as_one_class(model_classes) if single_class else valid
