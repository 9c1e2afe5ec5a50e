"""The objects of one picture, from its label file through augmentation to results, tiles, tracks and metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet.common.boxes import Edges, edges_of, iou, overlapping_pairs

if TYPE_CHECKING:
    from typing_extensions import Self

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class Objects:
    """Boxes and their classes. Lengths are fractions of the picture, unless `transformed` has given them another unit.

    A further field with a row for each object is listed in `per_object`, and is then indexed and joined with the rest.
    """

    xywh: NDArray[Any]  # (n, 4): centre x, centre y, width, height
    class_id: Indices

    per_object: ClassVar[tuple[str, ...]] = ("xywh", "class_id")

    @staticmethod
    def from_rows(rows: ArrayLike) -> Objects:
        """From rows of cx, cy, w, h and class."""
        values = np.array(rows, np.float32).reshape(-1, 5)
        return Objects(values[:, :4], values[:, 4].astype(np.int64))

    def to_rows(self, count: int | None = None) -> NDArray[np.float32]:
        """Rows of cx, cy, w, h and class, padded with zeros to `count`: the truth that a network's loss takes."""
        rows = np.zeros((len(self) if count is None else count, 5), np.float32)
        rows[: len(self), :4], rows[: len(self), 4] = self.xywh, self.class_id
        return rows

    def __len__(self) -> int:
        return len(self.class_id)

    def __getitem__(self, chosen: Any) -> Self:
        """Those that a mask, an array of indices or a slice picks."""
        if isinstance(chosen, int | np.integer):
            chosen = np.array([chosen])
        fields = vars(self)
        return self.changed(**{name: fields[name][chosen] for name in self.per_object if fields[name] is not None})

    def changed(self, **fields: Any) -> Self:
        """A copy with other values in these fields, as `dataclasses.replace` gives, in a tenth of its time."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **fields)
        return copy

    def joined(self, *others: Self) -> Self:
        """These objects, and then the others of the same picture."""
        names = [name for name in self.per_object if getattr(self, name) is not None]
        fields: dict[str, Any] = {
            name: np.concatenate([getattr(own, name) for own in (self, *others)]) for name in names
        }
        return self.changed(**fields)

    def renumbered(self, numbers: Sequence[int | None]) -> Self:
        """With `numbers[n]` in place of each class n. Objects whose new number is None are left out."""
        class_id = np.array([-1 if number is None else number for number in numbers], np.int64)[self.class_id]
        return self.changed(class_id=class_id)[class_id >= 0]

    @property
    def centres(self) -> NDArray[Any]:
        """(n, 2): x and y."""
        return self.xywh[:, :2]

    @property
    def sides(self) -> NDArray[Any]:
        """(n, 2): the boxes' widths and heights."""
        return self.xywh[:, 2:]

    @property
    def edges(self) -> Edges:
        """(n, 4): left, top, right and bottom."""
        return edges_of(self.xywh)

    def with_edges(self, edges: Edges) -> Self:
        """The same objects in other boxes."""
        low, high = edges[:, :2], edges[:, 2:]
        return self.changed(xywh=np.concatenate([(low + high) / 2, high - low], 1))

    def transformed(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        """Each x and y becomes `scale` times itself, plus `shift`. A negative scale mirrors."""
        factor = np.asarray(scale, float)
        return self.changed(xywh=np.concatenate([self.centres * factor + shift, self.sides * abs(factor)], 1))

    def warped(self, matrix: NDArray[np.float64]) -> Self:
        """Through a 3 x 3 perspective matrix. Each new box is the bounds of the old one's corners."""
        corners = self.edges[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2) @ matrix[:, :2].T + matrix[:, 2]
        corners = corners[..., :2] / corners[..., 2:].clip(1e-6)
        return self.with_edges(np.concatenate([corners.min(1), corners.max(1)], 1))

    def clipped(self, left: float, top: float, right: float, bottom: float) -> Self:
        """Cut to a rectangle. An object outside it stays, with no area."""
        low, high = np.array([[left, top] * 2, [right, bottom] * 2], self.xywh.dtype)
        return self.with_edges(self.edges.clip(low, high))

    def overlaps(self, others: Objects) -> tuple[Indices, Indices, NDArray[Any]]:
        """For each pair that shares some area: its index here, its index among the others, and its IoU."""
        own, theirs = self.edges, others.edges
        first, second = overlapping_pairs(own, theirs)
        return first, second, iou(own[first], theirs[second])

    def best_overlaps(self, others: Objects, of_own_class: bool = False) -> tuple[NDArray[np.float32], Indices]:
        """For each object, its highest IoU with one of the others, and that one's index."""
        first, second, overlaps = self.overlaps(others)
        if of_own_class:
            overlaps = overlaps * (self.class_id[first] == others.class_id[second])
        order = np.lexsort((-overlaps, first))
        leading = order[np.unique(first[order], return_index=True)[1]]
        best, nearest = np.zeros(len(self), np.float32), np.zeros(len(self), np.int64)
        best[first[leading]], nearest[first[leading]] = overlaps[leading], second[leading]
        return best, nearest


NO_OBJECTS = Objects.from_rows([])
