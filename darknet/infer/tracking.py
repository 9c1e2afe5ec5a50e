"""Gives each object of a video a lasting number: a Kalman filter for each track, and ByteTrack's rounds of matching.

Boxes are fractions of the frame, and distances are measured in box sizes, so the resolution does not matter.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from darknet.common.boxes import edges_of, overlapping_pairs
from darknet.common.objects import Objects
from darknet.graph.values import Indices
from darknet.infer.detections import Detections, above, best_of_each_box, is_above

Values = NDArray[np.float64]

_LOST_SECONDS, _LOST_FRAMES = 1, 3  # a track ends once its object has been unseen for both
_LOW_SCORE = 0.1  # a box down to this score can continue a track, though not start one
_SIGHTINGS_TO_CONFIRM, _SECONDS_TO_CONFIRM = 3, 0.39  # either is enough
_SAME_OBJECT_IOU = 0.7  # boxes of different classes that overlap this much show one object
_LEAST_IOU, _LEAST_WEAK_IOU = 0.2, 0.5  # between a track's predicted box and the one that continues it
_LEAST_HIDDEN_IOU = 0.45  # the same, where an object's height jumps because a part of it is hidden, or shows again
_FIRST_STEP_SIZES, _FIRST_STEP_SHARE = 4, 0.3  # how far a new object may move: in its sizes, or as a share of the frame
_MOST_GROWTH = 1.5  # of a box's side, from one frame to the next; and as much again in each second between them
_SIZES_A_SECOND = 2  # that an object may move unforeseen, as when it starts to walk
_LONGEST_INTERVAL = 2  # seconds; a longer one allows no more of those two
_NEIGHBOURS_ACROSS = 3  # in a crowd, an object is looked for among so many on each side
_POSITION_NOISE, _SPEED_NOISE = 1 / 20, 1 / 160  # in box sizes, for each frame
_FAST = 0.25  # box sizes in a frame
_LEAST_SIDE = 1e-6
_LONGEST_STEP = 30  # frames


def has_ended(seconds_unseen: float, frames_unseen: int) -> bool:
    """Whether a track that was last reported so long ago is certain not to come back."""
    return seconds_unseen > 2 * _LOST_SECONDS and frames_unseen > 2 * _LOST_FRAMES


class _Track:
    """One object. Each of its box's cx, cy, w and h has a Kalman filter of its value and its speed."""

    def __init__(self, box: Values, time: float) -> None:
        self.box, self.speed = box, np.zeros(4)
        self._start = box[:2]
        self.number = 0  # until it is confirmed
        self.first_seen = self.last_seen = time
        self.sightings, self.strong_sightings, self.frames_unseen = 1, 0, 0
        self.votes = Counter[int]()  # each class's scores so far, in thousandths
        self.was_missed, self._steps_unseen = False, 0.0
        self._reset_variances()

    def _reset_variances(self) -> None:
        """The covariance is in units of the box's size, and so is the same for all four filters."""
        self._variance, self._covariance = (2 * _POSITION_NOISE) ** 2, 0.0
        self._speed_variance = (10 * _SPEED_NOISE) ** 2

    @property
    def class_id(self) -> int:
        return max(self.votes, key=self.votes.__getitem__)

    @property
    def is_fast(self) -> bool:
        return bool((abs(self.box[:2] - self._start) > _FAST * self.box[2:] * (self.sightings - 1)).any())

    def predict(self, steps: float) -> None:
        self.box = self.box + steps * self.speed
        self.box[2:] = self.box[2:].clip(_LEAST_SIDE)
        self._variance += steps * (2 * self._covariance + steps * self._speed_variance + _POSITION_NOISE**2)
        self._covariance += steps * self._speed_variance
        self._speed_variance += steps * _SPEED_NOISE**2
        self.frames_unseen += 1
        self._steps_unseen += steps

    def correct(self, box: Values, time: float, has_jumped: bool) -> None:
        """After a jump the filter starts again, from the speed that the jump shows."""
        error = box - self.box
        if has_jumped:
            self.box = box
            self.speed[:2] += error[:2] / self._steps_unseen
            self._reset_variances()
        else:
            gain, speed_gain = np.array([self._variance, self._covariance]) / (self._variance + _POSITION_NOISE**2)
            self.box, self.speed = self.box + gain * error, self.speed + speed_gain * error
            self._speed_variance -= speed_gain * self._covariance
            self._variance, self._covariance = (1 - gain) * self._variance, (1 - gain) * self._covariance
        self.sightings += 1
        self.was_missed |= self.frames_unseen > 1
        self.last_seen, self.frames_unseen, self._steps_unseen = time, 0, 0.0

    def reach(self) -> Values:
        """How far from its predicted centre the object may be, across and down, if their boxes do not overlap."""
        if self.sightings == 1:
            return np.maximum(_FIRST_STEP_SIZES * self.box[2:], _FIRST_STEP_SHARE)
        return self.box[2:] * (1 + np.hypot(*self.speed[:2] / self.box[2:]) * self._steps_unseen)

    def is_lost(self, time: float) -> bool:
        if not self.number:
            return self.frames_unseen > 1
        return time - self.last_seen > _LOST_SECONDS and self.frames_unseen > _LOST_FRAMES


