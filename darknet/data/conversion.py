"""Converts VOC XML and COCO JSON to Darknet's layout, and Darknet's layout to COCO JSON."""

import filecmp
import json
import math
import os
import random
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, suggestion, warn, warn_once_for
from darknet.common.keypoints import mirror_order_by_name
from darknet.common.polygons import Task, areas, smallest_rectangles, unpadded
from darknet.common.shape import Size
from darknet.data.box_set import classes_used, read_box_set
from darknet.formats.class_names import names_text, one_name_per_class
from darknet.formats.coco import Annotation, CocoFile, annotations_of, has_shape, outline_of, usual_category_ids
from darknet.formats.data_file import DataFile, data_line
from darknet.formats.files import reading
from darknet.formats.labels import label_decimals, label_row
from darknet.formats.output_file import write_text, writing
from darknet.formats.paths import distinct_stems, files_under
from darknet.formats.picture_list import PICTURE_SUFFIXES
from darknet.formats.voc import read_voc
from darknet.media.orientation import Edges, stored_form
from darknet.media.pictures import read_ahead, read_picture, size_of_picture

_LONGEST_STEM = 240  # bytes


class Item(NamedTuple):
    origin: str  # for messages
    picture: Path
    size: tuple[float, float] | None
    annotations: Sequence[Annotation]
    keypoint_names: Sequence[str] = ()


def _one_file(paths: list[Path]) -> bool:
    """Whether all paths are the same file: through a link, or where `images` also opens `Images`, as on macOS."""
    try:
        return bool(paths) and all(path.samefile(paths[0]) for path in paths)
    except OSError:
        return False


class _Pictures:
    """Finds pictures in the folder that was named, or else beside the labels."""

    def __init__(self, labels: Path, named: Path | None) -> None:
        near = [parent / name for parent in (labels, labels.absolute().parent) for name in ("JPEGImages", "images")]
        self.folders = [named] if named else [folder for folder in (labels, *near) if folder.is_dir()]
        self._by_stem: dict[tuple[Path | None, str], list[Path]] = {}  # in one folder, or with None in any
        self._by_ending: dict[tuple[str, ...], list[Path]] = {}
        for path in dict.fromkeys(path.absolute() for folder in self.folders for path in files_under(folder)):
            if path.suffix.lower() in PICTURE_SUFFIXES:
                for folder in (path.parent, None):
                    self._by_stem.setdefault((folder, path.stem), []).append(path)
                for start in range(len(path.parts)):
                    self._by_ending.setdefault(path.parts[start:], []).append(path)

    def find(self, name: str, near: Path | None = None) -> Path | None:
        """The picture with this name's stem, or None if there is none or it is ambiguous.

        Of several, one beside `near` is preferred, and then one whose path ends with `name`.
        """
        wanted = Path(name.replace("\\", "/"))
        beside = self._by_stem.get((near.absolute().parent, wanted.stem), []) if near else []
        choices = (
            beside,
            [path for path in beside if path.name == wanted.name],
            self._by_stem.get((None, wanted.stem), []),
            self._by_ending.get(wanted.parts, []),
        )
        return next((paths[0] for paths in choices if _one_file(paths)), None)


def _report_missing(items: list[Item], missing: list[str], pictures: _Pictures, source: Path) -> None:
    if not items:
        folders = ", ".join(map(str, pictures.folders))
        raise DarknetError(f"none of its pictures is in {folders}; name their folder with -images", source)
    warn_once_for("left out labels whose picture is not found, or not once", missing)


