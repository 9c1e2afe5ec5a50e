"""Writes labelled pictures as Darknet, COCO or a labelling tool keeps them."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darknet.common.choices import LABEL_FORMATS, Task
from darknet.common.errors import DarknetError
from darknet.common.objects import Objects
from darknet.common.shape import Size
from darknet.formats.class_names import names_text
from darknet.formats.coco import coco_text
from darknet.formats.cvat import cvat_text
from darknet.formats.files import reading
from darknet.formats.label_studio import interface_text, label_studio_text
from darknet.formats.labelme import labelme_text
from darknet.formats.labels import label_text
from darknet.formats.output_file import write_text, writing
from darknet.formats.regions import Drawn, regions_of
from darknet.formats.tool_set import CLASSES_FILE, KEYPOINTS_FILE

INTERFACE_FILE = "label_studio_interface.xml"
_LONGEST_STEM = 240  # bytes


class Entry(NamedTuple):
    source: Path  # the picture's file
    name: str  # of its copy
    size: Size
    objects: Objects


class Schema(NamedTuple):
    """What a set's labels are about."""

    names: Sequence[str]
    task: Task
    keypoint_names: Sequence[str] = ()


def require_format(format: str) -> None:
    if format not in LABEL_FORMATS:
        raise DarknetError(f"format is one of {', '.join(LABEL_FORMATS)}, not {format!r}")


def plain_stem(picture: Path) -> str:
    """The picture's stem, without control characters or backslashes, and short enough for a file's name."""
    stem = re.sub(r"[\x00-\x1f\\]", "_", picture.stem)
    return os.fsencode(stem)[:_LONGEST_STEM].decode(errors="ignore") or "picture"


def label_texts(
    format: str, entries: Sequence[Entry], schema: Schema, folder: Path, document: Path, is_model_made: bool = False
) -> dict[Path, str]:
    """The label files for pictures that lie in `folder`: one beside each, or for all `document` with a suffix."""
    if format == "yolo":
        return {(folder / own.name).with_suffix(".txt"): label_text(own.objects, own.size) for own in entries}
    if format == "coco":
        pictures = [(own.name, own.size, own.objects) for own in entries]
        return {document.with_suffix(".json"): coco_text(pictures, schema.names, schema.keypoint_names, schema.task)}
    drawn = [
        Drawn(own.name, own.size, list(regions_of(own.objects, own.size, schema.names, schema.keypoint_names)))
        for own in entries
    ]
    if format == "labelme":
        return {(folder / own.file_name).with_suffix(".json"): labelme_text(own, is_model_made) for own in drawn}
    if format == "cvat":
        return {document.with_suffix(".xml"): cvat_text(drawn, [*schema.names, *schema.keypoint_names], is_model_made)}
    from_root = folder.resolve().relative_to(document.resolve().parent.parent).as_posix()
    return {document.with_suffix(".json"): label_studio_text(drawn, from_root, is_model_made)}


def names_file(format: str, folder: Path) -> Path:
    return folder / ("classes.txt" if format == "yolo" else CLASSES_FILE)


def schema_texts(format: str, schema: Schema, folder: Path) -> dict[Path, str]:
    """The files from which the format's tool learns the classes."""
    texts = {names_file(format, folder): names_text(schema.names)}
    if schema.keypoint_names and format not in ("yolo", "coco"):
        texts[folder / KEYPOINTS_FILE] = names_text(schema.keypoint_names)
    if format == "labelstudio":
        texts[folder / INTERFACE_FILE] = interface_text(schema.names, schema.keypoint_names)
    return texts


def _is_copy(target: Path, source: Path) -> bool:
    return target.exists() and (target.samefile(source) or filecmp.cmp(target, source, shallow=False))


@dataclass
class Files:
    """What is to be written. All checks come before the first file is."""

    texts: dict[Path, str] = field(default_factory=dict)
    copies: dict[Path, Path] = field(default_factory=dict)  # each one's source

    def refuse_to_replace(self, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
        """Files with the same contents, as an interrupted conversion leaves them, are fine. No input is replaced."""
        pictures = [path for path, source in self.copies.items() if path.exists() and not _is_copy(path, source)]
        texts = [
            path
            for path, text in self.texts.items()
            if path.exists() and path.read_bytes() != text.encode(errors="surrogateescape")
        ]
        read = {path.resolve() for path in (*inputs, *self.copies.values())}
        if endangered := next((path for path in texts + pictures if path.resolve() in read), None):
            raise DarknetError("the result would replace a file that it is made from; choose another -out", endangered)
        if not overwrite and texts + pictures:
            raise DarknetError("this file exists; choose another -out, or pass -overwrite", (texts + pictures)[0])

    def write(self) -> None:
        for target, source in self.copies.items():
            if not _is_copy(target, source):
                with reading(source, "picture") as file, writing(target) as copy:
                    shutil.copyfileobj(file, copy)
        for path, text in self.texts.items():
            write_text(path, text)
