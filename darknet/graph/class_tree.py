"""A hierarchy of classes, as YOLO9000 has it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from darknet.common.errors import ShapeError
from darknet.graph.values import Floats, Indices

_MOST_LINEAGE_ENTRIES = 1 << 26  # classes times the depth; YOLO9000 has about 200,000


@dataclass(frozen=True, eq=False)
class ClassTree:
    parents: Indices  # -1 for a root; a parent comes before its children

    def __post_init__(self) -> None:
        parents = self.parents
        if parents.ndim != 1 or not parents.size or not ((parents >= -1) & (parents < np.arange(len(parents)))).all():
            raise ShapeError("has a class tree in which a parent is neither -1 nor an earlier class")
        if self.classes * self.depth > _MOST_LINEAGE_ENTRIES:
            raise ShapeError(f"has a class tree that is too large: {self.classes:,} classes, {self.depth:,} deep")

    @property
    def classes(self) -> int:
        return len(self.parents)

    @cached_property
    def depth(self) -> int:
        depths: list[int] = []
        for parent in self.parents.tolist():
            depths.append(1 if parent < 0 else depths[parent] + 1)
        return max(depths)

    @cached_property
    def group_starts(self) -> Indices:
        """A group is a run of classes with one parent, which share a softmax."""
        return np.flatnonzero(np.diff(self.parents, prepend=-2))

    @cached_property
    def groups(self) -> Indices:
        """Each class's group."""
        return np.searchsorted(self.group_starts, np.arange(self.classes), side="right") - 1

    @cached_property
    def ancestors(self) -> list[Indices]:
        """Each class's parent, then each one's grandparent, and so on. The index `classes` stands for none."""
        parent_of = np.append(np.where(self.parents < 0, self.classes, self.parents), self.classes)
        generations = [np.arange(self.classes)]
        while len(generations) < self.depth:
            generations.append(parent_of[generations[-1]])
        return generations[1:]

    @cached_property
    def lineage(self) -> Indices:
        """(classes, depth): each class, followed by its ancestors."""
        return np.stack([np.arange(self.classes), *self.ancestors], 1)

    def descend(self, absolute: Floats, thresh: float) -> Indices:
        """For (n, classes), the class reached by taking the best child while the product along the way passes."""
        reached = np.full(len(absolute), -1)
        product = np.ones(len(absolute), np.float32)
        for depth in range(self.depth):
            of_children = np.where(self.parents == reached[:, None], absolute, -1)
            product = product * of_children.max(1).clip(0)
            reached = np.where((product > thresh) | (depth == 0), of_children.argmax(1), reached)
        return reached
