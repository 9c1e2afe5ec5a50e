"""What a detector finds in one picture."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, import_dependency
from darknet.common.limits import MAX_LINE_WIDTH
from darknet.common.objects import Objects
from darknet.common.shape import Size
from darknet.common.table import Row, Table
from darknet.graph.values import Floats, Indices
from darknet.media.drawing import blur_boxes, draw_boxes
from darknet.media.pictures import Pixels, crops_of, size_of_picture
from darknet.media.sources import PictureSource, as_pixels

_MOST_SHOWN = 8  # classes in a repr


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections(Objects, Table):
    """One entry per box and class, best first. As in Darknet, boxes may reach outside the picture.

    `xywh` has each one's centre, width and height as fractions of the picture, and `xyxy` its edges in pixels.
    """

    confidence: Floats
    box_id: Indices  # equal for the classes of one box
    size: Size  # the picture's width and height
    names: Sequence[str] = ()  # of all the model's classes
    tracker_id: Indices | None = None  # from `Detector.track`: an object keeps its number from frame to frame
    path: Path | None = None  # the picture's file
    seconds: float | None = None  # from the start of a video
    untracked: Objects | None = None  # the frame's other objects, which have no track yet

    per_object = (*Objects.per_object, "confidence", "box_id", "tracker_id")

    @property
    def xyxy(self) -> Floats:
        """(n, 4): left, top, right, bottom, in the picture's pixels."""
        return self.edges * np.array(self.size * 2, np.float32)

    @property
    def class_name(self) -> NDArray[np.str_]:
        """Each entry's class name, as an array: `found[found.class_name == "car"]`."""
        known = len(self.names)
        return np.array([self.names[own] if own < known else str(own) for own in self.class_id.tolist()], str)

    def __eq__(self, other: object) -> bool:
        """The same boxes, scores, classes and tracks in the same order, in a picture of the same size."""
        if not isinstance(other, Detections):
            return NotImplemented
        fields = ("size", "xywh", "confidence", "class_id", "tracker_id")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in fields)

    def __repr__(self) -> str:
        counts = [f"{count} {name}" for name, count in Counter(self.class_name.tolist()).most_common()]
        shown = counts if len(counts) <= _MOST_SHOWN else [*counts[:_MOST_SHOWN], "..."]
        return f"<Detections in {self.size[0]}x{self.size[1]} pixels: {', '.join(shown) or 'none'}>"

    def to_dicts(self) -> list[Row]:
        """A flat row of plain values for each entry, as `json.dumps` and `pandas.DataFrame` take. Edges are pixels."""
        columns = self.class_id.tolist(), self.class_name.tolist(), self.confidence.tolist(), *self.xyxy.T.tolist()
        rows = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*columns, strict=True)]
        if self.path is not None:
            rows = [{"file": str(self.path)} | row for row in rows]
        if self.tracker_id is None:
            return rows
        return [row | {"track_id": track} for row, track in zip(rows, self.tracker_id.tolist(), strict=True)]

    def to_supervision(self) -> Any:
        """As the `supervision` package's Detections, for its annotators, zones and trackers."""
        return import_dependency("supervision").Detections(
            xyxy=self.xyxy,
            confidence=self.confidence.copy(),
            class_id=self.class_id.astype(int),
            tracker_id=None if self.tracker_id is None else self.tracker_id.astype(int),
            data={"class_name": self.class_name},
        )

    def _on(self, source: PictureSource) -> tuple[Pixels, Floats]:
        """The picture, which may be a resized copy of the one detected in, and the boxes' edges in it."""
        pixels = as_pixels(source)
        return pixels, replace(self, size=size_of_picture(pixels)).xyxy

    def crops(self, source: PictureSource) -> list[Pixels]:
        """A BGR copy of each entry's part of the picture, at least one pixel large."""
        return [crop.copy() for crop in crops_of(*self._on(source))]

    def plot(
        self,
        source: PictureSource,
        *,
        labels: bool = True,
        scores: bool = True,
        line_width: int | None = None,
        notes: Sequence[str] = (),
        blur: bool = False,
    ) -> Pixels:
        """A BGR copy of the picture with the boxes drawn. `notes` has a remark for each entry's label.

        With `blur`, the objects are blurred instead, and so are those in a video's frame that have no track yet.
        """
        if line_width is not None and not 1 <= line_width <= MAX_LINE_WIDTH:
            raise DarknetError(f"line_width is in pixels, from 1 to {MAX_LINE_WIDTH}, not {line_width}")
        pixels, edges = self._on(source)
        if blur:
            others = edges[:0] if self.untracked is None else self.untracked.edges * (size_of_picture(pixels) * 2)
            return blur_boxes(pixels, np.concatenate([edges, others]))
        pairs = zip(self.class_name.tolist(), self.confidence.tolist(), strict=True)
        texts = [f"{name} {score:.0%}" if scores else name for name, score in pairs]
        boxes = []
        for entries in by_box(self):
            best = entries[0]
            label = ", ".join(texts[index] for index in entries) + (f" [{notes[best]}]" if notes else "")
            colour = int(self.class_id[best])
            if self.tracker_id is not None:
                colour = int(self.tracker_id[best])
                label = f"#{colour} {label}"
            boxes.append((edges[best], colour, label if labels else ""))
        return draw_boxes(pixels, boxes, line_width)


COLUMNS = ("class_id", "class_name", "confidence", "left", "top", "right", "bottom")  # of `to_dicts`


def as_detections(labels: Objects, size: Size, names: Sequence[str] = ()) -> Detections:
    """Labelled objects as certain ones, in a picture of this size."""
    count = len(labels)
    return Detections(**vars(labels), confidence=np.ones(count, "f"), box_id=np.arange(count), size=size, names=names)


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
