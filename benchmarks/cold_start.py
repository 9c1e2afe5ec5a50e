"""The time and the peak memory of a whole `darknet_cli detect` on one picture, from each kind of model file, beside
Python importing NumPy and OpenCV and nothing else. The commands take turns, and the medians count. Linux only.

python -m benchmarks.cold_start CFG WEIGHTS PICTURE [ROUNDS]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import report

CLI = str(Path(sys.executable).with_name("darknet_cli"))


def measure(command: list[str], folder: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"this failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main(cfg: str, weights: str, picture: str, rounds: str = "15") -> None:
    cfg, weights, picture = map(os.path.abspath, (cfg, weights, picture))
    commands = {
        "Importing NumPy and OpenCV alone": [sys.executable, "-c", "import numpy, cv2"],
        "An engine file": [CLI, "detect", "m.dkengine", picture],
        "An ONNX file": [CLI, "detect", "m.onnx", picture],
        "The cfg and weights, the first time": [CLI, "detect", cfg, weights, picture],
        "The cfg and weights, from then on": [CLI, "detect", cfg, weights, picture],
    }
    with tempfile.TemporaryDirectory() as folder:
        for name in ("m.dkengine", "m.onnx"):
            measure([CLI, "export", cfg, weights, "-out", name], folder)
        runs = []
        for round_number in range(int(rounds)):
            os.environ["DARKNET_CACHE"] = f"{folder}/cache-{round_number}"
            runs.append([measure(command, folder) for command in commands.values()])
    for name, own in zip(commands, zip(*runs, strict=True), strict=True):
        seconds, megabytes = map(statistics.median, zip(*own, strict=True))
        report("cold-start", name, {"Seconds": f"{seconds:.2f}", "Peak memory, MB": f"{megabytes:.0f}"})


if __name__ == "__main__":
    main(*sys.argv[1:])
