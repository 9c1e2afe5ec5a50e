"""Counts tracked objects that cross a line or enter a zone. An object is its box's centre.

Lines and zones are in fractions of the frame, so they stay on the scene if a stream changes its resolution. An object
is taken to move straight from one sighting to the next, so it is counted however far it gets between two frames.
"""

import collections
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, warn
from darknet.common.shape import Size
from darknet.common.table import Row, Table
from darknet.infer.detections import Detections
from darknet.infer.tracking import has_ended
from darknet.media.drawing import draw_outline
from darknet.media.pictures import Pixels, size_of_picture

Tally = collections.Counter[str]  # objects by class
Coordinates = Sequence[float] | Sequence[Sequence[float]]  # of a line or a zone
Points = NDArray[np.float64]  # (..., 2)

_CORE = 0.2  # the share of a box's sides, around its centre, that must pass a line; so jitter does not count


def _listed(counts: Tally) -> str:
    """As `3 (2 car, 1 person)`."""
    by_class = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return f"{counts.total()} ({by_class})" if counts else "0"


def _side(start: Points, end: Points, point: Points) -> NDArray[np.float64]:
    """Above 0 on the screen's right of a line that points down, and below 0 on its left."""
    along, offset = end - start, point - start
    return along[..., 1] * offset[..., 0] - along[..., 0] * offset[..., 1]


def _crosses(start: Points, end: Points, before: Points, now: Points) -> NDArray[np.bool_]:
    """Whether the step from `before` to `now` passes between `start` and `end`."""
    changes_side = (_side(start, end, before) > 0) != (_side(start, end, now) > 0)
    return changes_side & (_side(before, now, start) * _side(before, now, end) <= 0)


@dataclass
class _Path:
    """What a counter remembers of one track."""

    before: Points
    now: Points
    time: float = 0
    frame: int = 0
    side: int = 0  # of a line, on which it last was clearly
    came_through: bool = False  # between a line's ends, when it last changed sides
    is_counted: bool = False  # in a zone


class _Paths:
    def __init__(self) -> None:
        self._paths: dict[int, _Path] = {}
        self._frame = 0

    def advance(self, found: Detections, time: float) -> list[_Path]:
        """Moves each object's path on to this frame, and returns them."""
        assert found.tracker_id is not None
        self._frame += 1
        paths = []
        for track, centre in zip(found.tracker_id.tolist(), found.centres.astype(float), strict=True):
            path = self._paths.setdefault(track, _Path(centre, centre))
            path.before, path.now, path.time, path.frame = path.now, centre, time, self._frame
            paths.append(path)
        known = self._paths.items()
        self._paths = {track: own for track, own in known if not has_ended(time - own.time, self._frame - own.frame)}
        return paths


class LineCounter:
    """Crossings by class and direction: right and left for a line that is more upright than level, else down and up.

    `points` are its ends, as fractions of a frame of this `size`.
    """

    def __init__(self, name: str, points: Points, size: Size) -> None:
        self.name, self.points = name, points
        (x0, y0), (x1, y1) = (points * size).tolist()
        is_upright = abs(y1 - y0) > abs(x1 - x0)
        is_in_order = y1 > y0 if is_upright else x1 < x0  # it is made to point down, or else left
        self._start, self._end = points if is_in_order else points[::-1]
        self._ways = {1: "right", -1: "left"} if is_upright else {1: "down", -1: "up"}
        self._counts = {way: Tally() for way in self._ways.values()}
        self._paths = _Paths()

    def update(self, found: Detections, time: float) -> None:
        margins = _CORE / 2 * found.sides @ abs(self._end - self._start)[::-1]
        for path, margin, name in zip(
            self._paths.advance(found, time), margins, found.class_name.tolist(), strict=True
        ):
            before, now = _side(self._start, self._end, np.stack([path.before, path.now])).tolist()
            if (before > 0) != (now > 0):
                path.came_through = bool(_crosses(self._start, self._end, path.before, path.now))
            side = 1 if now > 0 else -1
            if not path.side:
                path.side = side
            elif side != path.side and abs(now) > margin:
                if path.came_through:
                    self._counts[self._ways[side]][name] += 1
                path.side = side

    def counts(self) -> dict[str, dict[str, int]]:
        return {way: dict(counts) for way, counts in self._counts.items()}

    def caption(self) -> str:
        return f"{self.name}: " + ", ".join(f"{counts.total()} {way}" for way, counts in self._counts.items())

    def summary(self) -> str:
        return f"{self.name}: " + "; ".join(f"{way} {_listed(counts)}" for way, counts in self._counts.items())


