"""What a detector finds in one picture."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet.common.errors import DarknetError, import_dependency
from darknet.common.limits import MAX_LINE_WIDTH
from darknet.common.objects import Objects
from darknet.common.polygons import angles_of, areas, stacked
from darknet.common.shape import Size
from darknet.common.table import Row, Table
from darknet.graph.values import Floats, Indices
from darknet.infer.masks import LocalMask, PlacedPrototypes, as_object_array, cut_out, in_pixels, rasterised
from darknet.media.drawing import blur_boxes, draw_boxes, masked_crop, rotated_crop
from darknet.media.pictures import Pixels, crops_of, size_of_picture
from darknet.media.sources import PictureSource, as_pixels

_MOST_SHOWN = 8  # classes in a repr


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections(Objects, Table):
    """One entry per box and class, best first. As in Darknet, boxes may reach outside the picture.

        found = detector.detect("photo.jpg")
        cars = found[found.class_name == "car"]
        print(cars.xyxy, cars.confidence, cars.to_dicts())

    `xyxy` has each one's edges in pixels, and `xywh` its centre, width and height as fractions of the picture.
    `confidence` is the score, `class_id` and `class_name` the class, and `tracker_id` a tracked object's number.
    A model that has the task also gives `masks`, `keypoints` or `corners`.
    """

    confidence: Floats
    box_id: Indices  # equal for the classes of one box
    size: Size  # the picture's width and height
    names: Sequence[str] = ()  # of all the model's classes
    tracker_id: Indices | None = None  # from `Detector.track`: an object keeps its number from frame to frame
    path: Path | None = None  # the picture's file
    seconds: float | None = None  # from the start of a video
    untracked: Objects | None = None  # the frame's other objects, which have no track yet
    mask_pieces: NDArray[Any] | None = None  # see masks.py
    coefficients: Floats | None = None  # until NMS is done, these and the prototypes stand for the masks
    prototypes: PlacedPrototypes | None = None

    per_object = (*Objects.per_object, "confidence", "box_id", "tracker_id", "mask_pieces", "coefficients")

    @property
    def xyxy(self) -> Floats:
        """(n, 4): left, top, right, bottom, in the picture's pixels."""
        return self.edges * np.array(self.size * 2, np.float32)

    @property
    def class_name(self) -> NDArray[np.str_]:
        """Each entry's class name, as an array: `found[found.class_name == "car"]`."""
        known = len(self.names)
        return np.array([self.names[own] if own < known else str(own) for own in self.class_id.tolist()], str)

    @property
    def keypoints(self) -> Floats | None:
        """(n, keypoints, 3): x and y in the picture's pixels, and the visibility from 0 to 1."""
        if self.points is None or self.visibility is None:
            return None
        return np.dstack([self.points * self.size, self.visibility]).astype(np.float32)

    @property
    def corners(self) -> Floats | None:
        """(n, 4, 2): a rotated box's, in the picture's pixels. `xyxy` then has their bounds."""
        return None if self.points is None or self.task != "rotated" else (self.points * self.size).astype(np.float32)

    @property
    def masks(self) -> NDArray[np.bool_] | None:
        """(n, height, width), made anew at each call. For many objects in a large picture, use `local_masks`."""
        if self.task != "masks":
            return None
        masks = np.zeros((len(self), *self.size[::-1]), np.bool_)
        for whole, own in zip(masks, self.local_masks(), strict=True):
            own.paste_into(whole)
        return masks

    def local_masks(self) -> Iterator[LocalMask]:
        """Yields each entry's mask inside its box alone: `left`, `top` and boolean `pixels`."""
        if (pieces := self.with_own_masks().mask_pieces) is not None:
            yield from (in_pixels(own, self.size) for own in pieces)
        elif self.points is not None and self.task != "keypoints":
            yield from (rasterised(outline, self.size) for outline in self.points * self.size)

    def with_own_masks(self) -> Detections:
        """With each mask cut out of the prototypes, which are large, and are let go."""
        if self.prototypes is None or self.coefficients is None:
            return self
        pieces = cut_out(self.prototypes, self.coefficients, self.edges)
        return self.changed(mask_pieces=pieces, coefficients=None, prototypes=None)

    def transformed(self, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Detections:
        """Each x and y becomes `scale` times itself, plus `shift`."""
        moved = Objects.transformed(self.with_own_masks(), scale, shift)
        if moved.mask_pieces is None:
            return moved
        factor, offset = (np.tile(np.multiply(own, (1, 1)), 2) for own in (scale, shift))
        pieces = [[one._replace(edges=one.edges * factor + offset) for one in own] for own in moved.mask_pieces]
        return moved.changed(mask_pieces=as_object_array(pieces))

    def clipped(self, left: float, top: float, right: float, bottom: float) -> Detections:
        """Cut to a rectangle, in fractions of the picture."""
        cut = Objects.clipped(self.with_own_masks(), left, top, right, bottom)
        if cut.mask_pieces is None:
            return cut
        low, high = (left, top) * 2, (right, bottom) * 2
        pieces = [[piece.clipped(low, high) for piece in own] for own in cut.mask_pieces]
        return cut.changed(mask_pieces=as_object_array(pieces))

    def joined(self, *others: Detections) -> Detections:
        """These entries, and then the others of the same picture. Each part's boxes stay boxes of their own."""
        parts, first_free = [], 0
        for part in (self, *others):
            parts.append(part.changed(box_id=part.box_id + first_free))
            first_free += int(part.box_id.max(initial=-1)) + 1
        return Objects.joined(*parts)

    def __eq__(self, other: object) -> bool:
        """The same boxes, scores, classes and tracks in the same order, in a picture of the same size."""
        if not isinstance(other, Detections):
            return NotImplemented
        fields = ("size", "xywh", "confidence", "class_id", "tracker_id", "points", "visibility")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in fields)

    def __repr__(self) -> str:
        counts = [f"{count} {name}" for name, count in Counter(self.class_name.tolist()).most_common()]
        shown = counts if len(counts) <= _MOST_SHOWN else [*counts[:_MOST_SHOWN], "..."]
        return f"<Detections in {self.size[0]}x{self.size[1]} pixels: {', '.join(shown) or 'none'}>"

    def _columns(self) -> list[str]:
        file, track = [] if self.path is None else ["file"], [] if self.tracker_id is None else ["track_id"]
        return [*file, *COLUMNS, *TASK_COLUMNS[self.task], *track]

    def to_dicts(self) -> list[Row]:
        """A row of plain values for each entry, as `json.dumps` and `pandas.DataFrame` take. Lengths are pixels."""
        columns = self.class_id.tolist(), self.class_name.tolist(), self.confidence.tolist(), *self.xyxy.T.tolist()
        pairs = zip(zip(*columns, strict=True), self.task_values(), strict=True)
        rows = [dict(zip(COLUMNS, row, strict=True)) | further for row, further in pairs]
        if self.path is not None:
            rows = [{"file": str(self.path)} | row for row in rows]
        if self.tracker_id is None:
            return rows
        return [row | {"track_id": track} for row, track in zip(rows, self.tracker_id.tolist(), strict=True)]

    def task_values(self) -> list[Row]:
        """For each entry, what its task adds to `to_dicts`. An angle is the longer side's, in degrees clockwise."""
        values: Iterable[tuple[Any, ...]] = [()] * len(self)
        if self.task == "masks":
            values = [(int(own.pixels.sum()), own.outline().tolist()) for own in self.local_masks()]
        elif (keypoints := self.keypoints) is not None:
            values = [(own,) for own in keypoints.astype(float).round(3).tolist()]
        elif (corners := self.corners) is not None:
            columns = areas(corners), np.degrees(angles_of(corners)), corners
            values = zip(*(own.astype(float).round(2).tolist() for own in columns), strict=True)
        return [dict(zip(TASK_COLUMNS[self.task], own, strict=True)) for own in values]

    def to_supervision(self) -> Any:
        """As the `supervision` package's Detections, for its annotators, zones and trackers."""
        further = {"xyxyxyxy": self.corners, "keypoints": self.keypoints}
        return import_dependency("supervision").Detections(
            xyxy=self.xyxy,
            confidence=self.confidence.copy(),
            class_id=self.class_id.astype(int),
            tracker_id=None if self.tracker_id is None else self.tracker_id.astype(int),
            mask=self.masks,
            data={"class_name": self.class_name} | {key: own for key, own in further.items() if own is not None},
        )

    def _pixels_and_edges(self, source: PictureSource) -> tuple[Pixels, Floats]:
        """The picture, which may be a resized copy of the one detected in, and the boxes' edges in it."""
        pixels = as_pixels(source)
        return pixels, replace(self, size=size_of_picture(pixels)).xyxy

    def crops(self, source: PictureSource) -> list[Pixels]:
        """A BGR copy of each entry's part of the picture, at least one pixel large.

        What lies outside a mask is black, and a rotated box is turned level.
        """
        pixels, edges = self._pixels_and_edges(source)
        found = self.changed(size=size_of_picture(pixels))
        if (corners := found.corners) is not None:
            return [rotated_crop(pixels, own) for own in corners]
        if self.task != "masks":
            return [crop.copy() for crop in crops_of(pixels, edges)]
        return [masked_crop(pixels, *own) for own in found.local_masks()]

    def plot(
        self,
        source: PictureSource,
        *,
        labels: bool = True,
        scores: bool = True,
        line_width: int | None = None,
        notes: Sequence[str] | None = (),
        blur: bool = False,
    ) -> Pixels:
        """A BGR copy of the picture with the boxes drawn.

            cv2.imwrite("boxes.jpg", found.plot("photo.jpg"))

        `labels` and `scores` choose the text, `line_width` is in pixels, and `notes` has a remark for each entry.
        With `blur`, the objects are blurred instead, and so are those in a video's frame that have no track yet.
        """
        if line_width is not None and not 1 <= line_width <= MAX_LINE_WIDTH:
            raise DarknetError(f"line_width is in pixels, from 1 to {MAX_LINE_WIDTH}, not {line_width}")
        pixels, edges = self._pixels_and_edges(source)
        if blur:
            others = edges[:0] if self.untracked is None else self.untracked.edges * (size_of_picture(pixels) * 2)
            return blur_boxes(pixels, np.concatenate([edges, others]))
        pairs = zip(self.class_name.tolist(), self.confidence.tolist(), strict=True)
        texts = [f"{name} {score:.0%}" if scores else name for name, score in pairs]
        boxes, drawn = [], []
        for entries in by_box(self):
            drawn.append(best := entries[0])
            label = ", ".join(texts[index] for index in entries) + (
                f" [{notes[best]}]" if notes is not None and len(notes) else ""
            )
            colour = int(self.class_id[best])
            if self.tracker_id is not None:
                colour = int(self.tracker_id[best])
                label = f"#{colour} {label}"
            boxes.append((edges[best], colour, label if labels else ""))
        found = self[np.array(drawn, np.int64)].changed(size=size_of_picture(pixels))
        masks = found.local_masks() if self.task == "masks" else ()
        return draw_boxes(pixels, boxes, line_width and round(line_width), masks, found.corners, found.keypoints)


