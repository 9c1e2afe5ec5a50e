"""Counts tracked objects that cross a line or stand in a zone, with `supervision`'s zones. An object is its centre."""

from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import import_extra
from darknet.infer.detections import Detections
from darknet.infer.tracking import FORGET_SECONDS

Points = NDArray[np.float64]  # (n, 2), in the picture's pixels
_MOST_TRACKS = 10_000  # that a line remembers
_CORE = 0.2  # the share of a box's sides, around its centre, that must pass a line; so jitter does not count


def _listed(counts: Counter[str]) -> str:
    """As `3 (2 car, 1 person)`."""
    by_class = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return f"{counts.total()} ({by_class})" if counts else "0"


class LineCounter:
    """Crossings by class and direction: right and left for a line that is more upright than level, else down and up."""

    def __init__(self, name: str, points: Points, frame_rate: float) -> None:
        supervision = import_extra("supervision", "track")
        self.name, self.points = name, points
        (x0, y0), (x1, y1) = points.tolist()
        is_upright = abs(y1 - y0) > abs(x1 - x0)
        # The library's "in" and "out" depend on the line's direction, so it is made to point down, or else left.
        is_in_order = y1 > y0 if is_upright else x1 < x0
        self._start, self._end = points if is_in_order else points[::-1]
        directions = ("right", "left") if is_upright else ("down", "up")
        self._counts = {way: Counter[str]() for way in directions}
        self._zone = supervision.LineZone(
            supervision.Point(*self._start),
            supervision.Point(*self._end),
            max_absent_frames=max(round(FORGET_SECONDS * frame_rate), 30),
        )
        self._passage_of_track: dict[int, int] = {}
        self._passages = 0

    def _passage_numbers(self, found: Detections) -> NDArray[np.int64]:
        """For each box, the number of its track's passage, or -1 if it lies beyond one of the line's ends.

        A passage lasts while a track stays between the ends. The library gets these numbers in place of the tracks',
        since it would otherwise count an object that walks around an end as a crossing.
        """
        assert found.tracker_id is not None
        along = self._end - self._start
        shares = (found.xywh[:, :2] * found.size - self._start) @ along / (along @ along)
        known = self._passage_of_track
        for track, share in zip(found.tracker_id.tolist(), shares.tolist(), strict=True):
            passage = known.pop(track, None)
            if 0 <= share <= 1:
                if passage is None:
                    self._passages += 1
                    passage = self._passages
                known[track] = passage
        while len(known) > _MOST_TRACKS:
            del known[next(iter(known))]
        return np.array([known.get(track, -1) for track in found.tracker_id.tolist()], int)

    def update(self, found: Detections, time: float) -> None:
        earlier = self._passages
        passages, cores = self._passage_numbers(found), found.xywh.copy()
        # A new passage's box shrinks to a point, so that it starts on the side of the line where its centre is.
        cores[:, 2:] *= np.where(passages > earlier, 0, _CORE)[:, None]
        cores_found = replace(found, xywh=cores, tracker_id=passages)
        crossed = self._zone.trigger(cores_found.to_supervision())
        for counts, has_crossed in zip(self._counts.values(), crossed, strict=True):
            counts.update(found.class_name[has_crossed].tolist())

    def counts(self) -> dict[str, dict[str, int]]:
        return {way: dict(counts) for way, counts in self._counts.items()}

    def caption(self) -> str:
        return f"{self.name}: " + ", ".join(f"{counts.total()} {way}" for way, counts in self._counts.items())

    def summary(self) -> str:
        return f"{self.name}: " + "; ".join(f"{way} {_listed(counts)}" for way, counts in self._counts.items())


class ZoneCounter:
    """The objects inside a polygon now, and all that have been. One that leaves and returns counts once."""

    def __init__(self, name: str, points: Points) -> None:
        supervision = import_extra("supervision", "track")
        self.name, self.points = name, points
        self._zone = supervision.PolygonZone(points.round().astype(int), [supervision.Position.CENTER])
        self._inside, self._total, self._most = Counter[str](), Counter[str](), 0
        self._last_seen: dict[int, float] = {}  # of the tracks that are in the total

    def update(self, found: Detections, time: float) -> None:
        assert found.tracker_id is not None
        is_inside = self._zone.trigger(replace(found, tracker_id=None).to_supervision())
        self._inside = Counter(found.class_name[is_inside].tolist())
        self._most = max(self._most, self._inside.total())
        for track, name, inside in zip(found.tracker_id.tolist(), found.class_name.tolist(), is_inside, strict=True):
            if inside and track not in self._last_seen:
                self._total[name] += 1
            if inside or track in self._last_seen:
                self._last_seen[track] = time
        self._last_seen = {track: seen for track, seen in self._last_seen.items() if time - seen <= FORGET_SECONDS}

    def counts(self) -> dict[str, dict[str, int]]:
        return {"inside": dict(self._inside), "total": dict(self._total)}

    def caption(self) -> str:
        return f"{self.name}: {self._inside.total()} inside, {self._total.total()} in all"

    def summary(self) -> str:
        return f"{self.name}: in all {_listed(self._total)}; at most {self._most} at once"
