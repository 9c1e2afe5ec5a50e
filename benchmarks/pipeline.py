"""From a decoded 1280x720 frame to final boxes, against the network alone.

    python -m benchmarks.pipeline [CFG WEIGHTS PICTURE] [--half | --int8]

Without files it runs two stock networks with random weights, whose heads are set so that about 60 boxes reach NMS.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch

import darknet
from benchmarks.figures import report
from benchmarks.timing import race, seeded_network
from darknet.media.pictures import Pixels, read_picture

_CANDIDATES = 30  # per head


def busy_network(name: str, frame: Pixels) -> darknet.Network:
    detector = darknet.Detector(seeded_network(name), device="cpu")
    for head, x in zip(
        detector.model.network().head_layers,
        detector.model.engine.heads(torch.as_tensor(detector.pipeline.inputs([frame]))),
        strict=True,
    ):
        biases = head.entries(detector.model.network().layers[head.index - 1].affine.biases.data.view(-1, 1, 1))
        biases[..., 4] -= head.entries(x)[..., 4].flatten().topk(_CANDIDATES).values[-1] + np.log(3)
        biases[..., 5], biases[..., 6:] = 20, -20
    return detector.model.network()


def measure(name: str, detector: darknet.Detector, frame: Pixels) -> None:
    x = torch.rand(1, *detector.model.network().input_shape.dims)
    alone, whole = race([lambda: detector.model.engine.heads(x), lambda: detector.detect(frame)], 8)
    cells = {"The network alone, ms": f"{1e3 * alone:.1f}", "Frame to boxes, ms": f"{1e3 * whole:.1f}"}
    report("pipeline", name, cells | {"Ratio": f"{whole / alone:.2f}", "Boxes": str(len(detector.detect(frame)))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--half", action="store_true")
    parser.add_argument("--int8", action="store_true")
    args = parser.parse_args()
    if args.files:
        frame = cv2.resize(read_picture(args.files[2]), (1280, 720))
        models = {Path(args.files[0]).stem: args.files[:2]}
    else:
        frame = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
        models = {stock: [busy_network(stock, frame)] for stock in ("yolov4-tiny", "yolo-fastest-1.1")}
    for name, model in models.items():
        detector = darknet.Detector(*model, device="cpu", half=args.half, int8=[frame] if args.int8 else None)
        measure(name + ", `-half`" * args.half + ", `-int8`" * args.int8, detector, frame)


if __name__ == "__main__":
    main()
