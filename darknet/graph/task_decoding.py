"""Decoding for masks, keypoints and rotated boxes: a head's rows, each followed by what a further branch says of it.

Those values are a mask's coefficients; x, y (fractions of the input) and visibility for each keypoint; or an angle in
radians, from the x axis towards the y axis. A rotated row's box is its own centre and sides.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from darknet.common.shape import Shape, Size
from darknet.graph.anchor_free import DecodeDistances
from darknet.graph.arrays import NUMPY, Array, Arrays, Dim
from darknet.graph.decoding import Decode, DecodeCells, join_rows
from darknet.graph.operations import require, require_map
from darknet.graph.values import Floats, Indices, Rows, ValueType

ANGLE_VECTORS = 4  # beside anchors, an angle is the cosine and sine of twice itself, and of four times itself


def turned(xp: Arrays, vectors: Array, angles: Array) -> Array:
    """(..., 2) vectors, turned by (..., 1) angles."""
    (x, y), (cos, sin) = (vectors[..., :1], vectors[..., 1:]), (xp.apply("cos", angles), xp.apply("sin", angles))
    return xp.concat([x * cos - y * sin, x * sin + y * cos], -1)


@dataclass(frozen=True, eq=False)
class DecodeTask(Decode):
    """Its input is the head's own, and then `values` channels for each of a cell's entries."""

    head: Decode
    task: Literal["masks", "keypoints", "rotated"]
    values: int
    keypoint_values: int = 3  # 2 if they have no visibility
    is_direct: bool = False  # as in YOLO26: keypoints count from the cell's centre, and an angle is not squashed

    @property
    def _cells(self) -> DecodeCells:
        require(isinstance(self.head, DecodeCells), "needs a head whose cells each predict their own boxes")
        assert isinstance(self.head, DecodeCells)
        return self.head

    @property
    def decoded_values(self) -> int:
        return {"masks": self.values, "keypoints": self.values // self.keypoint_values * 3, "rotated": 1}[self.task]

    def head_shape(self, x: Shape) -> Shape:
        return x._replace(c=x.c - self.values * self._cells.entries_per_cell)

    def output_type(self, *inputs: ValueType) -> ValueType:
        rows = super().output_type(*inputs)
        assert isinstance(rows, Rows)
        return Rows(rows.count, rows.classes, self.task, self.decoded_values)

    def row_count(self, x: Shape) -> int:
        require(self.classes == self.head.classes and self.values > 0, "does not agree with its head")
        require(self.keypoint_values in (2, 3), "has keypoints of neither 2 nor 3 values")
        require(self.task != "keypoints" or self.values % self.keypoint_values == 0, "has part of a keypoint")
        angle_values = 1 if isinstance(self.head, DecodeDistances) else ANGLE_VECTORS
        require(self.task != "rotated" or self.values == angle_values, f"needs {angle_values} values for an angle")
        return self.head.row_count(self.head_shape(x))

    def keypoints(self, xp: Arrays, raw: Array, cells: Array) -> tuple[Array, Array]:
        """From (batch, n, values) at (n, 2) cells: (batch, n, keypoints, 2) in cells, and their visibility logits."""
        raw = xp.reshape(raw, -1, self.values // self.keypoint_values, self.keypoint_values)
        offsets = raw[..., :2] + 0.5 if self.is_direct else raw[..., :2] * 2
        return offsets + xp.reshape(cells, 1, 2), raw[..., 2:]

    def angles(self, xp: Arrays, raw: Array) -> Array:
        """Four times an angle is the same for all of a box's sides, so it places them; twice it picks the longer."""
        if self.values == 1:
            return raw if self.is_direct else (xp.sigmoid(raw) - 0.25) * math.pi
        cos, sin = raw[..., 2:3], raw[..., 3:]
        angle = xp.apply("arctan", sin / xp.at_least(xp.apply("sqrt", cos * cos + sin * sin) + cos, 1e-12)) / 2
        agreement = raw[..., :1] * xp.apply("cos", angle * 2) + raw[..., 1:2] * xp.apply("sin", angle * 2)
        return angle + xp.is_positive(agreement * -1) * (math.pi / 2)

    def _extended(self, xp: Arrays, rows: Array, raw: Array, cells: Array, grid: Array) -> Array:
        if self.task == "keypoints":
            places, logits = self.keypoints(xp, raw, cells)
            visibility = xp.sigmoid(logits) if self.keypoint_values == 3 else xp.ones_like(places[..., :1])
            raw = xp.reshape(xp.concat([places / grid, visibility], -1), -1, self.decoded_values)
        elif self.task == "rotated":
            raw = self.angles(xp, raw)
            if isinstance(self.head, DecodeDistances):  # whose distances are measured along the box's own sides
                centres = turned(xp, rows[..., :2] * grid - cells - 0.5, raw) + cells + 0.5
                rows = xp.concat([centres / grid, rows[..., 2:]], -1)
        return xp.concat([rows, raw], -1)

    def raw_values(self, xp: Arrays, branch: Array) -> Array:
        """The branch's map as (batch, rows, values), in the order of the head's rows."""
        by_anchor = xp.reshape(branch, self._cells.entries_per_cell, self.values, -1)
        return xp.reshape(xp.permute(by_anchor, 0, 1, 3, 2), -1, self.values)

    def all_rows(self, xp: Arrays, x: Array, shape: Shape, input_size: tuple[Dim, Dim]) -> Array:
        own, (h, w) = self.head_shape(shape), xp.sides(x, shape)
        rows = self.head.all_rows(xp, x[:, : own.c], own, input_size)
        cells = xp.concat([xp.cells(h, w, x)] * self._cells.entries_per_cell, 0)
        return self._extended(xp, rows, self.raw_values(xp, x[:, own.c :]), cells, xp.pair(w, h, x))

    def likely_rows(self, x: Floats, input_size: Size, thresh: float, cells: Indices | None = None) -> Floats:
        channels, h, w = self.head_shape(Shape(*x.shape))
        rows, entries = self._cells.likely_entries(x[:channels], input_size, thresh, cells)
        if not len(rows):
            return np.empty((0, rows.shape[1] + self.decoded_values), x.dtype)
        cell, anchor = np.divmod(entries, self._cells.entries_per_cell)
        row, column = np.divmod(cell, w)
        raw = x[channels:, row, column].T.reshape(len(rows), -1, self.values)[np.arange(len(rows)), anchor]
        places = np.stack([column, row], 1).astype(x.dtype)
        return self._extended(NUMPY, rows[None], raw[None], places, NUMPY.pair(w, h, x))[0]

    @property
    def takes_logits(self) -> bool:
        return self.head.takes_logits

    def scores(self, rows: Floats, hier_thresh: float) -> Floats:
        return self.head.scores(rows[:, : 5 + self.classes], hier_thresh)

    def gated(self, rows: Array, thresh: float) -> Array:
        return self.head.gated(rows, thresh)


@dataclass(frozen=True, eq=False)
class Prototypes(Decode):
    """The maps that masks' coefficients weigh. They pass to the last stage as they are, in the place of rows."""

    def output_type(self, *inputs: ValueType) -> ValueType:
        super().output_type(*inputs)
        assert isinstance(inputs[0], Shape)
        return Rows(0, self.classes, "masks", inputs[0].c)

    def row_count(self, x: Shape) -> int:
        require_map(x)
        return 0

    def all_rows(self, xp: Arrays, x: Array, shape: Shape, input_size: tuple[Dim, Dim]) -> Array:
        return x


def rows_of_all(xp: Arrays, decoders: Sequence[Decode], maps: Sequence[Array], size: Size) -> Array:
    """(batch, rows, values): every decoder's rows, from its input."""
    pairs = [(op, x) for op, x in zip(decoders, maps, strict=True) if not isinstance(op, Prototypes)]
    parts = [op.all_rows(xp, x, Shape(*x.shape[1:]), size) for op, x in pairs]
    return join_rows(xp, parts, [op.classes for op, _ in pairs])
