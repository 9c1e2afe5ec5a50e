"""Pascal VOC's XML: one file for each picture."""

import math
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from darknet.common.errors import DarknetError
from darknet.formats.files import read_lines


class VocObject(NamedTuple):
    name: str
    box: tuple[float, ...]  # left, top, width, height, in pixels
    difficult: bool


class VocFile(NamedTuple):
    picture: str
    size: tuple[float, float] | None
    objects: list[VocObject]


def _text(parent: ElementTree.Element, key: str) -> str:
    return (parent.findtext(key) or "").strip()


def _number(parent: ElementTree.Element, key: str, path: Path) -> float:
    text = _text(parent, key)
    try:
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    except ValueError:
        pass
    raise DarknetError(f"{key} is {text!r}, which is not a number" if text else f"an object has no {key}", path)


def read_voc(path: Path) -> VocFile:
    """Corners are taken as pixels' edges, as labelling tools write them. An object's parts are not objects."""
    text = "\n".join(read_lines(path, "VOC file")).encode("utf-8", "surrogateescape")
    if b"<!ENTITY" in text:
        raise DarknetError("this XML defines entities, which VOC files do not; remove them", path)
    try:
        root = ElementTree.fromstring(text.decode("utf-8").lstrip())
    except UnicodeDecodeError:
        raise DarknetError("this XML is not in UTF-8; save it as that", path) from None
    except ElementTree.ParseError as error:
        raise DarknetError(f"this is not valid XML: {str(error).partition(':')[0]}", path, error.position[0]) from None
    if root.tag != "annotation":
        raise DarknetError(f"this XML starts with <{root.tag}>, where VOC's has <annotation>", path)
    objects = []
    for one in root.findall("object"):
        left, top, right, bottom = (_number(one, f"bndbox/{key}", path) for key in ("xmin", "ymin", "xmax", "ymax"))
        if not (name := " ".join(_text(one, "name").split())):
            raise DarknetError("an object has no name", path)
        objects.append(VocObject(name, (left, top, right - left, bottom - top), _text(one, "difficult") == "1"))
    w, h = (_number(root, key, path) if _text(root, key) else 0 for key in ("size/width", "size/height"))
    return VocFile(_text(root, "filename"), (w, h) if min(w, h) > 0 else None, objects)
