"""CVAT's XML, version 1.1: one file for a job, a task or a project."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from darknet.common.limits import MAX_VALUES
from darknet.common.polygons import outline_of_mask
from darknet.formats.documents import reading_part, stated_size, xml_text
from darknet.formats.regions import Drawn, Region, as_turned_box, ellipse, region, turned_box

_EDGES = ("xtl", "ytl", "xbr", "ybr")


def _numbers(shape: Element, *keys: str) -> list[float]:
    return [float(shape.attrib[key]) for key in keys]


def _points(shape: Element) -> list[list[str]]:
    return [pair.split(",") for pair in shape.attrib["points"].split(";")]


def _is_shown(shape: Element) -> bool:
    return shape.get("outside") != "1" and shape.tag not in ("tag", "attribute")


def _regions(shape: Element, label: str, group: object, has_box: bool) -> Iterator[Region]:
    """`has_box` says whether its group has a box."""
    degrees = float(shape.get("rotation", 0))
    if shape.tag == "box":
        edges = np.reshape(_numbers(shape, *_EDGES), (2, 2))
        corners = turned_box(edges.mean(0), edges[1] - edges[0], degrees) if "rotation" in shape.attrib else edges
        yield region("rotated" if len(corners) == 4 else "box", label, corners, group)
    elif shape.tag == "polygon":
        yield region("polygon", label, _points(shape), group)
    elif shape.tag == "ellipse":
        yield region(
            "polygon", label, ellipse(_numbers(shape, "cx", "cy"), _numbers(shape, "rx", "ry"), degrees), group
        )
    elif shape.tag == "mask":  # runs of 0 and of 1 in turn, row by row
        runs, width = np.array(shape.attrib["rle"].split(","), np.uint32), int(shape.attrib["width"])
        if runs.sum() > MAX_VALUES:
            raise ValueError
        mask = np.repeat(np.arange(len(runs)) % 2 > 0, runs).reshape(-1, width)
        yield region("polygon", label, outline_of_mask(mask) + _numbers(shape, "left", "top"), group)
    elif shape.tag == "skeleton":
        group = group if has_box else shape
        points = [region("point", own.attrib["label"], _points(own), group) for own in shape if _is_shown(own)]
        yield from points
        if points and not has_box:
            yield region("box", label, np.concatenate([own.points + side for own in points for side in (-1, 1)]), group)
    elif shape.tag == "points":
        places = _points(shape)
        for index, place in enumerate(places):
            yield region("point", f"{label}_{index}" if len(places) > 1 else label, place, group)
    else:
        yield region("other", label, [], group)


def _regions_in(shapes: Sequence[Element]) -> list[Region]:
    groups = [None if own.get("group_id", "0") == "0" else own.get("group_id") for own in shapes]
    boxed = {group for own, group in zip(shapes, groups, strict=True) if own.tag == "box" and group}
    pairs = ((own, group) for own, group in zip(shapes, groups, strict=True) if _is_shown(own))
    return [one for own, group in pairs for one in _regions(own, own.attrib["label"], group, group in boxed)]


def read_cvat(root: Element, path: Path) -> tuple[list[Drawn], list[str]]:
    """The pictures, and all the labels in their order. A video's frames are named as CVAT's export names them."""
    pictures, frames = [], defaultdict[int, list[Element]](list)
    for image in root.findall("image"):
        with reading_part(path, f"the image {image.get('name')}", "CVAT"):
            size = stated_size(image.get("width"), image.get("height"))
            pictures.append(Drawn(image.attrib["name"], size, _regions_in(list(image)), image.get("subset", "")))
    with reading_part(path, "a track", "CVAT"):
        for track in root.findall("track"):
            for shape in track:
                shape.attrib = track.attrib | shape.attrib
                frames[int(shape.attrib["frame"])].append(shape)
        pictures += [Drawn(f"frame_{number:06}.png", None, _regions_in(own)) for number, own in sorted(frames.items())]
    labels = (own for own in root.findall("meta/*/labels/label") if own.findtext("type") != "tag")
    return pictures, [name for own in labels if (name := " ".join(own.findtext("name", "").split()))]


def _shape(own: Region) -> tuple[str, dict[str, str]]:
    if own.kind in ("point", "polygon"):
        tag = "points" if own.kind == "point" else "polygon"
        return tag, {"points": ";".join(f"{x:.2f},{y:.2f}" for x, y in own.points)}
    edges, turn = own.points, {}
    if own.kind == "rotated" and (box := as_turned_box(own.points)):
        edges, turn = box[0] + np.outer((-0.5, 0.5), box[1]), {"rotation": f"{box[2]:.4f}"}
    return "box", {key: f"{value:.2f}" for key, value in zip(_EDGES, edges.ravel(), strict=True)} | turn


def cvat_text(pictures: Sequence[Drawn], labels: Sequence[str], is_model_made: bool) -> str:
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    SubElement(task, "size").text, SubElement(task, "mode").text = str(len(pictures)), "annotation"
    listed = SubElement(task, "labels")
    for name in labels:
        label = SubElement(listed, "label")
        SubElement(label, "name").text, SubElement(label, "type").text = name, "any"
        SubElement(label, "attributes")
    for number, picture in enumerate(pictures):
        width, height = map(str, picture.size or (0, 0))
        image = SubElement(root, "image", id=str(number), name=picture.file_name, width=width, height=height)
        for own in picture.regions:
            tag, place = _shape(own)
            about = {"label": own.label, "source": "auto" if is_model_made else "file", "occluded": "0", "z_order": "0"}
            SubElement(image, tag, about | place | ({"group_id": str(own.group)} if own.group else {}))
    return '<?xml version="1.0" encoding="utf-8"?>\n' + xml_text(root)
