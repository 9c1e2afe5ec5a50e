"""`detect_many` over a folder, against the network alone on one input after another.

python -m benchmarks.many CFG WEIGHTS FOLDER
"""

import sys

import numpy as np

import darknet
from benchmarks.figures import report
from benchmarks.timing import race


def main() -> None:
    cfg, weights, folder = sys.argv[1:]
    detector = darknet.Detector(cfg, weights, device="cpu")
    x, count = (
        np.random.default_rng(0).random((1, *detector.model.resize.shape.dims), np.float32),
        len(list(detector.detect_many(folder))),
    )
    alone, whole = race(
        [lambda: [detector.model.backend.forward(x) for _ in range(count)], lambda: list(detector.detect_many(folder))],
        60,
    )
    cells = {"Pictures a second": f"{count / whole:.1f}", "Compared with": f"the network alone, {count / alone:.1f}"}
    report("throughput", "`detect_many`", cells | {"Ratio": f"{alone / whole:.2f}"})


if __name__ == "__main__":
    main()
