"""A detector's outputs as the Darknet reader of OpenCV 4 named, ordered and scored them."""

import contextlib

from darknet.formats.cfg import Section
from darknet.graph.arrays import Array, Arrays
from darknet.graph.decoding import class_scores
from darknet.graph.values import CLASSES
from darknet.nn.heads.base import AnchorHead, Head
from darknet.nn.layers.base import Layer
from darknet.nn.network import Network


def pop_opencv_thresholds(section: Section) -> tuple[float, float]:
    """The keys that only OpenCV reads: the score up to which it writes 0, and its NMS inside the layer."""
    if section.type == "region":
        limits = {"thresh": 0.001, "nms_threshold": 0.4}
    else:
        limits = {"thresh": 0.2, "nms_threshold": 0.0}
    if section.type in ("region", "yolo", "gaussian_yolo"):
        for key in limits:
            with contextlib.suppress(ValueError):
                limits[key] = float(section.options.pop(key, limits[key]))
    return limits["thresh"], limits["nms_threshold"]


def opencv_name(layer: Layer, net: Network) -> str:
    if layer.kind == "region" and layer is net.head_layers[-1]:
        return "detection_out"
    kind = "yolo" if isinstance(layer, Head) else layer.kind.removesuffix("olutional")
    return f"{kind}_{layer.index}"


def opencv_rows(xp: Arrays, rows: Array, head: Head, floor: float) -> Array:
    """From a head's (batch, rows, 5 + classes): by row, column and anchor, with scores in place of the classes' values.

    A score is multiplied by the objectness, and is 0 unless it is above the `floor`.
    """
    if isinstance(head, AnchorHead):
        length = 5 + head.opt.classes
        rows = xp.reshape(xp.permute(xp.reshape(rows, len(head.mask), -1, length), 0, 2, 1, 3), -1, length)
    scores = class_scores(rows)
    return xp.concat([rows[..., : CLASSES.start], scores * xp.is_positive(scores - floor)], -1)
