"""The detection layers in ONNX: their function, and the decoding into rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from darknet.backends.onnx.operations import Body
from darknet.backends.onnx.writer import Dim, Value
from darknet.common.shape import Shape
from darknet.nn.heads.base import Head
from darknet.nn.ops.hierarchy import Hierarchy


def tree_softmax(x: Value, tree: Hierarchy) -> Value:
    """On the last axis. A group's classes follow each other."""
    ends = np.cumsum(np.bincount(tree.group.cpu().numpy())).tolist()
    groups = [x.slice(-1, start, stop) for start, stop in zip([0, *ends], ends, strict=False) if stop > start]
    return x.w.concat([group.op("Softmax", axis=-1) for group in groups], -1)


def _absolute(x: Value, tree: Hierarchy) -> Value:
    padded, y = x.pad([0] * 4, [0, 0, 0, 1], 1), x
    for ancestors in tree.lineage.T[1:]:
        y = y * padded.op("Gather", x.w.constant(ancestors, np.int64), axis=3)
    return y


def _stretched(xy: Value, scale: float) -> Value:
    return xy if scale == 1 else xy * scale - (scale - 1) / 2


def _squashed_yolo(head: Any, x: Value) -> list[Value]:
    y = x if head.opt.new_coords else x.sigmoid()
    return [_stretched(y.slice(3, 0, 2), head.opt.scale_x_y), x.slice(3, 2, 4), y.slice(3, 4)]


def _squashed_gaussian(head: Any, x: Value) -> list[Value]:
    """x, y, w and h, each followed by its spread; then the scores."""
    y = x.sigmoid()
    parts = []
    for n in (0, 2, 4, 6):
        mean = _stretched(y.slice(3, n, n + 1), head.opt.scale_x_y) if n < 4 else x.slice(3, n, n + 1)
        parts += [mean, y.slice(3, n + 1, n + 2)]
    return [*parts, y.slice(3, 8)]


def _squashed_region(head: Any, x: Value) -> list[Value]:
    opt, raw, n = head.opt, head.dialect.region_transposed, head.opt.coords
    xy, objectness, classes = x.slice(3, 0, 2), x.slice(3, n, n + 1), x.slice(3, n + 1)
    if head.hierarchy is not None:
        classes = tree_softmax(classes, head.hierarchy)
    elif opt.softmax and opt.background:
        both = x.slice(3, n).op("Softmax", axis=3)
        objectness, classes = both.slice(3, 0, 1), both.slice(3, 1)
    elif opt.softmax:
        classes = classes.op("Softmax", axis=3)
    elif not raw:
        classes = classes.sigmoid()
    if not raw:
        xy = xy.sigmoid()
    return [xy, x.slice(3, 2, n), objectness if opt.background else objectness.sigmoid(), classes]


def _squashed(head: Any, x: Value) -> list[Value]:
    """The parts of (batch, anchors, cells, entry) after the layer's function."""
    if head.kind == "yolo":
        return _squashed_yolo(head, x)
    return _squashed_gaussian(head, x) if head.kind == "gaussian_yolo" else _squashed_region(head, x)


