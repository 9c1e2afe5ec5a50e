"""The Nms operation in ONNX, with outputs of a fixed size."""

from typing import Any

import numpy as np
from onnx import helper

from darknet.backends.onnx.writer import Value
from darknet.formats.onnx_metadata import Selection
from darknet.graph.decoding import class_scores, passes_gate
from darknet.graph.stages import Nms
from darknet.graph.values import BOX

MOST_CANDIDATES = 3840  # the most that TensorRT sorts


def _top(scores: Value, count: Any) -> list[Value]:
    return scores.w.several("TopK", [scores, scores.w.sizes([count])], [scores.dtype, np.int64], axis=1)


def _take(values: Value, index: Value) -> Value:
    """values[n, index[n]], for each picture."""
    return values.op("GatherND", index.unsqueeze(2), batch_dims=1)


def _kept_by_iou(boxes: Value, scores: Value, labels: Value, classes: int, s: Selection) -> Value:
    w = boxes.w
    own = labels.unsqueeze(1).op("Equal", np.arange(classes)[:, None] + w.sizes([0]), dtype=bool)
    by_class = w.op("Where", own, scores.unsqueeze(1), -1, dtype=np.float32)
    limits = w.sizes([MOST_CANDIDATES]), w.constant([s.nms], np.float32), w.constant([s.thresh], np.float32)
    places = w.op("NonMaxSuppression", boxes, by_class, *limits, center_point_box=1, dtype=np.int64).slice(1, 0, step=2)
    return (scores * 0).op("ScatterND", places, scores.op("GatherND", places) * 0 + 1) > 0


def _edges(boxes: Value, axis: int) -> list[Value]:
    """The low and the high corner."""
    return [boxes.slice(axis, 0, 2) + boxes.slice(axis, 2) * side for side in (-0.5, 0.5)]


def _diou(boxes: Value, beta: float) -> Value:
    """The DIoU of each pair of boxes: (batch, n, n, 1)."""
    a, b = boxes.unsqueeze(2), boxes.unsqueeze(1)
    a_low, a_high = _edges(a, 3)
    b_low, b_high = _edges(b, 3)
    inner = (a_high.minimum(b_high) - a_low.maximum(b_low)).op("Relu")
    hull = a_high.maximum(b_high) - a_low.minimum(b_low)
    overlap, a_area, b_area = (x.op("ReduceProd", axes=[3]) for x in (inner, a.slice(3, 2), b.slice(3, 2)))
    offset = a.slice(3, 0, 2) - b.slice(3, 0, 2)
    return overlap / (a_area + b_area - overlap) - ((offset * offset).sum(3) / (hull * hull).sum(3)) ** beta


def _kept_by_diou(boxes: Value, passed: Value, labels: Value, beta: float, s: Selection) -> Value:
    """Which boxes survive NMS by DIoU, which ONNX's own operator lacks.

    A loop repeats "keep what no kept, better box overlaps" until nothing changes, which gives greedy NMS.
    """
    w = boxes.w
    alike = _diou(boxes, beta) > s.nms
    same = labels.unsqueeze(2).op("Equal", labels.unsqueeze(1), dtype=bool)
    removes = (alike.op("Squeeze", w.sizes([3])) & same).cast(np.float32).op("Trilu", w.constant(1, np.int64))
    start = passed.cast(np.float32).unsqueeze(1)
    with w.subgraph() as nodes:
        turn = Value(w, "nms/turn", np.int64)
        going = Value(w, "nms/going", bool)
        keep = Value(w, "nms/keep", np.float32)
        new = start * (keep.op("MatMul", removes) < 0.5).cast(np.float32)
        changed = (new - keep).op("Abs").op("ReduceMax", keepdims=0) > 0
    inputs = [w.info(turn, []), w.info(going, []), w.info(keep, None)]
    body = helper.make_graph(nodes, "settle", inputs, [w.info(changed, []), w.info(new, None)])
    kept = w.op("Loop", None, w.constant(True, bool), start, body=body, dtype=np.float32)
    return kept.op("Squeeze", w.sizes([1])) > 0


def write_nms(rows: Value, op: Nms, gated: bool, classes: int, size: Any, s: Selection) -> dict[str, Value]:
    """Writes thresholding and NMS, and returns the outputs count, boxes, scores and classes.

    The rows' boxes are fractions, and are scaled by the width and height in `size`. If `gated`, objectness must pass
    the threshold too.
    """
    w = rows.w
    usable = rows[..., BOX].op("Abs").sum(2) < 1e30
    if gated:
        usable = usable & passes_gate(rows, s.thresh)
    scores = w.op("Where", usable, class_scores(rows), -1, dtype=np.float32)
    single = op.best_class
    flat = (scores.amax(2) if single else scores).reshape(0, -1)
    most = min(op.top_k or MOST_CANDIDATES, MOST_CANDIDATES)
    count = (flat > s.thresh).cast(np.float32).sum(1).amax(0).reshape(1).clip(1, most).cast(np.int64)
    best, index = _top(flat, count)
    box = index if single else index // classes
    labels = _take(scores, box).op("ArgMax", axis=2, keepdims=0, dtype=np.int64) if single else index - box * classes
    boxes = _take(rows[..., BOX], box)
    kept = best > s.thresh
    if op.class_thresh:
        kept = best > w.op("Gather", w.constant(op.class_thresh, np.float32), labels, dtype=np.float32)
    suppresses = s.nms and not op.top_k
    if suppresses and op.overlap == "iou":
        kept = kept & _kept_by_iou(boxes, best, labels, classes, s)
    elif suppresses:
        kept = _kept_by_diou(boxes, kept, labels, op.beta, s)
    final, order = _top(w.op("Where", kept, best, -1, dtype=np.float32).pad([0, 0], [0, s.most], -1), s.most)
    real = final > s.thresh
    order = order.minimum(count - 1)
    corners = _edges(_take(boxes, order), 2)
    corners = [(one.clip(0, 1) if op.clip else one) * size for one in corners]
    return {
        "count": real.cast(np.int32).sum(1).reshape(-1),
        "boxes": w.op("Where", real.unsqueeze(2), w.concat(corners, 2), 0, dtype=np.float32),
        "scores": final.op("Relu"),
        "classes": w.op("Where", real, _take(labels, order).cast(np.int32), -1, dtype=np.int32),
    }
