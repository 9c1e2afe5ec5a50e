"""Box decoding without anchors, as in YOLOv8 and later: a cell predicts its distances to a box's four sides."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from darknet.common.shape import Shape, Size
from darknet.graph.arrays import NUMPY, Array, Arrays, Dim
from darknet.graph.decoding import DecodeCells
from darknet.graph.operations import require, require_map
from darknet.graph.values import Floats, Indices

MAX_BINS = 1024


@dataclass(frozen=True, eq=False)
class DecodeDistances(DecodeCells):
    """A cell's entry is `bins` values for each of left, top, right and bottom, and then the classes' logits.

    With several bins, they are the logits of a distance of 0, 1, 2 ... cells. One bin is the distance itself.
    """

    bins: int

    def row_count(self, x: Shape) -> int:
        require_map(x)
        require(0 < self.bins <= MAX_BINS, f"has {self.bins} bins, outside 1 to {MAX_BINS}")
        needed = (
            f"4 x bins + classes = {4 * self.bins + self.classes}, with bins={self.bins} and classes={self.classes}"
        )
        require(x.c == 4 * self.bins + self.classes, f"gets {x.c} channels, but needs {needed}")
        return x.h * x.w

    def distances(self, xp: Arrays, entries: Array) -> Array:
        """(batch, cells, 4), in cells, from (batch, cells, entry)."""
        if self.bins == 1:
            return entries[..., :4]
        shares = xp.softmax(xp.reshape(entries[..., : 4 * self.bins], -1, self.bins), -1)
        counting_up = xp.cells(1, self.bins, entries)[:, :1]  # the columns of one row: 0, 1, 2 ...
        return xp.reshape(xp.matmul(shares, counting_up), -1, 4)

    def boxes(self, xp: Arrays, entries: Array, cells: Array) -> Array:
        """(batch, cells, 4): cx, cy, w, h, in cells. `cells` has each one's column and row."""
        distances = self.distances(xp, entries)
        before, after = distances[..., :2], distances[..., 2:]
        return xp.concat([cells + 0.5 + (after - before) / 2, before + after], -1)

    def _rows(self, xp: Arrays, entries: Array, cells: Array, grid: Array) -> Array:
        boxes = self.boxes(xp, entries, cells) / xp.concat([grid, grid], 0)
        scores = xp.sigmoid(entries[..., 4 * self.bins :])
        return xp.concat([boxes, xp.ones_like(scores[..., :1]), scores], -1)

    def all_rows(self, xp: Arrays, x: Array, shape: Shape, input_size: tuple[Dim, Dim]) -> Array:
        h, w = xp.sides(x, shape)
        entries = xp.permute(xp.reshape(x, shape.c, -1), 0, 2, 1)
        return self._rows(xp, entries, xp.cells(h, w, x), xp.pair(w, h, x))

    def deciding_channels(self, x: Shape) -> range:
        return range(4 * self.bins, x.c)

    def likely_entries(
        self, x: Floats, input_size: Size, thresh: float, cells: Indices | None
    ) -> tuple[Floats, Indices]:
        """Only the cells whose best class passes are decoded."""
        channels, h, w = x.shape
        entries = x.transpose(1, 2, 0).reshape(-1, channels)
        if cells is None or len(cells):
            logits = entries[slice(None) if cells is None else cells, 4 * self.bins :]
            (chosen,) = (NUMPY.sigmoid(logits.max(1)) > thresh).nonzero()
            cells = chosen if cells is None else cells[chosen]
        if not len(cells):
            return np.empty((0, 5 + self.classes), x.dtype), cells
        return self._rows(NUMPY, entries.take(cells, 0)[None], _cells(h, w).take(cells, 0), NUMPY.pair(w, h, x))[
            0
        ], cells


@lru_cache(256)
def _cells(height: int, width: int) -> Floats:
    return NUMPY.cells(height, width, np.empty(0, np.float32))
