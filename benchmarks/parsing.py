"""The time to read and to build a cfg of yolov4's length, and of ten and thirty times that; and the time of --help.

python -m benchmarks.parsing
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import torch

import darknet
from benchmarks.figures import report


def lengthened(times: int) -> str:
    """yolov4 over and over, each copy reading the input's own size. No two lines are the same, so none is cached."""
    net, layers = str(darknet.read_cfg("yolov4")).split("[convolutional]", 1)
    lines = [net, "[maxpool]"]
    for _ in range(times):
        lines += ["[route]", "layers=0", *f"[convolutional]{layers}".splitlines()]
    return "".join(f"{line}  # {number}\n" for number, line in enumerate(lines))


def best(work) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, torch.device("meta"):
        for times in (1, 10, 30):
            (path := Path(scratch, "long.cfg")).write_text(lengthened(times))
            sections = darknet.read_cfg(path)
            reading, building = best(lambda: darknet.read_cfg(path)), best(lambda: darknet.parse_network_cfg(sections))  # noqa: B023
            cells = {"Reading, seconds": f"{reading:.2f}", "Building without weights, seconds": f"{building:.2f}"}
            report("parsing", f"{sections.size - 1:,}", cells)
    for words in ("--help", "detector train --help"):
        command = [sys.executable, "-m", "darknet", *words.split()]
        print(f"{words}: {best(lambda: subprocess.run(command, capture_output=True, check=True)):.2f} s")  # noqa: B023
