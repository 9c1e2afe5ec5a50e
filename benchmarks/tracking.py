"""Tracking's scores on MOTChallenge's sequences, or its cost beside detection.

python -m benchmarks.tracking SEQUENCE_FOLDER ...
python -m benchmarks.tracking CFG WEIGHTS VIDEO
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np

import darknet
from benchmarks.figures import report
from benchmarks.timing import race
from darknet.infer.detections import Detections
from darknet.infer.tracking import Tracker
from darknet.infer.video import tracked
from darknet.media.video_input import Frame
from darknet.video.outputs import mot_lines

_SIZE, _RATE = (640, 480), 25  # of the TUD sequences
_FRAMES = 300


def mot_scores(folder: Path) -> dict[str, float]:
    """From det.txt and gt.txt, by the `trackers` package's port of TrackEval."""
    from trackers.eval import evaluate_mot_sequence

    given, truth = (np.loadtxt(folder / name, delimiter=",") for name in ("det.txt", "gt.txt"))
    frames = []
    for frame in range(1, int(truth[:, 0].max()) + 1):
        rows = given[given[:, 0] == frame].astype(np.float32)
        xywh = np.concatenate([rows[:, 2:4] + rows[:, 4:6] / 2, rows[:, 4:6]], 1) / np.float32(_SIZE * 2)
        found = Detections(
            xywh, np.zeros(len(rows), int), confidence=rows[:, 6], box_id=np.arange(len(rows)), size=_SIZE
        )
        frames.append((Frame(np.zeros((0, 0, 3), np.uint8), frame / _RATE, 1 / _RATE, frame), found))
    lines = [mot_lines(frame.number, found) for frame, found in tracked(frames, Tracker(0.25, _RATE))]
    truth[:, 7:] = 1  # MOT15 has no classes, and the evaluator scores only class 1
    with tempfile.TemporaryDirectory() as scratch:
        np.savetxt(f"{scratch}/gt.txt", truth, "%g", ",")
        Path(scratch, "ours.txt").write_text("".join(lines))
        result = evaluate_mot_sequence(f"{scratch}/gt.txt", f"{scratch}/ours.txt", ["CLEAR", "Identity"])
    return {"MOTA": 100 * result.CLEAR.MOTA, "IDF1": 100 * result.Identity.IDF1}


def report_cost(cfg: str, weights: str, video: str) -> None:
    detector = darknet.Detector(cfg, weights, device="cpu")
    plain, tracking = race(
        [
            lambda way=way: sum(1 for _ in itertools.islice(way(video), _FRAMES))
            for way in (detector.stream, detector.track)
        ],
        60,
    )
    cells = {"Pictures a second": f"{_FRAMES / tracking:.1f}", "Compared with": f"`stream`, {_FRAMES / plain:.1f}"}
    report("throughput", "`Detector.track`", cells | {"Ratio": f"{plain / tracking:.2f}"})


def main() -> None:
    if not Path(sys.argv[1]).is_dir():
        report_cost(*sys.argv[1:])
        return
    for folder in map(Path, sys.argv[1:]):
        report("tracking", folder.name, {name: f"{value:.1f}" for name, value in mot_scores(folder).items()})


if __name__ == "__main__":
    main()
