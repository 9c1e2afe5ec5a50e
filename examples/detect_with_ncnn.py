"""Detects with ncnn. It needs only ncnn, NumPy and OpenCV, and shows the steps that a program on a phone takes too.

    darknet_cli export my.cfg my.weights -out my.param
    python detect_with_ncnn.py my.param photo.jpg

It prints each object's class, score, left, top, width, height and name.
"""

import json
import sys
from pathlib import Path

import cv2
import ncnn
import numpy as np

THRESHOLD = 0.25


def resized(picture, size, with_aligned_corners):
    if not with_aligned_corners:
        return cv2.resize(picture, size).astype(np.float32)
    x, y = (np.linspace(0, old - 1, new, dtype=np.float32) for old, new in zip(picture.shape[1::-1], size, strict=True))
    return cv2.remap(picture.astype(np.float32), *np.meshgrid(x, y), cv2.INTER_LINEAR)  # as Darknet resizes


def network_input(picture, about):
    """The planes, and the share of their width and height that the picture covers."""
    size, is_darknets = np.array(about["size"]), "corners aligned" in about["resize"]
    inner = size
    if about["fit"] == "letterbox":
        inner = (size / picture.shape[1::-1]).min() * np.array(picture.shape[1::-1])
        inner = (inner + (1e-6 if is_darknets else 0.5)).astype(int)
    planes, (left, top) = np.full((3, *size[::-1]), about["fill"], np.float32), (size - inner) // 2
    pixels = resized(picture, inner.tolist(), is_darknets)[:, :, ::-1] * about["scale"]
    planes[:, top : top + inner[1], left : left + inner[0]] = pixels.transpose(2, 0, 1)
    return planes, inner / size


def suppress(boxes, scores, labels, nms):
    """Yields the indices of the boxes that no better one of their class overlaps. Each is a centre and a size."""
    low, high, left = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2, np.argsort(-scores)
    while len(left):
        yield (best := left[0])
        common = (np.minimum(high, high[best]) - np.maximum(low, low[best])).clip(0).prod(1)
        overlap = common / (boxes[:, 2:].prod(1) + boxes[best, 2:].prod() - common)
        if nms["overlap"] == "diou":
            hull = np.maximum(high, high[best]) - np.minimum(low, low[best])
            overlap -= (((boxes[:, :2] - boxes[best, :2]) ** 2).sum(1) / (hull**2).sum(1)) ** nms["beta"]
        goes = (labels == labels[best]) & (overlap > nms["thresh"]) & (not nms["top_k"])
        left = left[1:][~goes[left[1:]]]


def detect(param, picture):
    about = json.loads(param.with_suffix(".json").read_bytes())
    planes, share = network_input(picture, about["preprocessing"])
    net = ncnn.Net()
    net.load_param(str(param))
    net.load_model(str(param.with_suffix(".bin")))
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(planes).clone())
        rows = np.array(extractor.extract("out0")[1])  # centre and size as fractions, objectness, classes

    names, nms = about["names"], about["nms"]
    scores = rows[:, 4:5] * rows[:, 5 : 5 + len(names)]
    if nms["best_class"]:
        scores *= scores == scores.max(1, keepdims=True)
    row, label = np.nonzero(scores > about.get("thresholds", THRESHOLD))
    boxes = np.hstack([rows[row, :2] - (1 - share) / 2, rows[row, 2:4]]) / np.tile(share, 2)
    for index in suppress(boxes, scores[row, label], label, nms):
        centre, sides = boxes[index].reshape(2, 2) * picture.shape[1::-1]
        yield label[index], scores[row[index], label[index]], [*centre - sides / 2, *sides], names[label[index]]


if __name__ == "__main__":
    if len(sys.argv) != 3 or (picture := cv2.imread(sys.argv[2])) is None:
        sys.exit(f"usage: {sys.argv[0]} MODEL.param PICTURE")
    for label, score, box, name in detect(Path(sys.argv[1]), picture):
        print(label, f"{score:.4f}", *(f"{value:.1f}" for value in box), name)
