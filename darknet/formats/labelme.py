"""labelme's JSON: one file beside each picture."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np

from darknet.common.polygons import outline_of_mask
from darknet.formats.documents import reading_part, stated_size
from darknet.formats.regions import Drawn, Kind, Region, ellipse, region

_KINDS: dict[str, Kind] = {"rectangle": "box", "polygon": "polygon", "point": "point"}
_KINDS |= {"oriented_rectangle": "rotated", "rotation": "rotated"}  # the second is X-AnyLabeling's
_KINDS |= {"line": "other", "linestrip": "other", "points": "other"}
_WRITTEN = {"box": "rectangle", "point": "point"}  # a rotated box is written as a polygon, which every version opens


def _region(shape: Any) -> Region:
    kind, points = (shape.get("shape_type") or "polygon").strip().lower(), np.array(shape["points"], float)
    if kind == "circle":
        kind, points = "polygon", ellipse(points[0], [np.linalg.norm(points[1] - points[0])] * 2)
    elif kind == "mask":
        import cv2

        mask = cv2.imdecode(np.frombuffer(base64.b64decode(shape["mask"]) or b"?", np.uint8), cv2.IMREAD_GRAYSCALE)
        kind, points = "polygon", outline_of_mask(np.greater(mask, 0)) + points.min(0).astype(int)  # type: ignore[arg-type]
    if kind not in _KINDS:
        raise ValueError
    group = shape.get("group_id")
    return region(_KINDS[kind], shape["label"], points, None if group is None else str(group))


def read_labelme(content: Any, path: Path) -> Drawn:
    regions = []
    with reading_part(path, "the file", "labelme"):
        for index, shape in enumerate(content["shapes"]):
            with reading_part(path, f"shapes[{index}]", "labelme"):
                regions.append(_region(shape))
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    return Drawn(str(content.get("imagePath") or ""), size, regions)


def labelme_text(picture: Drawn, is_model_made: bool) -> str:
    shapes = [
        {
            "label": own.label,
            "points": own.points.round(3).tolist(),
            "group_id": own.group,
            "description": "model-labelled" if is_model_made else "",
            "shape_type": _WRITTEN.get(own.kind, "polygon"),
            "flags": {},
        }
        for own in picture.regions
    ]
    width, height = picture.size or (0, 0)
    about = {"imagePath": picture.file_name, "imageData": None, "imageHeight": height, "imageWidth": width}
    return json.dumps({"version": "5.0.0", "flags": {}, "shapes": shapes, **about}, indent=1) + "\n"
