"""Race from a decoded 1280x720 frame to final boxes, against OpenVINO, with real weights.

    python -m benchmarks.frames PICTURES MODEL ...

PICTURES is a folder, and a model is a checkpoint or a cfg with its weights beside it. We run `Detector.detect`.
OpenVINO gets our ONNX export at the same input size, takes bytes, and has OpenCV resize and suppress for it.
Both use 2 threads, and calibrate INT8 on the same 32 frames.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import darknet
from benchmarks.figures import report
from benchmarks.race import HERE, answer, peers_python, take_turns

FRAME, CALIBRATION_FRAMES, ROUNDS = (1280, 720), 32, 7
TITLES = {
    "darknet": "darknet-torch, its default",
    "darknet-half": "darknet-torch, `-half`",
    "darknet-int8": "darknet-torch, `-int8`",
    "openvino": "OpenVINO, float32",
    "openvino-half": "OpenVINO, its default",
    "openvino-int8": "OpenVINO, INT8",
}
MATCHES = {  # our setting, and those of the peer of which its fastest counts
    "No settings": ("darknet", ["openvino-half"]),
    "float32": ("darknet", ["openvino"]),
    "16 bits": ("darknet-half", ["openvino", "openvino-half"]),
    "INT8": ("darknet-int8", ["openvino-half", "openvino-int8"]),
}


def write_job(model: Path, frames: np.ndarray, stem: str) -> None:
    files = [str(model), str(model.with_suffix(".weights"))] if model.suffix == ".cfg" else [str(model)]
    detector = darknet.Detector(*files, device="cpu")
    resize = detector.model.resize
    detector.export(f"{stem}.onnx", size=resize.input_size(FRAME))
    np.save(f"{stem}-frames.npy", frames)
    job = {"files": files, "resized": resize.resized_size(FRAME), "fill": round(255 * resize.fill)}
    Path(f"{stem}.json").write_text(json.dumps(job))


def race(stem: str) -> dict[str, list[float]]:
    workers, environment = {}, os.environ | {"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": ""}
    for engine in TITLES:
        python = sys.executable if engine.startswith("darknet") else peers_python()
        command = [python, "-B", str(HERE / "frames_worker.py"), engine, stem]
        workers[engine] = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=environment)
        answer(workers[engine])
    ours, theirs = (set(np.load(f"{stem}-{engine}.npy")) for engine in ("darknet", "openvino"))
    if len(ours & theirs) < 0.7 * len(ours | theirs):  # they resize a little differently
        sys.exit(f"the two find different objects: {ours} and {theirs}")
    return take_turns(workers, ROUNDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    args = parser.parse_args()
    paths = sorted(args.pictures.glob("*.jpg"))[:CALIBRATION_FRAMES]
    frames, leads = np.stack([cv2.resize(cv2.imread(str(path)), FRAME) for path in paths]), []
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            write_job(model, frames, f"{folder}/net")
            times = race(f"{folder}/net")
        report("frames", model.stem, {TITLES[name]: f"{1e3 * np.median(own):.1f}" for name, own in times.items()})
        leads.append({})
        for match, (ours, peers) in MATCHES.items():
            fastest = min((times[peer] for peer in peers), key=statistics.median)
            leads[-1][match] = np.median(np.divide(fastest, times[ours]))
        report("frames-lead", model.stem, {match: f"{lead:.2f}" for match, lead in leads[-1].items()})
    means = {match: statistics.geometric_mean(own[match] for own in leads) for match in MATCHES}
    report("frames-lead", "Geometric mean", {match: f"{lead:.2f}" for match, lead in means.items()})


if __name__ == "__main__":
    main()