def _entries(head: Any, x: Value, shape: Shape) -> Value:
    return x.reshape(0, len(head.mask), shape.c // len(head.mask), -1).permute(0, 1, 3, 2)


def _grid_parts(head: Any, x: Value) -> tuple[Value, Value, Value]:
    """YOLOv1's classes, confidences and boxes, each (batch, cells, boxes or 1, values)."""
    cells, classes, num = head.opt.side**2, head.opt.classes, head.opt.num
    x = x.reshape(0, -1)
    first = x.slice(1, 0, cells * classes).reshape(0, cells, 1, classes)
    confidence = x.slice(1, cells * classes, cells * (classes + num)).reshape(0, cells, num, 1)
    boxes = x.slice(1, cells * (classes + num)).reshape(0, cells, num, 4)
    return first.op("Softmax", axis=3) if head.opt.softmax else first, confidence, boxes


def write_head_output(b: Body, head: Head, x: Value, shape: Shape) -> Value:
    """For a later layer that reads the head itself."""
    if head.kind == "detection":
        return b.w.concat([part.reshape(0, -1) for part in _grid_parts(head, x)], 1)
    y = b.w.concat(_squashed(head, _entries(head, x, shape)), 3)
    by_cell = head.kind == "region" and head.dialect.region_transposed
    return (y.permute(0, 2, 1, 3) if by_cell else y.permute(0, 1, 3, 2)).reshape(0, shape.c, *b.sides(x, shape))


def _cells(b: Body, h: Dim, w: Dim) -> Any:
    """(h * w, 2): each cell's column and row."""
    if not isinstance(w, Value):
        return np.stack(np.divmod(np.arange(h * w), w)[::-1], 1).astype(np.float32)
    index = b.w.arange(h * w).unsqueeze(1)
    return b.w.concat([index - index // w * w, index // w], 1).cast(np.float32)


def _grid_rows(b: Body, head: Head, x: Value) -> Value:
    opt = head.opt
    classes, confidence, boxes = _grid_parts(head, x)
    centres = (boxes.slice(3, 0, 2) + _cells(b, opt.side, opt.side)[:, None]) / opt.side
    sides = boxes.slice(3, 2)
    if opt.sqrt:
        sides = sides * sides
    return b.w.concat([centres, sides, confidence, classes.op("Tile", b.w.sizes([1, 1, opt.num, 1]))], 3)


def _row_parts(head: Any, entries: Value) -> list[Value]:
    """x and y inside the cell, the values for w and h, and the scores in one part or more."""
    parts = _squashed(head, entries)
    if head.kind == "gaussian_yolo":
        certainty = 1 - (parts[1] + parts[3] + parts[5] + parts[7]) / 4
        xy, sides = entries.w.concat(parts[0:4:2], 3), entries.w.concat(parts[4:8:2], 3)
        return [xy, sides, parts[8].slice(3, 0, 1), parts[8].slice(3, 1) * certainty]
    if head.kind == "region":
        xy, rest, objectness, classes = parts
        if head.dialect.region_transposed:
            xy = xy.sigmoid()
        if head.hierarchy:
            classes = _absolute(classes, head.hierarchy)
        if head.opt.background:
            objectness = xy.slice(3, 0, 1) * 0 + 1
        return [xy, rest.slice(3, 0, 2), objectness, classes]
    return parts


def _rows(b: Body, head: Any, x: Value, shape: Shape, size: tuple[Dim, Dim]) -> Value:
    if head.kind == "detection":
        return _grid_rows(b, head, x)
    opt, w = head.opt, b.w
    h, across = b.sides(x, shape)
    xy, sides, *scores = _row_parts(head, _entries(head, x, shape))
    anchors = head.anchors[head.mask].cpu().numpy()[:, None] / w.floats(head.anchor_unit((across, h), size))
    sides = sides * sides * (4 * anchors) if getattr(opt, "new_coords", False) else sides.op("Exp") * anchors
    centres = (xy + _cells(b, h, across)) / w.floats([across, h])
    if getattr(head, "corner", 0):
        centres = centres + head.corner * sides
    return w.concat([centres, sides, *scores], 3)


def write_rows(
    b: Body, heads: Sequence[Head], xs: Sequence[Value], shapes: Sequence[Shape], size: tuple[Dim, Dim]
) -> Value:
    """As `net(x)` in eval mode, from the heads' inputs."""
    most = max(head.opt.classes for head in heads)
    parts = []
    for head, x, shape in zip(heads, xs, shapes, strict=True):
        b.w.scope = f"layer{head.index}"
        rows = _rows(b, head, x, shape, size).reshape(0, -1, 5 + head.opt.classes)
        parts.append(rows if head.opt.classes == most else rows.pad([0] * 3, [0, 0, most - head.opt.classes]))
    return b.w.concat(parts, 1)
