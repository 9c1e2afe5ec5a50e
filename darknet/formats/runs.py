"""What stands for both a cfg and its weights: a file that holds a whole model, or a training run's folder."""

import filecmp
import glob
import json
import os
from contextlib import suppress
from pathlib import Path

from darknet.common.errors import DarknetError, PathLike
from darknet.formats.paths import is_file
from darknet.formats.splits import Splitter, exact_fifth, stable_fifth

ENGINE_SUFFIX, ONNX_SUFFIX = ".dkengine", ".onnx"
EXPORT_SUFFIXES = {"engine": ENGINE_SUFFIX, "onnx": ONNX_SUFFIX, "opencv": ONNX_SUFFIX, "ncnn": ".param"}


def model_suffix(path: object) -> str | None:
    """None for anything but the path of such a file."""
    suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else None
    return suffix if suffix in (ENGINE_SUFFIX, ONNX_SUFFIX) else None


def is_checkpoint(path: object) -> bool:
    """Whether it is the path of another framework's .pt file, which is imported as it is opened."""
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".pt"


def weights_base(cfg: PathLike) -> str:
    return Path(cfg).name.split(".")[0] or "net"  # up to the first dot, as in Darknet


def run_of_weights(weights: Path) -> Path | None:
    """The run folder that holds these weights, or the copy of them that a backup folder mirrors."""
    if is_file(weights.with_name("settings.json")):
        return weights.parent
    for project in dict.fromkeys([weights.absolute().parent.parent, Path.cwd()]):
        for copy in project.glob(f"runs/*/*/{glob.escape(weights.name)}"):
            with suppress(OSError):
                if filecmp.cmp(weights, copy, shallow=False):
                    return copy.parent
    return None


def _settings(run: Path) -> dict[str, object]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((run / "settings.json").read_bytes()))
    return {}


def kept_sets_apart(weights: Path) -> bool:
    """Whether the run that made these weights took its validation pictures out of its training set."""
    return (run := run_of_weights(weights)) is not None and _settings(run).get("has_separate_sets") is True


def splitter_of(weights: Path | None) -> Splitter:
    """How the run that made these weights chose pictures to validate on."""
    record = _settings(run) if weights and (run := run_of_weights(weights)) else {}
    settings = record.get("settings")
    is_exact = record.get("version") in (1, 2) or (isinstance(settings, dict) and settings.get("exact_fifth"))
    return exact_fifth if is_exact else stable_fifth


def model_of_run(folder: PathLike) -> tuple[Path, Path] | None:
    """The cfg of a run's folder, and its best weights, or else its final or last ones. None for any other path."""
    folder = Path(folder)
    if not is_file(folder / "settings.json"):
        return None
    cfgs = [folder / Path(str(_settings(folder).get("cfg_name"))).name, *sorted(folder.glob("*.cfg"))]
    if not (cfg := next(filter(is_file, cfgs), None)):
        return None
    for tag in ("best", "final", "last"):
        if (weights := folder / f"{weights_base(cfg)}_{tag}.weights").is_file():
            return cfg, weights
    raise DarknetError("this run's folder holds no weights yet; name its cfg and a weights file", folder)


def cfg_of(source: PathLike) -> PathLike:
    """The cfg of a run's folder. Any other path is taken to be a cfg."""
    return trained[0] if (trained := model_of_run(source)) else source
