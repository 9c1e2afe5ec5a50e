"""Label Studio's JSON and JSON-MIN: a task for each picture, with lengths in per cent of its sides."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from darknet.formats.documents import reading_part, stated_size, xml_text
from darknet.formats.picture_list import PICTURE_SUFFIXES
from darknet.formats.regions import Drawn, Region, as_turned_box, ellipse, region, turned_box

_LOCAL_FILES = "/data/local-files/?d="
_TAGS = {"box": "RectangleLabels", "polygon": "PolygonLabels", "point": "KeyPointLabels"}


def _file_name(data: Any) -> str:
    """From the picture's URL."""
    texts = (own.rpartition("?d=")[2].partition("?")[0] for own in data.values() if isinstance(own, str))
    name = next((unquote(own) for own in texts if Path(own).suffix.lower() in PICTURE_SUFFIXES), None)
    if name is None:
        raise KeyError("image")
    return name


def own_name(file_name: str) -> str:
    """An uploaded picture's name, without the eight hex digits that Label Studio puts before it."""
    return re.sub(r"^[0-9a-f]{8}-", "", Path(file_name).name)


def _label(value: Any) -> Any:
    return next((own[0] for key, own in value.items() if key.endswith("labels") and own), None)


def _region(result: Any, size: tuple[float, float]) -> Region:
    value, unit = result["value"], np.divide(size, 100)
    label, degrees, group = _label(value) or result["from_name"], float(value.get("rotation") or 0), result.get("id")
    if "points" in value or "x" not in value:
        return region("polygon", label, np.reshape(value.get("points", []), (-1, 2)) * unit, group)
    place = unit * (value["x"], value["y"])
    if "radiusX" in value:
        return region("polygon", label, ellipse(place, unit * (value["radiusX"], value["radiusY"]), degrees), group)
    if "height" not in value:
        return region("point", label, place, result.get("parentID"))
    corners = turned_box((0, 0), unit * (value["width"], value["height"]), degrees)
    corners += place - corners[0]  # it turns around its top left corner
    return region("rotated", label, corners, group) if degrees else region("box", label, corners[::2], group)


def _results(task: Any) -> list[Any] | None:
    """Those of a task's annotation, or None if nobody has made one. A prediction is no label."""
    if "data" not in task:  # JSON-MIN
        lists = {key: own for key, own in task.items() if isinstance(own, list)}
        values = [(key, one) for key, own in lists.items() for one in own if isinstance(one, dict)]
        results = [one | {"value": one, "from_name": key} for key, one in values if "original_width" in one]
        return results if results or task.get("annotation_id") else None
    made = [own for own in task.get("annotations") or task.get("completions") or () if not own.get("was_cancelled")]
    if not made:
        return None
    results = next((own for own in made if own.get("ground_truth")), made[-1])["result"]
    results = [own for own in results if {"x", "points", "rle"} & own.get("value", {}).keys()]
    labelled = {own.get("id") for own in results if _label(own["value"])}  # a Labels tag repeats its region
    return [own for own in results if _label(own["value"]) or own.get("id") not in labelled]


def read_label_studio(tasks: Sequence[Any], path: Path) -> list[Drawn]:
    pictures = []
    for index, task in enumerate(tasks):
        with reading_part(path, f"task {index + 1}", "Label Studio"):
            if (results := _results(task)) is not None:
                sizes = (stated_size(own.get("original_width"), own.get("original_height")) for own in results)
                size = next(filter(None, sizes), (100, 100) if results else None)
                regions = [_region(own, size) for own in results if size]
                pictures.append(Drawn(_file_name(task.get("data", task)), size, regions))
    return pictures


def _result(own: Region, index: int, size: tuple[float, float]) -> dict[str, Any]:
    unit, kind = np.divide(size, 100), "box" if own.kind == "rotated" else own.kind
    corner, sides, degrees = own.points[0], np.ptp(own.points, axis=0), 0.0
    if own.kind == "rotated" and (box := as_turned_box(own.points)):
        corner, sides, degrees = turned_box(*box)[0], box[1], box[2]
    (x, y), (width, height) = corner / unit, sides / unit
    value: Any = {
        "box": {"x": x, "y": y, "width": width, "height": height, "rotation": degrees},
        "polygon": {"points": (own.points / unit).round(5).tolist(), "closed": True},
        "point": {"x": x, "y": y, "width": 0.5},
    }[kind]
    names = {"id": f"object{own.group}" if own.group and kind != "point" else f"region{index}"}
    names |= {"parentID": f"object{own.group}"} if kind == "point" else {}
    tag = {"type": _TAGS[kind].lower(), "from_name": kind, "to_name": "image"}
    picture = {"original_width": size[0], "original_height": size[1], "image_rotation": 0}
    return names | tag | picture | {"value": value | {tag["type"]: [own.label]}}


def label_studio_text(pictures: Sequence[Drawn], folder: str, is_model_made: bool) -> str:
    """`folder` holds the pictures, and is named from Label Studio's document root."""
    tasks = []
    for picture in pictures:
        made = {"result": [_result(own, index, picture.size or (1, 1)) for index, own in enumerate(picture.regions)]}
        labels = (
            {"predictions": [made | {"model_version": "darknet-torch"}]} if is_model_made else {"annotations": [made]}
        )
        url = _LOCAL_FILES + quote(f"{folder}/{picture.file_name}", errors="surrogateescape")
        tasks.append({"data": {"image": url}, **labels})
    return json.dumps(tasks) + "\n"


def interface_text(names: Sequence[str], keypoint_names: Sequence[str]) -> str:
    """The labelling interface that a project needs for those tasks."""
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    for kind, labels in (("box", names), ("point", keypoint_names) if keypoint_names else ("polygon", names)):
        control = SubElement(view, _TAGS[kind], name=kind, toName="image")
        control.extend(Element("Label", value=label) for label in labels)
    return xml_text(view)
