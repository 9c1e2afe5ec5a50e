"""The time to build an Engine, a whole process's peak memory, and memory over 10,000 pictures. Linux only.

python -m benchmarks.footprint
"""

import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import darknet
from benchmarks.figures import report
from benchmarks.timing import seeded_network


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def build(name: str, weights: str) -> None:
    net, x = seeded_network(name, 416), torch.rand(1, 3, 416, 416)
    net.load_weights(weights)
    start = time.perf_counter()
    engine = darknet.Engine(net, frozen=True)
    engine(x)
    seconds = time.perf_counter() - start
    for _ in range(5):
        engine(x)
    cells = {"Building and the first run, seconds": f"{seconds:.2f}", "Peak memory, MB": f"{megabytes('VmHWM'):,.0f}"}
    report("engine-footprint", f"{name}, 416", cells)


def long_run() -> None:
    detector, rng = darknet.Detector(seeded_network("yolo-fastest-1.1")), np.random.default_rng(0)
    noise = rng.integers(0, 256, (1080, 1920, 3), np.uint8)
    for count in range(1, 10_001):
        detector.detect(noise[: rng.integers(32, 1080), : rng.integers(32, 1920)], 0.3)
        if count in (1000, 5000, 10_000):
            report("long-run", f"{count:,}", {"Memory, MB": f"{megabytes('VmRSS'):.0f}"})


def in_fresh_process(function, *arguments) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for stock in ("yolov4-tiny", "yolov4"):
            seeded_network(stock).save_weights(f"{folder}/net.weights")
            in_fresh_process(build, stock, f"{folder}/net.weights")
    in_fresh_process(long_run)
