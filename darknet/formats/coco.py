"""COCO's JSON of images, categories and annotations."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet.common.choices import Task
from darknet.common.errors import DarknetError, warn_once_for
from darknet.common.objects import Objects
from darknet.common.polygons import areas, bridged, outline_of_mask, smallest_rectangles, unpadded
from darknet.common.shape import Size
from darknet.formats.class_names import are_numbers, is_respelt, positions_in
from darknet.formats.documents import read_json, reading_part, stated_size
from darknet.formats.picture_list import Listed

COCO_IDS = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_BODY_SHARE = 0.53  # of a box: the usual stand-in for an object's area in OKS


def usual_category_ids(classes: int) -> Sequence[int]:
    """COCO's own for its 80 classes, or else counted from 1."""
    return COCO_IDS if classes == len(COCO_IDS) else range(1, classes + 1)


class Annotation(NamedTuple):
    label: int  # the network's class
    box: tuple[float, ...]  # left, top, width, height, in pixels
    area: float
    crowd: bool
    segmentation: Any = None  # COCO's polygons or RLE
    keypoints: Any = None  # x, y and visibility of each in turn


def annotations_of(boxes: Objects, size: Size, crowd: bool = False) -> list[Annotation]:
    sides = boxes.sides.astype(float) * size
    rows = np.concatenate([boxes.centres.astype(float) * size - sides / 2, sides], 1).tolist()
    labels = boxes.class_id.tolist()
    plain = [Annotation(label, tuple(box), box[2] * box[3], crowd) for box, label in zip(rows, labels, strict=True)]
    if boxes.points is None:
        return plain
    points = boxes.points.astype(float) * size
    if boxes.visibility is None:
        return [one._replace(segmentation=[own.ravel().tolist()]) for one, own in zip(plain, points, strict=True)]
    pairs = zip(plain, np.dstack([points, boxes.visibility]), strict=True)
    return [one._replace(keypoints=own.ravel().tolist(), area=_BODY_SHARE * one.area) for one, own in pairs]


def has_shape(truth: Annotation, task: Task) -> bool:
    return (truth.keypoints if task == "keypoints" else truth.segmentation) is not None


def polygons_of(truth: Annotation) -> list[Any]:
    """Its segmentation's, or else its box."""
    left, top, w, h = truth.box
    own = [part for part in truth.segmentation if len(part) > 5] if isinstance(truth.segmentation, list) else []
    return own or [[left, top, left + w, top, left + w, top + h, left, top + h]]


def outline_of(truth: Annotation) -> NDArray[Any]:
    """(points, 2), in pixels. Bridges join the parts of its polygons, or of its RLE."""
    if isinstance(encoded := truth.segmentation, dict):
        from faster_coco_eval.core import mask as rle

        packed = rle.frPyObjects(encoded, *encoded["size"]) if isinstance(encoded["counts"], list) else encoded
        if len(outline := outline_of_mask(rle.decode(packed))):
            return outline
    return bridged([np.reshape(own, (-1, 2)) for own in polygons_of(truth)])


def rotated_box_of(truth: Annotation) -> NDArray[Any]:
    """(4, 2), in pixels: its outline if that has four corners, or else the smallest rectangle around it."""
    outline = outline_of(truth)
    return outline if len(outline) == 4 else smallest_rectangles(outline[None])[0]


