"""The stages from pictures to boxes, which `Detector`, the metrics, video, the stand-ins and the exports compose.

pictures -> inputs -> rows -> candidates -> results
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from darknet.backends import host
from darknet.backends.protocol import HeadRows, Thresholds
from darknet.common.boxes import tile_edges
from darknet.common.errors import DarknetError
from darknet.common.polygons import corners_of
from darknet.common.shape import Size
from darknet.graph.arrays import Array
from darknet.graph.stages import Nms
from darknet.graph.task_decoding import Prototypes
from darknet.graph.values import BOX, Floats
from darknet.infer.detections import Detections, above, best_of_each_box
from darknet.infer.masks import PlacedPrototypes
from darknet.infer.model import Model
from darknet.infer.rotated_nms import suppress_rotated
from darknet.infer.tiling import merge_tiles
from darknet.infer.tta import augmented_rows
from darknet.media.pictures import Pixels, size_of_picture

Scoring = Callable[[HeadRows], Floats]  # gives (rows, classes)
_TILE_BATCH = 4  # tiles that run at a time


def usual_scoring(hier_thresh: float = 0.5) -> Scoring:
    """Scores rows as their own decoder does. `hier_thresh` matters only with a class tree."""
    return lambda head: head.decoder.scores(head.rows, hier_thresh)


def _widened(scores: Floats, classes: int) -> Floats:
    """For a head that has fewer classes than another."""
    return scores if scores.shape[1] == classes else np.pad(scores, ((0, 0), (0, classes - scores.shape[1])))


class DetectionPipeline:
    """A detector's stages. `detect` runs them all, and each can be called alone. `augment` turns on TTA."""

    def __init__(self, model: Model, augment: bool = False) -> None:
        assert isinstance(model.result, Nms)
        self._model = model
        self.backend = model.backend
        self.resize = model.resize
        self.nms = model.result
        self.classes = model.classes
        self.augment = augment
        if augment and self.nms.task != "boxes":
            raise DarknetError(
                f"test-time augmentation merges only boxes, and this model has the task {self.nms.task}", model.path
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return DetectionPipeline, (self._model, self.augment)

    def thresholds(
        self, score: float | None, overlap: float | None, hierarchy: float, default_score: float = 0.25
    ) -> Thresholds:
        """With the model's own in place of those that are None."""
        by_class = self.nms.class_thresh if score is None else ()
        own_score = default_score if self._model.own_score is None else self._model.own_score
        score = min(by_class, default=own_score) if score is None else score
        return Thresholds(score, self.nms.thresh if overlap is None else overlap, hierarchy, by_class)

    def inputs(self, pictures: Sequence[Pixels]) -> Array:
        """The network's input for pictures that have one `input_size`, in the backend's own form."""
        return self.backend.resize(pictures, self.resize)

    def rows(self, inputs: Array, thresh: float) -> list[list[HeadRows]]:
        """Runs the network and decodes. For each picture, the rows that can score above the threshold."""
        if self.augment:
            return augmented_rows(self.backend, inputs, thresh)
        return self.backend.forward(inputs, thresh).rows(thresh)

    def candidates(
        self, heads: Sequence[HeadRows], size: Size, thresh: float, scoring: Scoring, best_class: bool = False
    ) -> Detections:
        """From one picture's rows, each box's classes above the threshold, or its best. Infinite boxes are dropped."""
        prototypes = next((head.rows for head in heads if isinstance(head.decoder, Prototypes)), None)
        heads = [head for head in heads if len(head.rows) and head.rows is not prototypes] or heads[:1]
        with np.errstate(all="ignore"):
            parts = [scoring(head) for head in heads]
            if len(parts) == 1:
                boxes, scores = heads[0].rows[:, BOX], parts[0]
            else:
                most = max(part.shape[1] for part in parts)
                scores = np.concatenate([_widened(part, most) for part in parts])
                boxes = np.concatenate([head.rows[:, BOX] for head in heads])
            if best_class:
                places = scores.argmax(1) + np.arange(0, scores.size, scores.shape[1])
                places = places[scores.take(places) > thresh]
            else:
                (places,) = (scores > thresh).ravel().nonzero()  # several times as fast as in two dimensions
            box_id, class_id = np.divmod(places, scores.shape[1])
            boxes, confidence = boxes[box_id], scores.ravel()[places]
            found = Detections(
                xywh=self.resize.boxes_in_picture(boxes, size),
                class_id=class_id,
                confidence=confidence,
                box_id=box_id,
                size=size,
            )
            if self.nms.task != "boxes":
                values = np.concatenate([head.rows[:, 5 + self.classes :] for head in heads])[box_id]
                found, boxes = self._with_task(found, boxes, values, prototypes), np.hstack([boxes, values])
        is_finite = np.isfinite(boxes)
        return found if is_finite.all() else found[np.flatnonzero(is_finite.all(1))]

    def _with_task(self, found: Detections, boxes: Floats, values: Floats, prototypes: Floats | None) -> Detections:
        """`boxes` and `values` are the first and the last part of each one's row."""
        found = found.changed(task=self.nms.task)
        in_picture = partial(self.resize.points_in_picture, picture=found.size)
        if prototypes is not None:
            edges = in_picture(np.array([[0, 0], [1, 1]], np.float32)).ravel()
            return found.changed(coefficients=values, prototypes=PlacedPrototypes(prototypes, edges))
        if found.task == "keypoints":
            keypoints = values.reshape(len(values), values.shape[1] // 3, 3)
            return found.changed(points=in_picture(keypoints[..., :2]), visibility=keypoints[..., 2])
        size = np.array(self.resize.input_size(found.size), np.float32)
        corners = corners_of(boxes[:, :2] * size, boxes[:, 2:] * size, values[:, 0]) / size
        return found.with_points(in_picture(corners.astype(np.float32)))

    def candidates_in(
        self, pixels: Pixels, thresh: float, overlap: float, scoring: Scoring | None = None
    ) -> Detections:
        """The first three stages, for one picture.

        If it is tiled, each tile has had NMS at `overlap`, and they are merged.
        """
        scoring = scoring or usual_scoring()
        if self.resize.is_tiled(size_of_picture(pixels)):
            return self._candidates_in_tiles(pixels, thresh, overlap, scoring)
        return self._candidates_in_batch([pixels], thresh, scoring)[0]

    def _by_input_size(
        self, pictures: Sequence[Pixels], work: Callable[[list[Pixels]], list[Detections]]
    ) -> list[Detections]:
        """Calls `work` on each group of pictures that can share a batch. The results are in the pictures' order."""
        groups: dict[Size, list[int]] = {}
        for index, pixels in enumerate(pictures):
            groups.setdefault(self.resize.input_size(size_of_picture(pixels)), []).append(index)
        results: dict[int, Detections] = {}
        for group in groups.values():
            results.update(zip(group, work([pictures[index] for index in group]), strict=True))
        return [results[index] for index in range(len(pictures))]

    def _candidates_in_batch(self, pictures: Sequence[Pixels], thresh: float, scoring: Scoring) -> list[Detections]:
        pairs = zip(self.rows(self.inputs(pictures), thresh), pictures, strict=True)
        return [self.candidates(heads, size_of_picture(pixels), thresh, scoring) for heads, pixels in pairs]

    def _candidates_in_tiles(self, pixels: Pixels, thresh: float, overlap: float, scoring: Scoring) -> Detections:
        tiles = tile_edges(size_of_picture(pixels), self.resize.tile_size)
        views = [*(pixels[top:bottom, left:right] for left, top, right, bottom in tiles.tolist()), pixels]
        found = []
        for start in range(0, len(views), _TILE_BATCH):
            batch = [np.ascontiguousarray(view) for view in views[start : start + _TILE_BATCH]]
            for own in self._by_input_size(batch, lambda group: self._candidates_in_batch(group, thresh, scoring)):
                found.append(self.results(own, overlap))
        return merge_tiles(found[:-1], tiles, found[-1], self.resize.tile_size, overlap)

    def suppress(self, found: Detections, overlap: float, in_pixels: bool = False) -> Detections:
        """NMS, best first. DIoU depends on the unit: `detector valid` measures in pixels, and all else in fractions."""
        boxes = found.xywh * np.array(found.size * 2, np.float32) if in_pixels else found.xywh
        has_several_views = self.augment or self.resize.is_tiled(found.size)  # each of which gives an object a box
        op = replace(self.nms, top_k=0) if has_several_views else self.nms
        if op.task == "rotated" and not op.top_k:
            return found[suppress_rotated(found, overlap, op.overlap == "probiou")]
        return self._clipped(found[host.suppress(boxes, found.confidence, found.class_id, overlap, op)])

    def results(self, found: Detections, overlap: float) -> Detections:
        """From candidates to what the user sees. The metrics call `suppress`, which keeps a box's every class."""
        return self.suppress(best_of_each_box(found) if self.nms.best_class else found, overlap).with_own_masks()

    def _clipped(self, found: Detections) -> Detections:
        return found.clipped(0, 0, 1, 1) if self.nms.clip else found

    def _finish(self, heads: Sequence[HeadRows], size: Size, thresholds: Thresholds) -> Detections:
        found = self.candidates(heads, size, thresholds.score, usual_scoring(thresholds.hierarchy), self.nms.best_class)
        return self.suppress(found, thresholds.overlap).with_own_masks()

    def detect(self, pictures: Sequence[Pixels], thresholds: Thresholds) -> list[Detections]:
        """All the stages, for a batch. A GPU does the last two by itself where it can."""
        if any(self.resize.is_tiled(size_of_picture(pixels)) for pixels in pictures):
            scoring = usual_scoring(thresholds.hierarchy)
            candidates = (
                self.candidates_in(pixels, thresholds.score, thresholds.overlap, scoring) for pixels in pictures
            )
            results = [self.results(found, thresholds.overlap) for found in candidates]
        else:
            results = self._by_input_size(pictures, lambda group: self._detect_in_batch(group, thresholds))
        return [above(found, thresholds.by_class) for found in results] if thresholds.by_class else results

    def _detect_in_batch(self, pictures: Sequence[Pixels], thresholds: Thresholds) -> list[Detections]:
        sizes, inputs = [size_of_picture(pixels) for pixels in pictures], self.inputs(pictures)
        if self.augment:
            pairs = zip(self.rows(inputs, thresholds.score), sizes, strict=True)
            return [self._finish(heads, size, thresholds) for heads, size in pairs]
        outputs = self.backend.forward(inputs, thresholds.score)
        rows: list[list[HeadRows]] = []
        results = []
        for picture, size in enumerate(sizes):
            if chosen := outputs.select(picture, self.nms, thresholds, self.resize.covered_share(size)):
                xywh = self.resize.boxes_in_picture(chosen.xywh, size)
                results.append(self._clipped(Detections(**chosen._replace(xywh=xywh)._asdict(), size=size)))
            else:
                rows = rows or outputs.rows(thresholds.score)
                results.append(self._finish(rows[picture], size, thresholds))
        return results