def _voc_paths(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    paths = [path for path in files_under(source) if path.suffix.lower() == ".xml"]
    if not paths:
        raise DarknetError("this folder has no VOC .xml file", source)
    return sorted(paths)


def read_voc_set(source: Path, images: Path | None, names: list[str] | None) -> tuple[list[Item], list[str]]:
    files = {path: read_voc(path) for path in _voc_paths(source)}
    pictures = _Pictures(source if source.is_dir() else source.parent, images)
    names = names or sorted({one.name for file in files.values() for one in file.objects})
    numbers = {name: index for index, name in enumerate(names)}
    items, missing = [], []
    for path, file in files.items():
        if unknown := [one.name for one in file.objects if one.name not in numbers]:
            raise DarknetError(f"the class {unknown[0]} is not among the names{suggestion(unknown[0], names)}", path)
        boxes = [Annotation(numbers[one.name], one.box, 0, one.difficult) for one in file.objects]
        # The XML's own name comes first: <filename> goes stale when pictures are renamed.
        own_name = path.stem + (Path(file.picture).suffix or ".jpg")
        if picture := pictures.find(own_name, path) or pictures.find(file.picture, path):
            items.append(Item(str(path), picture, file.size, boxes))
        else:
            missing.append(str(path))
    _report_missing(items, missing, pictures, source)
    return items, names


def read_coco_set(source: Path, images: Path | None, names: list[str] | None) -> tuple[list[Item], list[str]]:
    coco = CocoFile(source, names or [])
    pictures = _Pictures(source.parent, images)
    items, missing = [], []
    for one in coco.images:
        origin = f"{source}: {one.file_name}"
        if picture := pictures.find(one.file_name):
            items.append(Item(origin, picture, one.size, one.annotations, coco.keypoint_names))
        else:
            missing.append(origin)
    _report_missing(items, missing, pictures, source)
    return items, coco.names


def _frame_of_boxes(item: Item, faults: dict[str, list[str]]) -> tuple[tuple[float, float], Callable[[Edges], Edges]]:
    """The size that the boxes are measured against, and how they get from there to the upright picture."""
    stored = stored_form(item.picture)
    size = item.size or (stored.upright_size if stored else size_of_picture(read_picture(item.picture)))
    if stored is None or not item.annotations:
        return size, lambda edges: edges

    def has_shape_of(other: Size) -> bool:
        return math.isclose(size[0] * other[1], size[1] * other[0], rel_tol=0.02)

    case = f"{item.origin}: {size[0]:g} x {size[1]:g}, for {item.picture.name}"
    if has_shape_of(stored.size) and not has_shape_of(stored.upright_size):
        faults.setdefault("turned boxes that were drawn before their picture's EXIF rotation", []).append(case)
        return size, stored.upright_edges
    if not has_shape_of(stored.upright_size):
        faults.setdefault("labels state a size of another shape than their picture's; check them", []).append(case)
    elif stored.orientation != 1 and (has_shape_of(stored.size) or not item.size):
        doubt = "pictures are turned by their EXIF tag; check that their boxes were drawn on the upright picture"
        faults.setdefault(doubt, []).append(case)
    return size, lambda edges: edges


def _points_of(one: Annotation, task: Task) -> NDArray[np.float64]:
    """In pixels: the keypoints with their visibility, the outline, or the rotated box's corners."""
    if task in ("boxes", "keypoints"):
        return np.array(one.keypoints if task == "keypoints" else [], float).reshape(-1, 3)
    outline = outline_of(one)
    return (outline if task == "masks" or len(outline) == 4 else smallest_rectangles(outline[None])[0]).astype(float)


def _rows(item: Item, faults: dict[str, list[str]], task: Task) -> Iterator[str]:
    (width, height), upright = _frame_of_boxes(item, faults)
    decimals = label_decimals((width, height))
    for one in item.annotations:
        label, (x, y, w, h), _, ignored, *_ = one
        edges = upright((x / width, y / height, (x + w) / width, (y + h) / height))
        left, top, right, bottom = (min(max(edge, 0), 1) for edge in edges)
        if ignored or min(right - left, bottom - top) < 2 * 10**-decimals:
            kind = "that are marked difficult or crowd" if ignored else "that have no area inside their picture"
            faults.setdefault(f"left out boxes {kind}", []).append(f"{item.origin}: {x:g}, {y:g}, {w:g} x {h:g}")
        elif task != "boxes" and not has_shape(one, task):
            faults.setdefault(f"left out boxes that have nothing for the task {task}", []).append(item.origin)
        else:
            box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            points = _points_of(one, task)
            for point in points:
                point[:2] = upright(tuple(np.tile(point[:2] / (width, height), 2)))[:2]
            yield label_row(label, [*box * (task in ("boxes", "keypoints")), *points.ravel()], decimals)


def _is_copy(target: Path, source: Path) -> bool:
    return target.exists() and (target.samefile(source) or filecmp.cmp(target, source, shallow=False))


def _place(source: Path, target: Path) -> None:
    if not _is_copy(target, source):
        with reading(source, "picture") as file, writing(target) as copy:
            shutil.copyfileobj(file, copy)


def _plain_stem(picture: Path) -> str:
    """The picture's stem, without control characters or backslashes, and short enough for a file's name."""
    stem = re.sub(r"[\x00-\x1f\\]", "_", picture.stem)
    return os.fsencode(stem)[:_LONGEST_STEM].decode(errors="ignore") or "picture"


def _split(lines: list[str], valid_share: float, seed: int) -> dict[str, list[str]]:
    """Splits the lines at random into "train" and "valid". A set that would be empty is left out."""
    photo_of = {line: line.partition(".rf.")[0] for line in lines}  # Roboflow's variants of one photo stay together
    photos = list(dict.fromkeys(photo_of.values()))
    chosen = set(random.Random(seed).sample(photos, round(valid_share * len(photos))))
    train = [line for line in lines if photo_of[line] not in chosen]
    valid = [line for line in lines if photo_of[line] in chosen]
    return {key: own for key, own in (("train", train), ("valid", valid)) if own}


def _refuse_to_overwrite(texts: dict[Path, str], copies: dict[Path, Path], overwrite: bool) -> None:
    """Raises DarknetError if a file with other contents would be replaced without `overwrite`, or a source picture
    would.

    Files with the same contents, as an interrupted conversion leaves them, are fine.
    """
    foreign = [path for path, source in copies.items() if path.exists() and not _is_copy(path, source)]
    other_texts = [
        path
        for path, text in texts.items()
        if path.exists() and path.read_bytes() != text.encode(errors="surrogateescape")
    ]
    if not overwrite and (taken := other_texts + foreign):
        raise DarknetError("this file exists; choose another -out, or pass -overwrite", taken[0])
    if endangered := {path.resolve() for path in foreign} & {path.resolve() for path in copies.values()}:
        raise DarknetError("another picture would replace this one; choose another -out", endangered.pop())


def write_darknet_set(
    items: list[Item], names: list[str], out: Path, valid_share: float, seed: int, overwrite: bool, task: Task = "boxes"
) -> dict[str, int]:
    """Writes pictures, labels, lists and obj.data into `out`, and returns each set's count of pictures.

    All checks come before the first file is written.
    """
    faults: dict[str, list[str]] = {}
    texts: dict[Path, str] = {}
    copies: dict[Path, Path] = {}  # each one's source
    for item, stem in zip(items, distinct_stems(_plain_stem(item.picture) for item in items), strict=True):
        copies[out / "images" / f"{stem}{item.picture.suffix}"] = item.picture
        texts[out / "labels" / f"{stem}.txt"] = "".join(_rows(item, faults, task))
    if not any(texts.values()):
        causes = "".join(f"; {summary}, such as {cases[0]}" for summary, cases in faults.items())
        raise DarknetError(f"these labels hold no usable box{causes}")
    root = out.resolve()  # a relative path would be looked for in the working folder first
    sets = _split(sorted(f"{root / 'images' / path.name}\n" for path in copies), valid_share, seed)
    texts |= {out / f"{key}.txt": "".join(own) for key, own in sets.items()}
    entries = {"classes": len(names), **{key: root / f"{key}.txt" for key in sets}, "names": root / "obj.names"}
    if task == "keypoints":
        count = max(len(one.keypoints or ()) for item in items for one in item.annotations) // 3
        entries |= {"kpt_shape": f"{count},3"}
        entries |= (
            {"flip_idx": ",".join(map(str, order))} if (order := mirror_order_by_name(items[0].keypoint_names)) else {}
        )
    texts[out / "obj.names"] = names_text(names)
    texts[out / "obj.data"] = "".join(data_line(key, value) for key, value in entries.items())  # last: it means done

    _refuse_to_overwrite(texts, copies, overwrite)
    for target, source in copies.items():
        _place(source, target)
    for path, text in texts.items():
        write_text(path, text)
    for summary, cases in faults.items():
        warn_once_for(summary, cases)
    return {key: len(own) for key, own in sets.items()}


def _coco_fields(one: Annotation) -> dict[str, object]:
    box = [round(value, 2) for value in one.box]
    fields = {"bbox": box, "area": round(one.area if one.keypoints else box[2] * box[3], 2), "iscrowd": 0}
    if one.segmentation:
        outline = unpadded(np.reshape(one.segmentation, (-1, 2)))
        fields |= {
            "segmentation": [outline.round(2).ravel().tolist()],
            "area": round(float(areas(outline[None])[0]), 2),
        }
    if one.keypoints:
        keypoints = np.reshape(one.keypoints, (-1, 3))
        keypoints = keypoints * (keypoints[:, 2:] > 0) * (1, 1, 2)
        fields |= {"keypoints": keypoints.round(2).ravel().tolist(), "num_keypoints": int((keypoints[:, 2] > 0).sum())}
    return fields


def as_coco(data: DataFile, key: str, task: Task = "boxes") -> str:
    """One of the data's lists as COCO JSON text. File names are relative to the pictures' common folder."""
    given, classes = data.listed_names(), data.class_count()
    samples = read_box_set(data, key, classes, task)
    classes = classes or classes_used(samples)
    names = one_name_per_class(given, classes)
    ids = usual_category_ids(classes)
    try:
        root = os.path.commonpath([sample.picture.path.absolute().parent for sample in samples])
    except ValueError:
        raise DarknetError(f"the pictures of {key} lie on several drives; move them to one", data.path) from None
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for sample, pixels in zip(samples, read_ahead(sample.picture for sample in samples), strict=True):
        if isinstance(pixels, DarknetError):
            warn(f"left out: {pixels}")
            continue
        height, width = pixels.shape[:2]
        name = sample.picture.path.absolute().relative_to(root).as_posix()
        images.append({"id": len(images) + 1, "file_name": name, "width": width, "height": height})
        for one in annotations_of(sample.objects, (width, height)):
            place = {"id": len(annotations) + 1, "image_id": len(images), "category_id": ids[one.label]}
            annotations.append(place | _coco_fields(one))
    categories = [{"id": number, "name": name} for number, name in zip(ids, names, strict=True)]
    return json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}) + "\n"
