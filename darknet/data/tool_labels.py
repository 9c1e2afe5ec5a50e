"""From a labelling tool's annotations, in its pixels, to objects in the upright picture."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet.common.choices import Task
from darknet.common.objects import Objects
from darknet.common.polygons import stacked
from darknet.common.shape import Size
from darknet.formats.coco import Annotation, outline_of, rotated_box_of
from darknet.formats.tool_set import ToolSet
from darknet.media.orientation import stored_form
from darknet.media.pictures import read_picture, size_of_picture

LEFT_OUT = "left out objects"
_LEAST_SIDE = 0.02  # pixels
Turn = Callable[[NDArray[np.float64]], NDArray[np.float64]]


class ToolLabelReader:
    """Reads many pictures' labels, and gathers each kind of fault."""

    def __init__(self, data: ToolSet, task: Task) -> None:
        self._data, self._task = data, task
        self._keypoints = (data.keypoint_shape or [0])[0] if task == "keypoints" else 0
        self.faults: defaultdict[str, list[str]] = defaultdict(list)

    def _frame(self, picture: Path) -> tuple[tuple[float, float], Turn]:
        """The size that the labels are measured against, and how fractions of it get to the upright picture."""
        item, stored = self._data.items[picture], stored_form(picture)
        size = item.size or (stored.upright_size if stored else size_of_picture(read_picture(picture)))
        if stored is None or not item.annotations:
            return size, np.asarray

        def has_shape_of(other: Size) -> bool:
            return math.isclose(size[0] * other[1], size[1] * other[0], rel_tol=0.02)

        case = f"{item.origin}: {size[0]:g} x {size[1]:g}, for {picture.name}"
        if has_shape_of(stored.size) and not has_shape_of(stored.upright_size):
            self.faults["turned boxes that were drawn before their picture's EXIF rotation"].append(case)
            return size, stored.upright_points
        if not has_shape_of(stored.upright_size):
            self.faults["labels state a size of another shape than their picture's; check them"].append(case)
        elif stored.orientation != 1 and (has_shape_of(stored.size) or not item.size):
            doubt = "pictures are turned by their EXIF tag; check that their boxes were drawn on the upright picture"
            self.faults[doubt].append(case)
        return size, np.asarray

    def _fault(self, one: Annotation, size: tuple[float, float]) -> str | None:
        start, sides = np.reshape(one.box, (2, 2))
        if one.crowd:
            return "that are marked difficult or crowd"
        if (np.minimum(start + sides, size) - start.clip(0)).min() < _LEAST_SIDE:
            return "that have no area inside their picture"
        if self._task == "keypoints" and len(one.keypoints or ()) not in (0, 3 * self._keypoints):
            return f"that have other than {self._keypoints} keypoints"
        return "that have no outline, which masks need" if self._task == "masks" and not one.segmentation else None

    def _objects(self, annotations: list[Annotation], task: Task, frame: tuple[tuple[float, float], Turn]) -> Objects:
        size, upright = frame
        boxes = np.array([one.box for one in annotations], float).reshape(-1, 2, 2)
        corners = np.sort(upright(boxes.cumsum(1) / size).clip(0, 1), 1)
        xywh = np.hstack([corners.mean(1), corners[:, 1] - corners[:, 0]]).astype(np.float32)
        objects = Objects(xywh, np.array([one.label for one in annotations], np.int64), task)
        if task == "keypoints":
            values = np.array([one.keypoints or [0] * 3 * self._keypoints for one in annotations], float)
            values = values.reshape(len(annotations), self._keypoints, 3)
            points, visibility = upright(values[..., :2] / size), values[..., 2] > 0
            return objects.changed(points=points.astype(np.float32), visibility=visibility.astype(np.float32))
        if task == "boxes":
            return objects
        outlines = map(rotated_box_of if task == "rotated" else outline_of, annotations)
        return objects.changed(points=stacked([upright(own / size) for own in outlines]))

    def read(self, picture: Path) -> Objects:
        item, frame, usable = self._data.items[picture], self._frame(picture), []
        for one in item.annotations:
            if fault := self._fault(one, frame[0]):
                self.faults[f"{LEFT_OUT} {fault}"].append("{}: {:g}, {:g}, {:g} x {:g}".format(item.origin, *one.box))
            else:
                usable.append(one)
        return self._objects(usable, self._task, frame)

    def read_difficult(self, pictures: Sequence[Path]) -> dict[int, Objects]:
        """The boxes that are marked difficult or crowd, by the index of their picture."""
        return {
            index: self._objects(marked, "boxes", self._frame(picture))
            for index, picture in enumerate(pictures)
            if (marked := [one for one in self._data.items[picture].annotations if one.crowd])
        }
