"""Stands in for `cv2.dnn` of OpenCV 4, as far as Darknet networks go. Other names are OpenCV's own."""

import os
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError
from darknet.compat.opencv_net import Net, as_indices
from darknet.graph.values import BOX, CLASSES
from darknet.infer.detections import best_of_each_box
from darknet.media.sources import as_pixels

__all__ = ["DetectionModel", "NMSBoxes", "Net", "readNet", "readNetFromDarknet"]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(cv2.dnn, name)


def readNetFromDarknet(
    cfgFile: Any = None, darknetModel: Any = None, *, bufferCfg: Any = None, bufferModel: Any = None
) -> Net:
    """From paths, or from the files' bytes."""
    return Net(bufferCfg, bufferModel) if cfgFile is None else Net(cfgFile, darknetModel)


def readNet(model: Any, config: Any = "", framework: str = "") -> Any:
    """A cfg and its weights in either order. Other formats go to OpenCV."""
    if model == "darknet":  # then come the weights' bytes, and the cfg's
        return Net(framework, config)
    first, second = os.fspath(model), os.fspath(config)
    if first.lower().endswith(".cfg") or second.lower().endswith(".weights"):
        return Net(first, second)
    if first.lower().endswith(".weights") or second.lower().endswith(".cfg") or framework.lower() == "darknet":
        return Net(second, first)
    return cv2.dnn.readNet(model, config, framework)


def NMSBoxes(bboxes: Any, scores: Any, score_threshold: float, nms_threshold: float, *more: Any, **named: Any) -> Any:
    """OpenCV's, with indices that serve both `i` and `i[0]`."""
    kept = cv2.dnn.NMSBoxes(bboxes, scores, score_threshold, nms_threshold, *more, **named)
    return as_indices(kept) if len(kept) else ()


def _whole_boxes(xywh: NDArray[np.float32], size: NDArray[np.int32]) -> NDArray[np.int32]:
    """From centred fractions to left, top, width and height inside the frame, truncated as OpenCV does it."""
    pixels = (xywh * np.tile(size, 2).astype(np.float32)).clip(-2e9, 2e9).astype(np.int32)
    centres, sides = pixels[:, :2], pixels[:, 2:]
    corners = (centres - sides // 2).clip(0, size - 1)
    return np.concatenate([corners, np.minimum(sides, size - corners).clip(1)], 1)


class DetectionModel:
    def __init__(self, model: Any, config: Any = "") -> None:
        self._net = model if isinstance(model, Net) else readNet(model, config)
        if not isinstance(self._net, Net) or not self._net.net.head_layers:
            raise DarknetError("this DetectionModel takes a Darknet detector; use cv2.dnn_DetectionModel for others")
        self._net.suppresses = False  # as in OpenCV, which does its own NMS instead
        self._across = False
        self.setInputParams()

    def setInputParams(
        self, scale: Any = 1.0, size: Any = (0, 0), mean: Any = (0, 0, 0), swapRB: bool = False, crop: bool = False
    ) -> None:
        self._input = {"scale": scale, "size": size, "mean": mean, "swapRB": swapRB, "crop": crop}

    def _with(self, **change: Any) -> "DetectionModel":
        self._input |= change
        return self

    def setInputSize(self, *size: Any, width: int = 0, height: int = 0) -> "DetectionModel":
        return self._with(size=(size[0] if len(size) == 1 else size) or (width, height))

    def setInputScale(self, scale: Any) -> "DetectionModel":
        return self._with(scale=scale)

    def setInputMean(self, mean: Any) -> "DetectionModel":
        return self._with(mean=mean)

    def setInputSwapRB(self, swapRB: bool) -> "DetectionModel":
        return self._with(swapRB=swapRB)

    def setInputCrop(self, crop: bool) -> "DetectionModel":
        return self._with(crop=crop)

    def setNmsAcrossClasses(self, value: bool) -> "DetectionModel":
        self._across = value
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across

    def setPreferableBackend(self, backendId: int) -> "DetectionModel":
        return self

    def setPreferableTarget(self, targetId: int) -> "DetectionModel":
        self._net.setPreferableTarget(targetId)
        return self

    def predict(self, frame: NDArray[Any]) -> tuple[NDArray[np.float32], ...]:
        own, shape = self._input, self._net.net.input_shape
        size = tuple(own["size"]) if all(own["size"]) else (shape.w, shape.h)
        scale = float(np.ravel(own["scale"])[0])
        self._net.setInput(cv2.dnn.blobFromImage(frame, scale, size, own["mean"], own["swapRB"], own["crop"]))
        return self._net.forward(self._net.getUnconnectedOutLayersNames())

    def _candidates(self, frame: NDArray[Any], thresh: float, nms: float) -> tuple[NDArray[Any], ...]:
        """Boxes as fractions, classes and scores. A frame that the cfg's `tile` cuts is resized as the cfg says."""
        pipeline = self._net.pipeline()
        if pipeline.resize.is_tiled((frame.shape[1], frame.shape[0])):
            pixels = as_pixels(
                frame if self._input["swapRB"] or frame.ndim == 2 else frame[:, :, 2::-1], pipeline.resize
            )
            found = best_of_each_box(pipeline.candidates_in(pixels, thresh, nms))
            return found.xywh, found.class_id.astype(np.int32), found.confidence
        rows = np.concatenate(self.predict(frame))
        rows = rows[rows[:, CLASSES].max(1) >= thresh]
        return rows[:, BOX], rows[:, CLASSES].argmax(1).astype(np.int32), rows[:, CLASSES].max(1)

    def detect(
        self, frame: NDArray[Any], confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> tuple[Any, Any, Any]:
        """Classes, confidences and clipped integer boxes: left, top, width, height. A threshold of 0 means no NMS."""
        xywh, labels, scores = self._candidates(frame, confThreshold, nmsThreshold)
        boxes = _whole_boxes(xywh, np.array(frame.shape[1::-1], np.int32))
        kept = list(range(len(boxes)))
        if nmsThreshold:
            groups = np.zeros_like(labels) if self._across else labels
            kept = []
            for group in np.unique(groups):
                own = np.flatnonzero(groups == group)
                chosen = cv2.dnn.NMSBoxes(boxes[own].tolist(), scores[own].tolist(), confThreshold, nmsThreshold)
                kept += [own[index] for index in chosen]
        return (as_indices(labels[kept]), scores[kept], boxes[kept]) if kept else ((), (), ())
