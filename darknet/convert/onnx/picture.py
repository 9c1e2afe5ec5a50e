"""data/fitting.py in ONNX: from BGR bytes of any size to the network's input, and boxes back."""

from typing import Any

import numpy as np

from darknet.convert.onnx.writer import Value
from darknet.data.fitting import Fit
from darknet.shape import Shape

_GREY = (0.114, 0.587, 0.299)


def write_fitting(pixels: Value, shape: Shape, fit: Fit) -> tuple[Value, Any]:
    """(batch, c, h, w), and the share of its width and height that the picture covers."""
    w, x = pixels.w, pixels.cast(np.float32).permute(0, 3, 1, 2)
    sides: Any = w.sizes(shape[1:])
    if fit.kind != "stretch":
        own = w.sizes([pixels.dim(1), pixels.dim(2)])
        scaled, across = own * shape[:0:-1], w.sizes([pixels.dim(2), pixels.dim(1)])
        scaled = (
            (scaled.cast(np.float32) / across.cast(np.float32)).op("Round").cast(np.int64)
            if fit.as_opencv
            else scaled // across
        )
        sides = (scaled.minimum(sides) if fit.kind == "letterbox" else scaled.maximum(sides)).maximum(1)
    if shape.c == 1:
        x = (x * np.reshape(_GREY, (3, 1, 1))).sum(1).op("Round")
    mode = "half_pixel" if fit.as_opencv else "align_corners"
    x = x.op(
        "Resize",
        None,
        None,
        w.concat([w.sizes([x.dim(0), shape.c]), sides], 0),
        mode="linear",
        coordinate_transformation_mode=mode,
    )
    x = (x.op("Round") if fit.as_opencv else x) / 255
    x = x.op("Gather", w.sizes([2, 1, 0]), axis=1) if shape.c == 3 else x
    if fit.kind == "stretch":
        return x, None
    if fit.kind == "crop":
        start = (sides - shape[1:]) // 2
        return x.op("Slice", start, start + shape[1:], w.sizes([2, 3])), None
    spare = shape[1:] - sides
    share = sides.op("Gather", w.sizes([1, 0])).cast(np.float32) / shape[:0:-1]
    return x.pad([0, 0, spare // 2], [0, 0, spare - spare // 2], fit.fill), share


def rows_in_picture(rows: Value, share: Value) -> Value:
    return rows.w.concat(
        [(rows.slice(2, 0, 2) - (1 - share) / 2) / share, rows.slice(2, 2, 4) / share, rows.slice(2, 4)], 2
    )
