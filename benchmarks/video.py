"""`detector demo` against a plain loop on OpenCV 4's DNN that reads, detects, draws and writes.
Both are timed as whole commands.

python -m benchmarks.video CFG WEIGHTS VIDEO
"""

import statistics
import subprocess
import sys
import tempfile
import time

import cv2

import darknet
from benchmarks.figures import report
from benchmarks.race import peers_python

DEMO = [sys.executable, "-m", "darknet", "detector", "demo"]
PLAIN = """
import sys, cv2
cfg, weights, video, out, width, height = sys.argv[1:]
model, capture, writer = cv2.dnn_DetectionModel(cfg, weights), cv2.VideoCapture(video), None
model.setInputParams(1 / 255, (int(width), int(height)), swapRB=True)
while (frame := capture.read()[1]) is not None:
    for label, score, box in zip(*model.detect(frame, 0.25, 0.45)):
        cv2.rectangle(frame, box, (0, 255, 0), 2)
        cv2.putText(frame, f"{label} {score:.0%}", box[:2], cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 255, 0))
    fps = capture.get(cv2.CAP_PROP_FPS)
    writer = writer or cv2.VideoWriter(out, cv2.VideoWriter_fourcc(*"mp4v"), fps, frame.shape[1::-1])
    writer.write(frame)
writer.release()
"""


def main(cfg: str, weights: str, video: str, rounds: int = 3) -> None:
    shape = darknet.parse_network_cfg(cfg).input_shape
    with tempfile.TemporaryDirectory() as folder:
        out, files = f"{folder}/out.mp4", [cfg, weights, video]
        commands = {
            "detector demo": [*DEMO, *files, "-dont_show", "-out_filename", out],
            "OpenCV 4": [peers_python(), "-c", PLAIN, *files, out, str(shape.w), str(shape.h)],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for name, command in [*commands.items()] * rounds:
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times[name].append(time.perf_counter() - start)
        frames = cv2.VideoCapture(out).get(cv2.CAP_PROP_FRAME_COUNT)
    ours, plain = (frames / statistics.mean(own) for own in times.values())
    cells = {"Pictures a second": f"{ours:.1f}", "Compared with": f"a loop on OpenCV 4.14, {plain:.1f}"}
    report("throughput", "`detector demo`", cells | {"Ratio": f"{ours / plain:.2f}"})


if __name__ == "__main__":
    main(*sys.argv[1:4])
