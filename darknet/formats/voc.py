"""Pascal VOC's XML: one file for each picture."""

import math
from pathlib import Path
from xml.etree import ElementTree

from darknet.common.errors import DarknetError
from darknet.formats.documents import stated_size
from darknet.formats.regions import Drawn, region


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


def read_voc(root: ElementTree.Element, path: Path) -> Drawn:
    """Corners are taken as pixels' edges, as labelling tools write them. An object's parts are not objects."""
    regions = []
    for one in root.findall("object"):
        left, top, right, bottom = (_number(one, f"bndbox/{key}", path) for key in ("xmin", "ymin", "xmax", "ymax"))
        if not (name := _text(one, "name")):
            raise DarknetError("an object has no name", path)
        box = region("box", name, [left, top, right, bottom])
        regions.append(box._replace(is_difficult=_text(one, "difficult") == "1"))
    sides = (_number(root, key, path) if _text(root, key) else 0 for key in ("size/width", "size/height"))
    return Drawn(_text(root, "filename"), stated_size(*sides), regions)