@dataclass(frozen=True)
class Sightings:
    """One frame's boxes, each with its track. Later frames may yet confirm some of those."""

    found: Detections
    tracks: Sequence[_Track]
    were_confirmed: NDArray[np.bool_]
    above_thresh: Detections  # also those that were dropped as repeats of another class's box

    def confirmed(self, from_start: bool = False) -> Detections:
        """The boxes of confirmed tracks, with their numbers and their leading classes.

        A track that was confirmed later counts if it is fast, and so soon gone; with `from_start`, in any case.
        """
        numbers = np.array([track.number for track in self.tracks], int)
        classes = np.array([track.class_id for track in self.tracks], self.found.class_id.dtype)
        is_fast = np.array([track.is_fast for track in self.tracks], np.bool_)
        is_shown = self.were_confirmed | ((is_fast | from_start) & (numbers > 0))
        untracked = self.above_thresh[~np.isin(self.above_thresh.box_id, self.found.box_id[is_shown])]
        return replace(self.found, class_id=classes, tracker_id=numbers, untracked=untracked)[is_shown]


def _one_box_per_object(found: Detections) -> Detections:
    """Drops boxes without area, and the weaker of two boxes of different classes on the same object."""
    found = best_of_each_box(found[found.sides.min(1) > 0])
    better, worse, overlaps = found.overlaps(found)
    is_repeat = (better < worse) & (found.class_id[better] != found.class_id[worse])
    is_repeat &= overlaps > _SAME_OBJECT_IOU
    return found[np.setdiff1d(np.arange(len(found)), worse[is_repeat])]


class _Matching:
    """Pairs one frame's boxes with tracks, in rounds. In each round, the closest pairs come first."""

    def __init__(self, tracks: Sequence[_Track], found: Detections, interval: float) -> None:
        self._tracks, self._found, self._interval = tracks, found, min(interval, _LONGEST_INTERVAL)
        self._predicted = np.array([track.box for track in tracks]).reshape(-1, 4)
        self._classes = np.array([track.class_id for track in tracks], int)
        self.track_of_box = np.full(len(found), -1)
        self._is_free = np.ones(len(tracks), np.bool_)
        self._pairs = Objects(self._predicted, self._classes).overlaps(found)

    def _are_alike(self, sides: Values, others: NDArray[np.floating]) -> NDArray[np.bool_]:
        return np.maximum(sides, others) < _MOST_GROWTH ** (1 + self._interval) * np.minimum(sides, others)

    def _take(self, tracks: Indices, boxes: Indices, costs: Values) -> list[int]:
        taken = []
        for track, box in np.stack([tracks, boxes], 1)[np.argsort(costs, kind="stable")].tolist():
            if self._is_free[track] and self.track_of_box[box] < 0:
                self._is_free[track], self.track_of_box[box] = False, track
                taken.append(box)
        return taken

    def by_overlap(
        self, of_tracks: NDArray[np.bool_], of_boxes: NDArray[np.bool_], least: float, of_like_height: bool = True
    ) -> None:
        """A box of another class continues a track only where it lies in nearly the same place."""
        tracks, boxes, overlaps = self._pairs
        needed = np.where(self._classes[tracks] == self._found.class_id[boxes], least, _SAME_OBJECT_IOU)
        is_pair = of_tracks[tracks] & of_boxes[boxes] & (overlaps > needed)
        if of_like_height:  # one that is much taller or shorter is usually nearer or farther
            is_pair &= self._are_alike(self._predicted[tracks, 3], self._found.xywh[boxes, 3])
        self._take(tracks[is_pair], boxes[is_pair], -overlaps[is_pair])

    def by_distance(self, of_tracks: NDArray[np.bool_], of_boxes: NDArray[np.bool_]) -> list[int]:
        """For objects that move by more than their own size. Returns the boxes that it has matched."""
        chosen, free = np.flatnonzero(of_tracks & self._is_free), np.flatnonzero(of_boxes & (self.track_of_box < 0))
        reach = np.array([self._tracks[index].reach() for index in chosen.tolist()]).reshape(-1, 2)
        reach += _SIZES_A_SECOND * self._interval * self._predicted[chosen, 2:]
        reach = reach.clip(max=_NEIGHBOURS_ACROSS / np.sqrt(len(free) or 1))
        areas = edges_of(np.concatenate([self._predicted[chosen, :2], 2 * reach], 1))
        first, second = overlapping_pairs(areas, np.tile(self._found.xywh[free, :2], 2))
        own, theirs = self._predicted[chosen[first]], self._found.xywh[free[second]]
        is_alike = self._are_alike(own[:, 2:], theirs[:, 2:]).all(1)
        is_alike &= self._classes[chosen[first]] == self._found.class_id[free[second]]
        distances = np.hypot(*((theirs[:, :2] - own[:, :2]) / theirs[:, 2:]).T)
        return self._take(chosen[first[is_alike]], free[second[is_alike]], distances[is_alike])


