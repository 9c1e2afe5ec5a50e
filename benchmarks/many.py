"""`detect_many` over a folder, against the network alone on one input after another.

python -m benchmarks.many CFG WEIGHTS FOLDER
"""

import sys

import torch

import darknet
from benchmarks.timing import race


def main() -> None:
    cfg, weights, folder = sys.argv[1:]
    detector = darknet.Detector(cfg, weights, device="cpu")
    x, count = torch.rand(1, *detector.net.input_shape.dims), len(list(detector.detect_many(folder)))
    alone, whole = race(
        [lambda: [detector.engine.heads(x) for _ in range(count)], lambda: list(detector.detect_many(folder))], 10
    )
    print(f"network {count / alone:.1f} a second, detect_many {count / whole:.1f}: {alone / whole:.2f} of its rate")


if __name__ == "__main__":
    main()
