"""One picture's or frame's results, as Darknet's lines, as JSON and as rows."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from darknet.formats.picture_list import Listed
from darknet.infer.classifier import Classifier
from darknet.infer.detections import Detections, by_box
from darknet.media.pictures import Pixels

_BOX_KEYS = ("center_x", "center_y", "width", "height")

Opinion = tuple[int, str, float]  # a second-stage classifier's class, its name, and its probability


def second_opinions(classifier: Classifier, pixels: Pixels, found: Detections) -> list[Opinion]:
    chances = classifier.predict_boxes(pixels, found.xyxy)
    return [
        (best, classifier.names[best], float(own[best]))
        for own, best in zip(chances, chances.argmax(1).tolist(), strict=True)
    ]


def _as_cell(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value, separators=(",", ":"))
    return round(value, 4) if isinstance(value, float) else value


@dataclass(frozen=True)
class Result:
    number: int  # counted from 1
    found: Detections
    pixels: Pixels | None  # None where no writer needs them
    opinions: Sequence[Opinion] = ()

    def drawn(self, style: Mapping[str, Any]) -> Pixels:
        """`style` has keywords of `Detections.plot`."""
        assert self.pixels is not None
        return self.found.plot(self.pixels, notes=[name for _, name, _ in self.opinions], **style)

    def lines(self, extended: bool, after: str = "") -> list[str]:
        """Darknet's line for each detection. Boxes run from left to right, each with its classes from the best down."""
        found, opinions, lines = self.found, self.opinions, []
        corners = found.xyxy.tolist()
        left_to_right = sorted(by_box(found), key=lambda entries: corners[entries[0]][0])
        for index in (index for entries in left_to_right for index in entries):
            left, top, right, bottom = corners[index]
            x, y, w, h = (round(value) for value in (left, top, right - left, bottom - top))
            tail = f"\t(left_x: {x:4}   top_y: {y:4}   width: {w:4}   height: {h:4})" if extended else ""
            tail += "" if found.tracker_id is None else f"\t[track {found.tracker_id[index]}]"
            tail += f"\t[{opinions[index][1]}: {opinions[index][2]:.0%}]" if opinions else ""
            lines.append(f"{found.names[found.class_id[index]]}: {100 * found.confidence[index]:.0f}%{after}{tail}")
        return lines

    def json_objects(self) -> list[dict[str, Any]]:
        """In the form of Darknet's result.json."""
        found = self.found
        rows = zip(found.xywh.tolist(), found.class_id.tolist(), found.confidence.tolist(), strict=True)
        objects: list[dict[str, Any]] = [
            {
                "class_id": label,
                "name": found.names[label],
                "relative_coordinates": {key: round(value, 6) for key, value in zip(_BOX_KEYS, box, strict=True)},
                "confidence": round(score, 6),
            }
            for box, label, score in rows
        ]
        for entry, values in zip(objects, found.task_values(), strict=True):
            entry |= values
        if found.tracker_id is not None:
            for entry, track in zip(objects, found.tracker_id.tolist(), strict=False):
                entry["track_id"] = track
        for entry, (label, name, chance) in zip(objects, self.opinions, strict=False):
            entry["classifier"] = {"class_id": label, "name": name, "confidence": round(chance, 6)}
        return objects

    def table_rows(self, **first_cells: object) -> list[list[object]]:
        return [list(map(_as_cell, (first_cells | row).values())) for row in self.found.to_dicts()]


@dataclass(frozen=True, kw_only=True)
class PictureResult(Result):
    picture: Listed
    labelled: Detections  # for a label file, in the data set's classes

    def json_record(self) -> dict[str, Any]:
        return {"frame_id": self.number, "filename": self.picture.name, "objects": self.json_objects()}


class Totals:
    """The objects of each class in all pictures or frames. A tracked object counts once."""

    def __init__(self) -> None:
        self._detections = Counter[str]()
        self._tracks: dict[int, str] = {}

    def add(self, found: Detections) -> None:
        if found.tracker_id is None:
            self._detections.update(found.class_name.tolist())
        else:
            self._tracks.update(zip(found.tracker_id.tolist(), found.class_name.tolist(), strict=True))

    def __str__(self) -> str:
        counts = (self._detections + Counter(self._tracks.values())).most_common()
        parts = (f"{count} of class {name}" if name.isdecimal() else f"{count} {name}" for name, count in counts)
        listed = ", ".join(parts) or "none"
        return f"{'Tracks' if self._tracks else 'Detections'} in all: {listed}"
