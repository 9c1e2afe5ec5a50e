"""A whole `detector train -fit -map` command for each of several seeds: its time, and its best weights' scores.

python -m benchmarks.fine_tuning DATA CHECKPOINT [--seeds 1,2,3] [FLAGS OF detector train ...]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.accuracy import coco_scores, model_files
from benchmarks.figures import report


def fine_tune(data: Path, model: list[Path], flags: list[str], seed: str) -> tuple[float, float, float]:
    """AP50, AP50:95 and seconds."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "darknet", "detector", "train", data, *model, "-fit", "-map", *flags]
        start = time.perf_counter()
        subprocess.run([*command, "-seed", seed], cwd=folder, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        run = Path(folder, "runs/train/exp")
        ap50, ap = coco_scores(data, [*run.glob("*.cfg"), *run.glob("*_best.weights")])
    print(f"seed {seed}: AP50 {ap50:.4f}, AP50:95 {ap:.4f}, {seconds:.0f} s", flush=True)
    return ap50, ap, seconds


def mean_and_range(values: tuple[float, ...]) -> str:
    return f"{statistics.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("checkpoint", type=Path, help="a .pt file, or a cfg with its weights beside it")
    parser.add_argument("--seeds", default="1,2,3")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        model = model_files(args.checkpoint, folder)
        runs = [fine_tune(args.data.absolute(), model, flags, seed) for seed in args.seeds.split(",")]
    ap50, ap, seconds = zip(*runs, strict=True)
    cells = {"Flags": f"`{' '.join(flags)}`", "AP50": mean_and_range(ap50), "AP50:95": mean_and_range(ap)}
    cells["Seconds"] = f"{statistics.mean(seconds):.0f}"
    report("fine-tuning", f"{args.checkpoint.stem} on {args.data.stem}", cells)


if __name__ == "__main__":
    main()
