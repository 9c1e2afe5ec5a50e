"""`detect_many` over a folder, against the network alone on one input after another.

python -m benchmarks.many CFG WEIGHTS FOLDER
"""

import sys

import torch

import darknet
from benchmarks.figures import report
from benchmarks.timing import race


def main() -> None:
    cfg, weights, folder = sys.argv[1:]
    detector = darknet.Detector(cfg, weights, device="cpu")
    x, count = torch.rand(1, *detector.model.engine.net.input_shape.dims), len(list(detector.detect_many(folder)))
    alone, whole = race(
        [lambda: [detector.model.engine.heads(x) for _ in range(count)], lambda: list(detector.detect_many(folder))], 60
    )
    cells = {"Pictures a second": f"{count / whole:.1f}", "Compared with": f"the network alone, {count / alone:.1f}"}
    report("throughput", "`detect_many`", cells | {"Ratio": f"{alone / whole:.2f}"})


if __name__ == "__main__":
    main()
