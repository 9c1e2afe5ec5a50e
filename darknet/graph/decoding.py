"""Box decoding: from a detection layer's input to rows, and from rows to scores.

The formulas are written once, in array functions. The layers' `forward`, their losses and every backend use them.
An *entry* is what one cell predicts for one anchor: box values, objectness and classes, along the last axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np

from darknet.common.limits import MAX_CLASSES
from darknet.common.shape import Shape, Size
from darknet.graph.arrays import NUMPY, Array, Arrays, Dim, absolute_probabilities
from darknet.graph.class_tree import ClassTree
from darknet.graph.composites import Composite
from darknet.graph.operations import Operation, require, require_map
from darknet.graph.values import CLASSES, OBJECTNESS, Floats, Indices, Rows, ValueType


def class_scores(rows: Array) -> Array:
    """(..., classes), for every backend."""
    return rows[..., OBJECTNESS] * rows[..., CLASSES]


def passes_gate(rows: Array, thresh: float) -> Array:
    """(..., 1): whether a row's objectness passes the threshold."""
    return rows[..., OBJECTNESS] > thresh


class Places(NamedTuple):
    """Where predictions sit. The arrays are (..., 2), x then y."""

    cell: Array
    anchor: Array  # its size as a fraction of the input
    grid: Array


@dataclass(frozen=True, eq=False)
class Decode(Operation):
    """The base of the operations that turn a detection layer's input into rows of boxes and scores."""

    classes: int
    has_objectness_gate: ClassVar[bool] = False  # a row counts only if its objectness passes the threshold too

    def output_type(self, *inputs: ValueType) -> ValueType:
        (x,) = inputs
        require(isinstance(x, Shape), "takes a feature map or a vector")
        require(0 < self.classes <= MAX_CLASSES, f"has {self.classes} classes, outside 1 to {MAX_CLASSES:,}")
        assert isinstance(x, Shape)
        return Rows(self.row_count(x), self.classes)

    def row_count(self, x: Shape) -> int:
        """Raises ShapeError if the input does not hold such predictions."""
        raise NotImplementedError

    def layer_shape(self, x: Shape) -> Shape:
        return x

    def layer_output(self, xp: Arrays, x: Array, shape: Shape) -> Array:
        """What Darknet's layer itself gives out: its input after the logistic or the softmax."""
        raise NotImplementedError

    def all_rows(self, xp: Arrays, x: Array, shape: Shape, input_size: tuple[Dim, Dim]) -> Array:
        """(batch, rows, 5 + classes), for a network input of this width and height."""
        raise NotImplementedError

    def likely_rows(self, x: Floats, input_size: Size, thresh: float, cells: Indices | None = None) -> Floats:
        """From one picture's input to the layer, the rows that can score above the threshold.

        If `cells` are given, all others are known to fall short, and are not read.
        """
        return self.all_rows(NUMPY, x[None], Shape(*x.shape), input_size)[0]

    def deciding_channels(self, x: Shape) -> range | None:
        """The input's channels of which one must pass the threshold for a cell to give a row, if it has such."""
        return None

    @property
    def takes_logits(self) -> bool:
        """Whether those channels go through the logistic before they are compared."""
        return True

    def scores(self, rows: Floats, hier_thresh: float) -> Floats:
        """(rows, classes): the scores that are compared with the threshold."""
        return class_scores(rows)

    def gated(self, rows: Array, thresh: float) -> Array:
        """Of one picture's rows, in NumPy or torch, those that the objectness gate lets through."""
        return rows[passes_gate(rows, thresh)[:, 0]] if self.has_objectness_gate else rows


@dataclass(frozen=True, eq=False)
class DecodeCells(Decode):
    """Each cell of a map predicts some entries of its own, so that only the likely ones need decoding."""

    @property
    def entries_per_cell(self) -> int:
        return 1

    def likely_entries(
        self, x: Floats, input_size: Size, thresh: float, cells: Indices | None
    ) -> tuple[Floats, Indices]:
        """The rows of `likely_rows`, and their entries' numbers, which run by row, column and anchor."""
        raise NotImplementedError

    def likely_rows(self, x: Floats, input_size: Size, thresh: float, cells: Indices | None = None) -> Floats:
        return self.likely_entries(x, input_size, thresh, cells)[0]


