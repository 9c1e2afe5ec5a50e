"""COCO's AP50 and AP50:95 of pretrained detectors, at each precision.

python -m benchmarks.accuracy DATA MODEL ...

A MODEL is a .pt file, or a cfg with its weights beside it.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import report

PRECISIONS = {"float32": [], "`-half`": ["-half"], "`-int8`": ["-int8"]}


def run_command(*words: str | Path) -> str:
    return subprocess.run(
        [sys.executable, "-m", "darknet", *words], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def model_files(model: Path, folder: str) -> list[Path]:
    """The cfg and the weights. A checkpoint is first imported into `folder`."""
    if model.suffix == ".pt":
        run_command("import", model, "-out", Path(folder, model.stem))
        model = Path(folder, f"{model.stem}.cfg")
    return [model.absolute(), model.absolute().with_suffix(".weights")]


def coco_scores(data: Path, model: list[Path], *flags: str) -> tuple[float, float]:
    """AP50 and AP50:95."""
    output = run_command("detector", "map", data, *model, *flags)
    ap, ap50 = re.findall(r"COCO AP50:95 = ([\d.]+), AP50 = ([\d.]+)", output)[0]
    return float(ap50), float(ap)


def main() -> None:
    data, *models = map(Path, sys.argv[1:])
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            files = model_files(model, folder)
            scores = {name: coco_scores(data, files, *flags) for name, flags in PRECISIONS.items()}
        report("accuracy", model.stem, {name: f"{ap50:.3f} / {ap:.3f}" for name, (ap50, ap) in scores.items()})


if __name__ == "__main__":
    main()
