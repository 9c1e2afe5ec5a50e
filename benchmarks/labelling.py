"""Whether `detector label` picks better pictures than chance. A set's true labels stand in for the corrections.

A model is trained on some random pictures. Then as many are added, by its ranking or at random, and it is trained anew.

python -m benchmarks.labelling DATA CHECKPOINT [--seeds 1,2,3] [--count 30] [--epochs 30]
"""

import argparse
import random
import shutil
import tempfile
import warnings
from pathlib import Path

import darknet
from benchmarks.accuracy import model_files
from benchmarks.figures import report
from benchmarks.fine_tuning import mean_and_range
from darknet.formats.class_names import write_names
from darknet.formats.data_folder import open_data


def one_round(args: argparse.Namespace, model: list[Path], folder: Path, seed: int) -> dict[str, float]:
    """AP50:95 at the start, and after each way of adding pictures."""
    data = open_data(args.data)
    pictures = [picture.path.absolute() for picture in data.pictures("train")]
    random.Random(seed).shuffle(pictures)
    first, pool = pictures[: args.count], pictures[args.count :]
    write_names(folder / "obj.names", data.listed_names())

    def trained(name: str, more: list[Path]) -> darknet.Detector:
        (folder / f"{name}.txt").write_text("".join(f"{path}\n" for path in first + more), "utf-8")
        (own := folder / f"{name}.data").write_text(f"train = {name}.txt\nnames = obj.names\n", "utf-8")
        options = {"size": 320, "epochs": args.epochs, "seed": seed, "project": folder, "quiet": True}
        return darknet.Detector(darknet.Trainer(own, *model, fit=True, **options).run())

    (unlabelled := folder / "photos").mkdir()
    for path in pool:
        shutil.copy(path, unlabelled)
    detectors = {"start": trained("start", [])}
    chosen = {row["file"] for row in detectors["start"].label(unlabelled, folder / "out", count=args.count).to_dicts()}
    detectors["at random"] = trained("random", pool[: args.count])
    detectors["ranked"] = trained("ranked", [path for path in pool if path.name in chosen])
    scores = {name: own.evaluate(args.data).ap or 0 for name, own in detectors.items()}
    print(f"seed {seed}:", ", ".join(f"{name} {ap:.4f}" for name, ap in scores.items()), flush=True)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checkpoint", type=Path, help="a .pt file, or a cfg with its weights beside it")
    parser.add_argument("--seeds", default="1,2,3")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--epochs", type=int, default=30)
    args, rounds = parser.parse_args(), []
    warnings.simplefilter("ignore", darknet.DarknetWarning)
    for seed in args.seeds.split(","):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(one_round(args, model_files(args.checkpoint, folder), Path(folder), int(seed)))
    cells = {name.capitalize(): mean_and_range(tuple(own[name] for own in rounds)) for name in rounds[0]}
    report("labelling", f"{args.checkpoint.stem} on {args.data.stem}", cells)


if __name__ == "__main__":
    main()