@dataclass(frozen=True, eq=False)
class DecodeAnchors(DecodeCells):
    """Each cell of a grid predicts one entry for each anchor."""

    anchors: Floats  # (anchors, 2): widths and heights
    has_objectness_gate = True

    @property
    def entries_per_cell(self) -> int:
        return len(self.anchors)

    @property
    def box_values(self) -> int:
        return 4

    @property
    def output_is_channels_last(self) -> bool:
        return False

    def anchor_unit(self, grid: tuple[Dim, Dim], input_size: tuple[Dim, Dim]) -> tuple[Dim, Dim]:
        """The width and height that the anchors are measured against."""
        return input_size

    def objectness(self, xp: Arrays, raw: Array) -> Array:
        return xp.sigmoid(raw)

    def squash(self, xp: Arrays, entries: Array) -> Array:
        """Applies the layer's activations, such as the logistic, to raw entries."""
        raise NotImplementedError

    def boxes(self, xp: Arrays, squashed: Array, places: Places) -> Array:
        """(..., 4): cx, cy, w, h."""
        raise NotImplementedError

    def rows(self, xp: Arrays, squashed: Array, places: Places) -> Array:
        return xp.concat([self.boxes(xp, squashed, places), squashed[..., 4:]], -1)

    def row_count(self, x: Shape) -> int:
        require_map(x)
        require(self.anchors.shape[1:] == (2,) and self.anchors.size, "needs anchors that are pairs of numbers")
        count, own = len(self.anchors), self.box_values + 1
        needed = count * (own + self.classes)
        sums = f"(classes + {own}) x {count} anchors with classes={self.classes}"
        require(x.c == needed, f"gets {x.c} channels, but needs {sums}; set filters={needed} in the layer before it")
        return count * x.h * x.w

    def _squashed_entries(self, xp: Arrays, x: Array, shape: Shape) -> Array:
        """(batch, anchors, cells, entry)."""
        count = len(self.anchors)
        return self.squash(xp, xp.permute(xp.reshape(x, count, shape.c // count, -1), 0, 1, 3, 2))

    def layer_output(self, xp: Arrays, x: Array, shape: Shape) -> Array:
        order = (0, 2, 1, 3) if self.output_is_channels_last else (0, 1, 3, 2)
        return xp.reshape(xp.permute(self._squashed_entries(xp, x, shape), *order), shape.c, *xp.sides(x, shape))

    def all_rows(self, xp: Arrays, x: Array, shape: Shape, input_size: tuple[Dim, Dim]) -> Array:
        h, w = xp.sides(x, shape)
        anchors = xp.reshape(xp.constant(self.anchors, x), 1, 2) / xp.pair(*self.anchor_unit((w, h), input_size), x)
        places = Places(xp.cells(h, w, x), anchors, xp.pair(w, h, x))
        return xp.reshape(self.rows(xp, self._squashed_entries(xp, x, shape), places), -1, 5 + self.classes)

    def deciding_channels(self, x: Shape) -> range | None:
        return range(self.box_values, x.c, x.c // len(self.anchors))

    def likely_entries(
        self, x: Floats, input_size: Size, thresh: float, cells: Indices | None
    ) -> tuple[Floats, Indices]:
        """Only the entries whose objectness passes are decoded."""
        (channels, h, w), count = x.shape, len(self.anchors)
        if cells is not None and not len(cells):
            return np.empty((0, 5 + self.classes), x.dtype), cells
        entries = x.transpose(1, 2, 0).reshape(-1, channels // count)
        known = np.arange(len(entries)) if cells is None else (cells[:, None] * count + np.arange(count)).ravel()
        chosen = known[self.objectness(NUMPY, entries[:, self.box_values][known]) > thresh]
        if not len(chosen):
            return np.empty((0, 5 + self.classes), x.dtype), chosen
        cell, anchor, grid = _places_of_entries(self, (w, h), input_size)
        places = Places(cell.take(chosen, 0), anchor.take(chosen, 0), grid)
        return self.rows(NUMPY, self.squash(NUMPY, entries.take(chosen, 0)), places), chosen


@lru_cache(256)
def _places_of_entries(op: DecodeAnchors, grid: Size, input_size: Size) -> Places:
    anchors = op.anchors.astype(np.float32)
    cells = NUMPY.cells(grid[1], grid[0], anchors)
    fractions = anchors / NUMPY.pair(*op.anchor_unit(grid, input_size), anchors)
    return Places(cells.repeat(len(anchors), 0), np.tile(fractions, (len(cells), 1)), NUMPY.pair(*grid, anchors))


def _stretch(xy: Array, scale: float) -> Array:
    """Widens the range of a centre around the middle of its cell."""
    return xy if scale == 1 else xy * scale - (scale - 1) / 2


@dataclass(frozen=True, eq=False)
class DecodeYolo(DecodeAnchors):
    """YOLOv3 and later."""

    scale_x_y: float = 1.0
    new_coords: bool = False  # the input is already logistic, and a size v stands for (2v)^2 anchors

    @property
    def takes_logits(self) -> bool:
        return not self.new_coords

    def objectness(self, xp: Arrays, raw: Array) -> Array:
        return raw if self.new_coords else xp.sigmoid(raw)

    def squash(self, xp: Arrays, entries: Array) -> Array:
        y = self.objectness(xp, entries)
        return xp.concat([_stretch(y[..., :2], self.scale_x_y), entries[..., 2:4], y[..., 4:]], -1)

    def boxes(self, xp: Arrays, squashed: Array, places: Places) -> Array:
        sizes = squashed[..., 2:4]
        growth = 4 * sizes * sizes if self.new_coords else xp.exp(sizes)
        return xp.concat([(places.cell + squashed[..., :2]) / places.grid, growth * places.anchor], -1)


@dataclass(frozen=True, eq=False)
class DecodeGaussian(DecodeAnchors):
    """Each box value is followed by its spread, and a box's scores fall with its mean spread."""

    scale_x_y: float = 1.0
    corner: float = 0.0  # from the predicted point to the centre, in box sizes

    @property
    def box_values(self) -> int:
        return 8

    def squash(self, xp: Arrays, entries: Array) -> Array:
        y = xp.sigmoid(entries)
        parts = []
        for n in (0, 2, 4, 6):
            mean = _stretch(y[..., n : n + 1], self.scale_x_y) if n < 4 else entries[..., n : n + 1]
            parts += [mean, y[..., n + 1 : n + 2]]
        return xp.concat([*parts, y[..., 8:]], -1)

    def boxes(self, xp: Arrays, squashed: Array, places: Places) -> Array:
        sizes = xp.exp(squashed[..., 4:8:2]) * places.anchor
        return xp.concat([(places.cell + squashed[..., 0:4:2]) / places.grid + self.corner * sizes, sizes], -1)

    def rows(self, xp: Arrays, squashed: Array, places: Places) -> Array:
        certainty = 1 - xp.sum(squashed[..., 1:8:2], -1) / 4
        return xp.concat([self.boxes(xp, squashed, places), squashed[..., 8:9], squashed[..., 9:] * certainty], -1)


@dataclass(frozen=True, eq=False)
class DecodeRegion(DecodeAnchors):
    """YOLOv2 and YOLO9000. Anchors are measured in cells."""

    coords: int = 4  # box values, of which those past 4 mean nothing
    softmax: bool = False
    background: bool = False  # objectness is a background class instead
    transposed: bool = False  # the layer's output is channels-last, with x, y and plain classes left raw
    tree: ClassTree | None = None
    walks_from_root: bool = False  # how a class of the tree is chosen

    @property
    def box_values(self) -> int:
        return self.coords

    @property
    def output_is_channels_last(self) -> bool:
        return self.transposed

    def row_count(self, x: Shape) -> int:
        require(self.coords >= 4, "needs at least 4 box values")
        require(not self.tree or self.tree.classes == self.classes, "has other classes than its tree")
        return super().row_count(x)

    def anchor_unit(self, grid: tuple[Dim, Dim], input_size: tuple[Dim, Dim]) -> tuple[Dim, Dim]:
        return grid

    def deciding_channels(self, x: Shape) -> range | None:
        return None if self.background else super().deciding_channels(x)

    def objectness(self, xp: Arrays, raw: Array) -> Array:
        return xp.ones_like(raw) if self.background else xp.sigmoid(raw)

    def squash(self, xp: Arrays, entries: Array) -> Array:
        n = self.coords
        xy, objectness, classes = entries[..., :2], entries[..., n : n + 1], entries[..., n + 1 :]
        if self.tree:
            classes = xp.tree_softmax(classes, self.tree)
        elif self.softmax and self.background:
            both = xp.softmax(entries[..., n:], -1)
            objectness, classes = both[..., :1], both[..., 1:]
        elif self.softmax:
            classes = xp.softmax(classes, -1)
        elif not self.transposed:
            classes = xp.sigmoid(classes)
        if not self.transposed:
            xy = xp.sigmoid(xy)
        if not self.background:
            objectness = xp.sigmoid(objectness)
        return xp.concat([xy, entries[..., 2:n], objectness, classes], -1)

    def offsets(self, xp: Arrays, squashed: Array) -> Array:
        """x and y inside the cell."""
        return xp.sigmoid(squashed[..., :2]) if self.transposed else squashed[..., :2]

    def boxes(self, xp: Arrays, squashed: Array, places: Places) -> Array:
        centres = (places.cell + self.offsets(xp, squashed)) / places.grid
        return xp.concat([centres, xp.exp(squashed[..., 2:4]) * places.anchor], -1)

    def rows(self, xp: Arrays, squashed: Array, places: Places) -> Array:
        objectness, classes = squashed[..., self.coords : self.coords + 1], squashed[..., self.coords + 1 :]
        if self.background:
            objectness = xp.ones_like(objectness)
        if self.tree:
            classes = absolute_probabilities(xp, classes, self.tree)
        return xp.concat([self.boxes(xp, squashed, places), objectness, classes], -1)

    def scores(self, rows: Floats, hier_thresh: float) -> Floats:
        """With a tree, each row scores in one class only."""
        if not self.tree:
            return super().scores(rows, hier_thresh)
        classes, numbers = rows[:, CLASSES], np.arange(self.classes)
        if self.walks_from_root:
            return rows[:, OBJECTNESS] * (numbers == self.tree.descend(classes, hier_thresh)[:, None])
        last_likely = np.where(classes > hier_thresh, numbers, -1).max(1, keepdims=True)
        return classes * (numbers == last_likely)


@dataclass(frozen=True, eq=False)
class DecodeGrid(Decode):
    """YOLOv1: one flat vector of classes, confidences and boxes, cell by cell."""

    side: int
    boxes_per_cell: int
    softmax: bool = False
    sqrt: bool = False  # the network predicts the square roots of width and height

    def row_count(self, x: Shape) -> int:
        require(self.side > 0 and self.boxes_per_cell > 0, "needs at least one cell and one box")
        needed = self.side**2 * (self.classes + 5 * self.boxes_per_cell)
        problem = f"gets {x.size} values, but needs side x side x (classes + 5 x num)"
        require(x.size == needed, f"{problem}; set output={needed} in the layer before it")
        return self.side**2 * self.boxes_per_cell

    def layer_shape(self, x: Shape) -> Shape:
        return Shape(x.size)

    def parts(self, xp: Arrays, x: Array) -> tuple[Array, Array, Array]:
        """The classes, the confidences and the boxes, each (batch, cells, boxes or 1, values)."""
        cells, flat = self.side**2, xp.reshape(x, -1)
        first, second = cells * self.classes, cells * (self.classes + self.boxes_per_cell)
        return (
            xp.reshape(flat[:, :first], cells, 1, self.classes),
            xp.reshape(flat[:, first:second], cells, self.boxes_per_cell, 1),
            xp.reshape(flat[:, second:], cells, self.boxes_per_cell, 4),
        )

    def sizes(self, boxes: Array) -> Array:
        return boxes[..., 2:] * boxes[..., 2:] if self.sqrt else boxes[..., 2:]

    def layer_output(self, xp: Arrays, x: Array, shape: Shape) -> Array:
        classes, confidence, boxes = self.parts(xp, x)
        if self.softmax:
            classes = xp.softmax(classes, 3)
        return xp.concat([xp.reshape(part, -1) for part in (classes, confidence, boxes)], 1)

    def rows(self, xp: Arrays, layer_output: Array) -> Array:
        classes, confidence, boxes = self.parts(xp, layer_output)
        centres = (xp.reshape(xp.cells(self.side, self.side, boxes), 1, 2) + boxes[..., :2]) / self.side
        rows = xp.concat([centres, self.sizes(boxes), confidence, classes * xp.ones_like(confidence)], -1)
        return xp.reshape(rows, -1, 5 + self.classes)

    def all_rows(self, xp: Arrays, x: Array, shape: Shape, input_size: tuple[Dim, Dim]) -> Array:
        return self.rows(xp, self.layer_output(xp, x, shape))


@dataclass(frozen=True, eq=False)
class HeadOutput(Composite):
    """A detection layer's own output, for a later layer that reads it."""

    decoder: Decode

    def output_shape(self, *inputs: Shape) -> Shape:
        self.decoder.output_type(*inputs)
        return self.decoder.layer_shape(inputs[0])

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        return self.decoder.layer_output(xp, inputs[0], shapes[0])


def join_rows(xp: Arrays, parts: Sequence[Array], classes: Sequence[int]) -> Array:
    """The (batch, rows, 5 + classes) rows of several layers as one array, with zeros for classes that some lack."""
    missing = [max(classes) - own for own in classes]
    padded = [xp.pad(rows, [0] * 3, [0, 0, n]) if n else rows for rows, n in zip(parts, missing, strict=True)]
    return xp.concat(padded, 1)
