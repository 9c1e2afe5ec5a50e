"""The Resize operation in ONNX: from BGR bytes of any size to the network's input, and boxes back."""

import numpy as np

from darknet.backends.onnx.writer import Value
from darknet.graph.stages import Resize

_GREY = (0.114, 0.587, 0.299)


def _resized_sides(pixels: Value, op: Resize) -> Value:
    """The height and width that the picture is resized to."""
    w, shape = pixels.w, op.shape
    sides = w.sizes([shape.h, shape.w])
    if op.mode == "stretch":
        return sides
    # The height at which the width would fit exactly, and the width at which the height would.
    scaled = w.sizes([pixels.dim(1), pixels.dim(2)]) * (shape.w, shape.h)
    across = w.sizes([pixels.dim(2), pixels.dim(1)])
    if op.as_opencv:
        scaled = (scaled.cast(np.float32) / across.cast(np.float32)).op("Round").cast(np.int64)
    else:
        scaled = scaled // across
    return (scaled.minimum(sides) if op.mode == "letterbox" else scaled.maximum(sides)).maximum(1)


def write_resize(pixels: Value, op: Resize) -> tuple[Value, Value | None]:
    """Returns the (batch, c, h, w) input and, for a letterbox, the share of its sides that the picture covers."""
    w, shape = pixels.w, op.shape
    x = pixels.cast(np.float32).permute(0, 3, 1, 2)
    sides = _resized_sides(pixels, op)
    if shape.c == 1:
        x = (x * np.reshape(_GREY, (3, 1, 1))).sum(1).op("Round")
    dims = w.concat([w.sizes([x.dim(0), shape.c]), sides], 0)
    mode = "half_pixel" if op.as_opencv else "align_corners"
    x = x.op("Resize", None, None, dims, mode="linear", coordinate_transformation_mode=mode)
    x = (x.op("Round") if op.as_opencv else x) / 255
    if shape.c > 1:
        x = x.op("Gather", w.sizes(op.channel_order), axis=1)
    if op.mode == "stretch":
        return x, None
    if op.mode == "crop":
        start = (sides - shape[1:]) // 2
        return x.op("Slice", start, start + shape[1:], w.sizes([2, 3])), None
    spare = shape[1:] - sides
    share = sides.op("Gather", w.sizes([1, 0])).cast(np.float32) / (shape.w, shape.h)
    return x.pad([0, 0, spare // 2], [0, 0, spare - spare // 2], op.fill), share


def rows_in_picture(rows: Value, share: Value) -> Value:
    centres = (rows.slice(2, 0, 2) - (1 - share) / 2) / share
    return rows.w.concat([centres, rows.slice(2, 2, 4) / share, rows.slice(2, 4)], 2)