class Tracker:
    """For one video. A box that scores above `thresh` starts a track, which is confirmed at its third such box.

    After a miss it needs a fourth; where frames are far apart, fewer. A track's class is the one that has scored
    most, so a car that looks like a truck for a frame keeps its number.
    """

    def __init__(self, thresh: float | Sequence[float], frame_rate: float) -> None:
        """`thresh` may have a value for each class."""
        self.low_thresh = min(float(np.min(thresh)), _LOW_SCORE)  # what to detect with
        self._thresh, self._frame_rate = thresh, frame_rate
        self._tracks: list[_Track] = []
        self._count = 0
        self._time: float | None = None

    def _match(self, found: Detections, is_strong: NDArray[np.bool_], interval: float) -> tuple[Indices, set[int]]:
        """Each box's track or -1, and the boxes that lie far from where their tracks were expected."""
        is_confirmed = np.array([track.number > 0 for track in self._tracks], np.bool_)
        was_just_seen = np.array([track.frames_unseen == 1 for track in self._tracks], np.bool_)
        was_missed_once = np.array([track.frames_unseen == 2 for track in self._tracks], np.bool_)
        has_speed = np.array([track.sightings > 1 for track in self._tracks], np.bool_)
        matching = _Matching(self._tracks, found, interval)
        matching.by_overlap(is_confirmed, is_strong, _LEAST_IOU)
        matching.by_overlap(~is_confirmed, is_strong, _LEAST_IOU)
        matching.by_overlap(was_just_seen, ~is_strong, _LEAST_WEAK_IOU)
        matching.by_overlap(was_just_seen & is_confirmed, is_strong, _LEAST_HIDDEN_IOU, of_like_height=False)
        jumped = matching.by_distance(was_just_seen & has_speed, is_strong)
        jumped += matching.by_distance(was_missed_once & has_speed, is_strong)
        jumped += matching.by_distance(was_just_seen & ~has_speed, is_strong)
        return matching.track_of_box, set(jumped)

    def update(self, found: Detections, time: float) -> Sightings:
        """Takes the boxes of the next frame, which comes at that many seconds."""
        is_first, interval = self._time is None, 0.0 if self._time is None else time - self._time
        self._time = time
        for track in self._tracks:
            track.predict(min(max(interval * self._frame_rate, 0.1), _LONGEST_STEP))
        above_thresh, found = above(found, self._thresh), _one_box_per_object(found)
        is_strong = is_above(found, self._thresh)
        matches, jumped = self._match(found, is_strong, interval)

        kept, tracks = np.flatnonzero(is_strong | (matches >= 0)), []
        for index in kept.tolist():
            box = found.xywh[index].astype(float)
            if matches[index] < 0:
                self._tracks.append(track := _Track(box, time))
            else:
                (track := self._tracks[matches[index]]).correct(box, time, index in jumped)
            track.votes[int(found.class_id[index])] += round(1000 * found.confidence[index])
            track.strong_sightings += int(is_strong[index])
            is_lasting = min(interval, 1 / self._frame_rate) + time - track.first_seen >= _SECONDS_TO_CONFIRM
            if not track.number and (
                is_first
                or track.strong_sightings >= _SIGHTINGS_TO_CONFIRM + track.was_missed
                or (is_lasting and is_strong[index])
            ):
                self._count += 1
                track.number = self._count
            tracks.append(track)
        self._tracks = [track for track in self._tracks if not track.is_lost(time)]
        return Sightings(found[kept], tracks, np.array([track.number > 0 for track in tracks], np.bool_), above_thresh)
