"""From a decoded 1280x720 frame to final boxes, against the network alone.

    python -m benchmarks.pipeline [CFG WEIGHTS PICTURE]

Without files it runs two stock networks with random weights, whose heads are set so that about 60 boxes reach NMS.
"""

import sys

import cv2
import numpy as np
import torch

import darknet
from benchmarks.timing import race, seeded_network
from darknet.media.pictures import Pixels, read_picture

_CANDIDATES = 30  # per head


def busy_detector(name: str, frame: Pixels) -> darknet.Detector:
    detector = darknet.Detector(seeded_network(name), device="cpu")
    for head, x in zip(
        detector.net.head_layers, detector.engine.heads(torch.as_tensor(detector.pipeline.inputs([frame]))), strict=True
    ):
        biases = head.entries(detector.net.layers[head.index - 1].affine.biases.data.view(-1, 1, 1))
        biases[..., 4] -= head.entries(x)[..., 4].flatten().topk(_CANDIDATES).values[-1] + np.log(3)
        biases[..., 5], biases[..., 6:] = 20, -20
    detector.engine.refresh()
    return detector


def report(name: str, detector: darknet.Detector, frame: Pixels) -> None:
    x = torch.rand(1, *detector.net.input_shape.dims)
    alone, whole = race([lambda: detector.engine.heads(x), lambda: detector.detect(frame)], 8)
    counts = f"{len(detector.detect(frame, nms=0))} candidates, {len(detector.detect(frame))} boxes"
    print(f"{name}: network {1e3 * alone:.2f} ms, frame to boxes {1e3 * whole:.2f} ms, {whole / alone:.2f}x ({counts})")


if __name__ == "__main__":
    if sys.argv[1:]:
        cfg, weights, picture = sys.argv[1:]
        report(cfg, darknet.Detector(cfg, weights, device="cpu"), cv2.resize(read_picture(picture), (1280, 720)))
    else:
        noise = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
        for stock in ("yolov4-tiny", "yolo-fastest-1.1"):
            report(stock, busy_detector(stock, noise), noise)