COLUMNS = ("class_id", "class_name", "confidence", "left", "top", "right", "bottom")  # of `to_dicts`
TASK_COLUMNS = {
    "boxes": (),
    "masks": ("area", "outline"),
    "keypoints": ("keypoints",),
    "rotated": ("area", "angle", "corners"),
}


def as_detections(labels: Objects, size: Size, names: Sequence[str] = ()) -> Detections:
    """Labelled objects as certain ones, in a picture of this size."""
    count = len(labels)
    return Detections(**vars(labels), confidence=np.ones(count, "f"), box_id=np.arange(count), size=size, names=names)


def as_labels(found: Detections) -> Objects:
    """Each box with its best class, as a label file holds it: a mask as its outline."""
    found = found[np.array([own[0] for own in by_box(found)], np.int64)]
    labels = Objects(found.xywh, found.class_id, found.task, found.points)
    if found.task == "masks":
        outlines = [own.outline() / found.size for own in found.local_masks()]
        has_area = np.array([len(own) > 2 for own in outlines], np.bool_)
        return labels[has_area].with_points(stacked([own for own in outlines if len(own) > 2]))
    if found.visibility is not None:
        labels = labels.changed(visibility=found.visibility >= 0.5)
    return labels


def above(found: Detections, thresh: float | Sequence[float]) -> Detections:
    """Those that score above one threshold, or above their class's."""
    return found[is_above(found, thresh)]


def is_above(found: Detections, thresh: float | Sequence[float]) -> NDArray[np.bool_]:
    return found.confidence > (np.take(thresh, found.class_id) if isinstance(thresh, Sequence) else thresh)


def by_box(found: Detections) -> list[list[int]]:
    """The entries of each box, best first, with the boxes in the order of their best entries."""
    groups: dict[int, list[int]] = {}
    for index, box in enumerate(found.box_id.tolist()):
        groups.setdefault(box, []).append(index)
    return list(groups.values())


def best_of_each_box(found: Detections) -> Detections:
    """Keeps only the best class of each box, and sorts the result by falling score."""
    order = np.argsort(-found.confidence, kind="stable")
    _, firsts = np.unique(found.box_id[order], return_index=True)
    return found[order[np.sort(firsts)]]
