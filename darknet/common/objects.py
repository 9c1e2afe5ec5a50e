"""The objects of one picture, from its label file through augmentation to results, tiles, tracks and metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet.common.boxes import Edges, edges_of, iou, overlapping_pairs
from darknet.common.choices import Task
from darknet.common.polygons import Points, bounds, convex_ious, cut_to, padded, smallest_rectangles
from darknet.common.shape import Size

if TYPE_CHECKING:
    from typing_extensions import Self

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class Objects:
    """Boxes and their classes, and for the other tasks their points, which move with them.

    Lengths are fractions of the picture, unless `transformed` has given them another unit.

    A further field with a row for each object is listed in `per_object`, and is then indexed and joined with the rest.
    """

    xywh: NDArray[Any]  # (n, 4): centre x, centre y, width, height
    class_id: Indices
    task: Task = "boxes"
    points: Points | None = None  # by the task: each one's outline, keypoints or corners
    visibility: NDArray[Any] | None = None  # (n, keypoints); 0 for one that is not labelled
    mirror_order: Sequence[int] = ()  # for each keypoint, the one that a mirror makes it

    per_object: ClassVar[tuple[str, ...]] = ("xywh", "class_id", "points", "visibility")

    @staticmethod
    def from_rows(rows: ArrayLike) -> Objects:
        """From rows of cx, cy, w, h and class."""
        values = np.array(rows, np.float32).reshape(-1, 5)
        return Objects(values[:, :4], values[:, 4].astype(np.int64))

    def to_rows(self, count: int | None = None, points: int = 0) -> NDArray[np.float32]:
        """Rows of cx, cy, w, h and class, padded with zeros to `count`: the truth that a network's loss takes.

        Each of the object's points follows as x, y and visibility; outlines are padded to at least so many `points`.
        """
        own = np.column_stack([self.xywh, self.class_id])
        if self.points is not None:
            places = padded(self.points, max(points, self.points.shape[1]))
            visibility = np.ones(places.shape[:2]) if self.visibility is None else self.visibility
            own = np.column_stack([own, np.dstack([places, visibility]).reshape(len(self), 3 * places.shape[1])])
        rows = np.zeros((len(self) if count is None else count, own.shape[1]), np.float32)
        rows[: len(self)] = own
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
        parts: list[Self] = [self, *others]
        if self.points is not None:
            count = max(own.point_count for own in parts)
            parts = [own.changed(points=padded(cast("Points", own.points), count)) for own in parts]
        names = [name for name in self.per_object if getattr(self, name) is not None]
        return self.changed(**{name: np.concatenate([getattr(own, name) for own in parts]) for name in names})

    @property
    def point_count(self) -> int:
        """Of each object."""
        return 0 if self.points is None else self.points.shape[1]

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

    def with_points(self, points: Points) -> Self:
        """The same objects with other points. An outline's or a rotated box's bounds become its box."""
        moved = self.changed(points=points)
        return moved if self.task == "keypoints" else moved.with_edges(bounds(points))

    def transformed(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Self:
        """Each x and y becomes `scale` times itself, plus `shift`. A negative scale mirrors."""
        factor = np.asarray(scale, float)
        moved = self.changed(xywh=np.concatenate([self.centres * factor + shift, self.sides * abs(factor)], 1))
        if self.points is None:
            return moved
        order = list(self.mirror_order) if self.mirror_order and (factor * (1, 1)).prod() < 0 else slice(None)
        visibility = None if self.visibility is None else self.visibility[:, order]
        return moved.changed(points=self.points[:, order] * factor + shift, visibility=visibility)

    def warped(self, matrix: NDArray[np.float64]) -> Self:
        """Through a 3 x 3 perspective matrix. Each new box is the bounds of the old one's corners, or its outline."""

        def moved(points: Points) -> Points:
            projected = points @ matrix[:, :2].T + matrix[:, 2]
            return projected[..., :2] / projected[..., 2:].clip(1e-6)

        boxes = self.with_edges(bounds(moved(self.edges[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2))))
        return boxes if self.points is None else boxes.with_points(moved(self.points))

    def clipped(self, left: float, top: float, right: float, bottom: float) -> Self:
        """Cut to a rectangle. An object outside it stays, with no area; a keypoint outside it is no longer labelled."""
        low, high = np.array([[left, top] * 2, [right, bottom] * 2], self.xywh.dtype)
        boxes = self.with_edges(self.edges.clip(low, high))
        if self.points is None:
            return boxes
        if self.visibility is None:
            return boxes.with_points(cut_to(self.points, low[:2], high[:2]))
        return boxes.changed(visibility=self.visibility * (self.points == self.points.clip(low[:2], high[:2])).all(2))

    def as_rectangles(self, size: Size) -> Self:
        """Rotated objects, each with the least rectangle around its outline, in a picture of this size."""
        assert self.points is not None
        return self.with_points(smallest_rectangles(self.points * size) / size)

    def overlaps(self, others: Objects) -> tuple[Indices, Indices, NDArray[Any]]:
        """For each pair that shares some area: its index here, its index among the others, and its IoU.

        That is the boxes', unless both are rotated ones.
        """
        own, theirs = self.edges, others.edges
        first, second = overlapping_pairs(own, theirs)
        if self.task == others.task == "rotated":
            assert self.points is not None and others.points is not None  # noqa: PT018
            return first, second, convex_ious(self.points[first], others.points[second])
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