class ZoneCounter:
    """The objects inside a polygon now, and all that have been. One that leaves and returns counts once."""

    def __init__(self, name: str, points: Points) -> None:
        self.name, self.points = name, points
        self._corners, self._next_corners = points.astype(np.float32), np.roll(points, 1, 0)
        self._inside, self._total, self._most = Tally(), Tally(), 0
        self._paths = _Paths()

    def update(self, found: Detections, time: float) -> None:
        self._inside = Tally()
        for path, name in zip(self._paths.advance(found, time), found.class_name.tolist(), strict=True):
            if is_inside := cv2.pointPolygonTest(self._corners, path.now.tolist(), False) >= 0:
                self._inside[name] += 1
            if not path.is_counted and (
                is_inside or _crosses(self.points, self._next_corners, path.before, path.now).any()
            ):
                self._total[name] += 1
                path.is_counted = True
        self._most = max(self._most, self._inside.total())

    def counts(self) -> dict[str, dict[str, int]]:
        return {"inside": dict(self._inside), "total": dict(self._total)}

    def caption(self) -> str:
        return f"{self.name}: {self._inside.total()} inside, {self._total.total()} in all"

    def summary(self) -> str:
        return f"{self.name}: in all {_listed(self._total)}; at most {self._most} at once"


def _points(values: Coordinates) -> Points:
    """From x0, y0, x1, y1 and so on, or from pairs. There are none if the values are anything else."""
    with suppress(TypeError, ValueError):
        if np.isfinite(points := np.array(values, float).reshape(-1, 2)).all() and (points >= 0).all():
            return points
    return np.zeros((0, 2))


def line_points(values: Coordinates) -> Points:
    if len(points := _points(values)) != 2 or (points[0] == points[1]).all():
        raise DarknetError(f"the line {values} is not two different points, as X0,Y0,X1,Y1")
    return points


def zone_points(values: Coordinates) -> Points:
    if len(points := _points(values)) == 2:
        points = points[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
    if len(np.unique(points, axis=0)) < 3:
        raise DarknetError(f"the zone {values} is neither a polygon, as X0,Y0,X1,Y1,X2,Y2, nor a box's two corners")
    return points


def _as_fractions(name: str, points: Points, size: Size) -> Points:
    frame = f"the frame, which has {size[0]} x {size[1]} pixels"
    if (points.min(0) > size).any():
        raise DarknetError(f"{name} lies outside {frame}, so it would count nothing")
    if (points > size).any():
        warn(f"{name} reaches outside {frame}")
    return points if points.max() <= 1 else points / size


class Counter(Table):
    """Counts one video's tracked objects as they cross lines or enter zones.

        counter = darknet.Counter(lines=[(0.5, 0, 0.5, 1)])
        for frame, found in detector.track("clip.mp4"):
            counter.update(found)
        print(counter.to_dicts())

    A line is x0, y0, x1, y1. A zone is a polygon's corners, or two opposite corners of a box. They are in the first
    frame's pixels or, if no value is above 1, in fractions of the frame.
    """

    def __init__(self, lines: Sequence[Coordinates] = (), zones: Sequence[Coordinates] = ()) -> None:
        self._lines = {f"line {number}": line_points(own) for number, own in enumerate(lines, 1)}
        self._zones = {f"zone {number}": zone_points(own) for number, own in enumerate(zones, 1)}
        self._counters: list[LineCounter | ZoneCounter] = []  # from the first frame on

    def update(self, found: Detections) -> None:
        """Takes the next frame's objects, from `Detector.track`."""
        if getattr(found, "tracker_id", None) is None:
            raise DarknetError("a Counter needs track ids; give it the Detections of `Detector.track`")
        if not self._counters:
            size = found.size
            self._counters += [
                LineCounter(name, _as_fractions(name, own, size), size) for name, own in self._lines.items()
            ]
            self._counters += [ZoneCounter(name, _as_fractions(name, own, size)) for name, own in self._zones.items()]
        for counter in self._counters:
            counter.update(found, found.seconds or 0)

    def counts(self) -> dict[str, dict[str, dict[str, int]]]:
        """By line or zone, direction and class. A zone's directions are `inside`, at present, and `total`."""
        return {counter.name: counter.counts() for counter in self._counters}

    def to_dicts(self) -> list[Row]:
        """A row for each line or zone, direction and class: `name`, `direction`, `class_name` and `count`."""
        return [
            {"name": name, "direction": direction, "class_name": class_name, "count": count}
            for name, by_direction in self.counts().items()
            for direction, by_class in by_direction.items()
            for class_name, count in by_class.items()
        ]

    def summaries(self) -> list[str]:
        """A line of text for each line or zone."""
        return [counter.summary() for counter in self._counters]

    def __repr__(self) -> str:
        return f"<Counter: {' | '.join(self.summaries()) or 'nothing counted yet'}>"

    def draw(self, frame: Pixels, line_width: int | None = None) -> Pixels:
        """Draws the lines and zones with their counts, in place, and returns the frame."""
        for counter in self._counters:
            draw_outline(frame, counter.points * size_of_picture(frame), counter.caption(), line_width)
        return frame
