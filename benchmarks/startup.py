"""The time and the memory up to a training's first step, for lists of 10,000 and 100,000 pictures. The better of
two runs counts, since the first may wait for the disk.

python -m benchmarks.startup
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.figures import report
from darknet.media.pictures import write_picture


def measure(folder: Path, count: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    for index in range(len(list(folder.glob("*/*.jpg"))), count):
        (path := folder / f"{index // 1000}/{index}.jpg").parent.mkdir(exist_ok=True)
        path.write_bytes((folder / "first.jpg").read_bytes())
        path.with_suffix(".txt").write_text(f"{index % 4} 0.5 0.5 0.2 0.3\n" * 7)
    (folder / "list.txt").write_text("".join(f"{index // 1000}/{index}.jpg\n" for index in range(count)))
    (folder / "a.data").write_text("train = list.txt\nclasses = 4\n")
    command = [sys.executable, "-m", "darknet", "detector", "train", "a.data", "yolo-demo", "-max_batches", "1"]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if b"avg loss" not in process.stdout.readline():
            sys.exit("the training failed")
        seconds = time.perf_counter() - start
        usage = os.wait4(process.pid, 0)[2]
        return seconds, usage.ru_maxrss / 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_picture(Path(scratch, "first.jpg"), np.zeros((32, 32, 3), np.uint8))
        for pictures in (100, 10_000, 100_000):
            seconds, memory = min(measure(Path(scratch), pictures) for _ in range(2))
            report("training-start", f"{pictures:,}", {"Seconds": f"{seconds:.1f}", "Peak memory, MB": f"{memory:.0f}"})
