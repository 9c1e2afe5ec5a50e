"""Gives each object of a video a lasting number, with the `trackers` package's BoT-SORT."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from darknet.common.errors import import_extra
from darknet.graph.values import Indices
from darknet.infer.detections import Detections, best_of_each_box

_LOST_SECONDS = 1  # for which a track outlives its object's last sighting
FORGET_SECONDS = 2 * _LOST_SECONDS  # after this long, it is certain not to come back
_LOW_SCORE = 0.1  # a box down to this score can continue a track, though not start one
_FRAMES_TO_CONFIRM = 3
_SAME_OBJECT_IOU = 0.7  # boxes of different classes that overlap this much show one object
_LANE_WIDTHS = 4  # the distance between two lanes, in widths of the picture


def require_tracking() -> None:
    import_extra("trackers", "track")


@dataclass
class _Track:
    last_seen: float
    votes: Counter[int] = field(default_factory=Counter)  # each class's scores so far, in thousandths


class Tracker:
    """For one video. A box that scores above `thresh` in three frames in a row starts a track.

    The library matches boxes by place alone, so that a chair could take over the track of the person who sat on it.
    Each class therefore gets a lane: its boxes are moved aside, to where they meet no other's. A box that lies where a
    track just was stays in that track's lane whatever its class, so a car that looks like a truck for a frame keeps its
    number. A track's class is the one that has scored most.
    """

    def __init__(self, thresh: float, frame_rate: float) -> None:
        trackers, self._supervision = (import_extra(name, "track") for name in ("trackers", "supervision"))
        self.low_thresh = min(thresh, _LOW_SCORE)  # what to detect with
        self._tracker = trackers.BoTSORTTracker(
            lost_track_buffer=30 * _LOST_SECONDS,  # it counts thirtieths of a second
            frame_rate=frame_rate,
            track_activation_threshold=thresh,
            high_conf_det_threshold=thresh,
            minimum_consecutive_frames=_FRAMES_TO_CONFIRM,
            enable_cmc=False,  # following the camera's motion takes as long as a small network
        )
        self._lane_of_class: dict[int, int] = {}
        self._tracks: dict[int, _Track] = {}
        self._latest_edges, self._latest_lanes = np.zeros((0, 4), np.float32), np.zeros(0, int)

    def _one_box_per_object(self, found: Detections) -> Detections:
        """Drops boxes without area, and the weaker of two boxes of different classes on the same object."""
        found = best_of_each_box(found[found.xywh[:, 2:].min(1) > 0])
        if len(set(found.class_id.tolist())) < 2:
            return found
        is_same = self._supervision.box_iou_batch(found.xyxy, found.xyxy) > _SAME_OBJECT_IOU
        is_other_class = found.class_id[:, None] != found.class_id
        return found[np.flatnonzero(~np.triu(is_same & is_other_class).any(0))]

    def _lanes(self, found: Detections) -> Indices:
        """Each box's lane: that of the last frame's tracked box in the same place, or else its class's."""
        known = self._lane_of_class
        lanes = np.array([known.setdefault(label, len(known)) for label in found.class_id.tolist()], int)
        if len(known) < 2 or not len(found) or not len(self._latest_lanes):
            return lanes
        overlaps = self._supervision.box_iou_batch(found.xyxy, self._latest_edges)
        return np.where(overlaps.max(1) > _SAME_OBJECT_IOU, self._latest_lanes[overlaps.argmax(1)], lanes)

    def _numbers(self, found: Detections, lanes: Indices, time: float) -> Indices:
        """Updates the tracker. Returns each box's track number, counted from 1, or 0 if it has no track."""
        edges = found.xyxy + lanes[:, None] * (_LANE_WIDTHS * found.size[0] * np.array([1.0, 0, 1, 0]))
        boxes = self._supervision.Detections(edges, confidence=found.confidence, class_id=np.arange(len(found)))
        tracked = self._tracker.update(boxes, timestamp=time)
        numbers = np.zeros(len(found), int)
        numbers[tracked.class_id] = tracked.tracker_id + 1  # it reorders the boxes, so `class_id` holds their places
        return numbers

    def _voted_classes(self, found: Detections, numbers: Indices, time: float) -> Indices:
        """Adds each box's score to its track's votes, and returns each track's leading class."""
        classes = []
        for number, label, score in zip(numbers.tolist(), found.class_id.tolist(), found.confidence, strict=True):
            track = self._tracks.setdefault(number, _Track(time))
            track.last_seen = time
            track.votes[label] += round(1000 * score)
            classes.append(track.votes.most_common(1)[0][0])
        self._tracks = {n: own for n, own in self._tracks.items() if time - own.last_seen <= FORGET_SECONDS}
        return np.array(classes, found.class_id.dtype)

    def update(self, found: Detections, time: float) -> Detections:
        """From the boxes of the next frame, at that many seconds, to those that belong to a track."""
        found = self._one_box_per_object(found)
        lanes = self._lanes(found)
        numbers = self._numbers(found, lanes, time)
        is_tracked = numbers > 0
        found, numbers = found[is_tracked], numbers[is_tracked]
        self._latest_edges, self._latest_lanes = found.xyxy, lanes[is_tracked]
        return replace(found, class_id=self._voted_classes(found, numbers, time), tracker_id=numbers)