def _shapes(entry: Any) -> tuple[Any, Any]:
    """An annotation's segmentation and keypoints. Raises ValueError, TypeError or KeyError for a wrong form."""
    segmentation, keypoints = entry.get("segmentation") or None, entry.get("keypoints") or None
    if isinstance(segmentation, dict):
        _, _, _ = *map(int, segmentation["size"]), len(segmentation["counts"])
    elif segmentation:
        parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
        segmentation = [own[: len(own) // 2 * 2] for own in parts if math.isfinite(sum(own))]
    return segmentation, keypoints if keypoints and len(keypoints) % 3 == 0 and math.isfinite(sum(keypoints)) else None


class Annotated(NamedTuple):
    id: int | str
    size: tuple[float, float] | None
    annotations: list[Annotation]
    file_name: str


def _key(number: Any) -> str:
    """One id may be written as 1, 1.0 and "1" in the same file."""
    return str(number).removesuffix(".0")


def _category_ids(categories: dict[Any, str], names: Sequence[str], path: Path) -> list[Any]:
    """Each class's category: by name, else by COCO's own numbering, else in the order of the ids."""
    ids = sorted(categories)
    own_names = [categories[number].strip() for number in ids]
    positions = positions_in(names, own_names)
    if None not in positions:
        return [ids[position] for position in positions if position is not None]
    if len(names) == len(COCO_IDS) and set(categories) <= set(COCO_IDS):
        return COCO_IDS
    if is_respelt(names, own_names) or (len(ids) == len(names) and (are_numbers(names) or set(positions) == {None})):
        return ids
    missing = names[positions.index(None)]
    counts = f"has {len(categories)} categories for {len(names)} classes"
    raise DarknetError(f"{counts}, and none is called {missing}; make the names agree", path)


def _categories(content: Any) -> dict[Any, str]:
    """The names by id, without Roboflow's root category, which only groups the others and has no objects."""
    listed = content["categories"]
    groups = {str(category.get("supercategory")) for category in listed if category.get("supercategory") != "none"}
    roots = {_key(own["id"]) for own in listed if own.get("supercategory") == "none" and str(own["name"]) in groups}
    roots -= {_key(entry.get("category_id")) for entry in content["annotations"] if roots and isinstance(entry, dict)}
    return {own["id"]: str(own["name"]) for own in listed if _key(own["id"]) not in roots}


class CocoFile:
    """`names` are the network's classes. None merges all categories into one, and [] takes them as they are."""

    def __init__(self, path: Path, names: Sequence[str] | None, content: Any = None) -> None:
        """`content` is the file's JSON, if that has been read already."""
        self.path, content = path, content or read_json(path)
        with reading_part(path, "the file", "COCO"):
            images, annotations, _ = (list(content[key]) for key in ("images", "annotations", "categories"))
            info = content.get("info")
        self.task = info.get("task") if isinstance(info, dict) else None  # which our own files state
        with reading_part(path, "a category", "COCO"):
            labels = self._read_categories(content, names)
        self._read_images(images)
        self._read_annotations(annotations, labels)

    def _read_categories(self, content: Any, names: Sequence[str] | None) -> dict[str, int | None]:
        """Returns each category's class, by its id. That is None if the network lacks it."""
        categories = _categories(content)
        keypoints = max((own.get("keypoints") or () for own in content["categories"]), key=len, default=())
        self.keypoint_names = list(map(str, keypoints))
        first_ids = {name: number for number, name in sorted(categories.items(), reverse=True)}
        self.category_ids = _category_ids(categories, names, self.path) if names else sorted(first_ids.values())
        self.names = list(names or (categories[number] for number in self.category_ids))
        labels = {_key(number): 0 if names is None else index for index, number in enumerate(self.category_ids)}
        return {  # categories of one name are one class
            _key(number): labels.get(_key(number), labels.get(_key(first_ids[name])))
            for number, name in categories.items()
        }

    def _read_images(self, entries: Sequence[Any]) -> None:
        self._by_ending: dict[tuple[str, ...], list[Annotated]] = {}  # of the path, without its suffix
        self._by_stem: dict[str, list[Annotated]] = {}
        self._by_id: dict[str, Annotated] = {}
        for index, entry in enumerate(entries):
            with reading_part(self.path, f"images[{index}]", "COCO"):
                size = stated_size(entry.get("width"), entry.get("height"))
                name = Path(str(entry.get("file_name", entry["id"])).replace("\\", "/"))
            self._by_id[_key(entry["id"])] = image = Annotated(entry["id"], size, [], name.as_posix())
            self._by_stem.setdefault(name.stem, []).append(image)
            self._by_ending.setdefault((*name.parent.parts, name.stem), []).append(image)
        self.images = list(self._by_id.values())

    def _read_annotations(self, entries: Sequence[Any], labels: Mapping[str, int | None]) -> None:
        orphans = []
        for index, entry in enumerate(entries):
            with reading_part(self.path, place := f"annotations[{index}]", "COCO"):
                left, top, w, h = box = tuple(map(float, entry["bbox"]))
                if not math.isfinite(left + top + w + h):
                    raise ValueError
                category, image = _key(entry["category_id"]), self._by_id.get(_key(entry["image_id"]))
                if image is None or category not in labels:
                    orphans.append(f"{self.path}: {place}")
                elif (label := labels[category]) is not None:
                    area, crowd = float(entry.get("area", w * h)), bool(int(entry.get("iscrowd") or 0))
                    image.annotations.append(Annotation(label, box, area, crowd, *_shapes(entry)))
        warn_once_for("skipped annotations whose image or category is not in their file", orphans)

    def of(self, picture: Listed) -> Annotated:
        """By the file's name, with its folders where that is not enough, or by the number that the name is."""
        parts = (*picture.path.absolute().parent.parts, picture.path.stem)
        found = self._by_stem.get(picture.path.stem, [])
        if len(found) > 1:
            found = next(filter(None, (self._by_ending.get(parts[start:]) for start in range(len(parts)))), [])
        if len(found) > 1:
            found = [image for image in found if Path(image.file_name).name == picture.path.name]
        image = found[0] if len(found) == 1 else self._by_id.get(picture.path.stem.lstrip("0") or "0")
        if image is None:
            cause = f"{picture.name} is not among the images of {self.path}, or not once"
            raise DarknetError(cause, picture.source, picture.line)
        return image


def _fields(one: Annotation) -> dict[str, object]:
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


def coco_text(
    pictures: Sequence[tuple[str, Size, Objects]], names: Sequence[str], keypoint_names: Sequence[str], task: Task
) -> str:
    """Each picture comes with its file's name and its size."""
    ids, images, annotations = usual_category_ids(len(names)), [], list[dict[str, object]]()
    for number, (name, size, objects) in enumerate(pictures, 1):
        images.append({"id": number, "file_name": name, "width": size[0], "height": size[1]})
        for one in annotations_of(objects, size):
            place = {"id": len(annotations) + 1, "image_id": number, "category_id": ids[one.label]}
            annotations.append(place | _fields(one))
    keypoints = {"keypoints": list(keypoint_names), "skeleton": []} if keypoint_names else {}
    categories = [{"id": number, "name": name, **keypoints} for number, name in zip(ids, names, strict=True)]
    content = {"info": {"task": task}, "images": images, "annotations": annotations, "categories": categories}
    return json.dumps(content) + "\n"
