"""A drawn data set with the labels of any task, and small detectors that can be given one."""

from pathlib import Path

import cv2
import numpy as np

from darknet.common.polygons import corners_of
from darknet.media.pictures import write_picture

TASKS = ["masks", "keypoints", "rotated"]
_CONV = "[convolutional] batch_normalize=1 size=3 pad=1 activation=swish"
_BODY = f"""[net] batch=4 width=64 height=64 channels=3 learning_rate=0.001 max_batches=6
{_CONV} filters=8 stride=2 {_CONV} filters=16 stride=2 {_CONV} filters=32 stride=2 {_CONV} filters=32"""
_OUT = "[convolutional] size=1 activation=linear"
DETECTORS = {
    "yolo": f"{_BODY} {_CONV} filters=32 {_OUT} filters=12 [yolo] mask=0,1 anchors=24,12,20,20 classes=1 num=2",
    "anchor_free": f"""{_BODY} {_CONV} filters=16 {_OUT} filters=16 [route] layers=3 {_CONV} filters=16 {_OUT} filters=1
    [route] layers=-4,-1 [anchor_free] layers=-1 classes=1 bins=4 best_class=1 clip_boxes=1""",
}


def draw_set(task, count=8, size=(96, 64)):
    """data.yaml, with one white bar in each picture. Its keypoints are a red end and a green end."""
    rng = np.random.default_rng(0)
    for index in range(count):
        centre, angle = rng.uniform(0.35, 0.65, (1, 2)) * size, rng.uniform(0, 2 * np.pi, 1)
        (corners,), pixels = corners_of(centre, np.array([[36.0, 14]]), angle), np.full((*size[::-1], 3), 60, np.uint8)
        cv2.fillPoly(pixels, [np.rint((corners - 0.5) * 16).astype(np.int32)], (255, 255, 255), shift=4)
        ends = centre + 14 * np.array([[1], [-1]]) * np.hstack([np.cos(angle), np.sin(angle)])
        for end, colour in zip(ends, ((0, 0, 255), (0, 255, 0)), strict=True):
            cv2.circle(pixels, end.astype(int).tolist(), 3, colour, -1)
        values = (corners / size).ravel()
        if task == "keypoints":
            box = np.hstack([centre[0], np.ptp(corners, axis=0)]) / (size * 2)
            values = np.hstack([box, np.column_stack([ends / size, [2, 2]]).ravel()])
        part = "valid" if index % 4 == 3 else "train"
        write_picture(Path(f"images/{part}/{index}.png"), pixels)
        Path(f"labels/{part}").mkdir(parents=True, exist_ok=True)
        Path(f"labels/{part}/{index}.txt").write_text(f"0 {' '.join(f'{value:.5f}' for value in values)}\n")
    keys = "kpt_shape: [2, 3]\nflip_idx: [0, 1]\n" if task == "keypoints" else ""
    Path("data.yaml").write_text(f"train: images/train\nval: images/valid\nnames: [bar]\n{keys}")
