"""Recognises what our commands write, which often lies among a user's pictures and must not be taken for them."""

import filecmp
import glob
import itertools
import json
from contextlib import suppress
from pathlib import Path

from darknet.common.errors import DarknetError, PathLike

DRAWING_MARK = b"darknet-torch drawing"  # among a picture file's first bytes
_PICTURES_TRIED = 20
_MARKED_SUFFIXES = (".jpg", ".jpeg", ".png")


def is_drawing(path: Path) -> bool:
    """Whether it is a picture that we have drawn boxes on. C Darknet's has no mark, and is known by its name."""
    if path.suffix.lower() not in _MARKED_SUFFIXES:
        return False
    try:
        with path.open("rb", buffering=0) as file:
            return path.stem == "predictions" or DRAWING_MARK in file.read(128)
    except OSError:
        return False


def _has_drawings(folder: Path) -> bool:
    return any(map(is_drawing, itertools.islice(folder.glob("*.jpg"), _PICTURES_TRIED)))


def is_output_folder(folder: Path) -> bool:
    """Whether it is runs/, a run's folder under any name, backup/ with only weights, or our drawings or their crops."""
    with suppress(OSError):
        if folder.name == "runs":
            return any((folder / name).is_dir() for name in ("train", "check", "evolve"))
        if folder.name == "backup":
            return all(path.suffix in (".weights", ".part") for path in folder.iterdir())
        if folder.name == "crops":
            is_by_class = all(path.is_dir() for path in folder.iterdir())
            return is_by_class and (folder.parent.name == "predictions" or _has_drawings(folder.parent))
        return (folder / "settings.json").exists() and any(folder.glob("*.cfg"))
    return False


def weights_base(cfg: PathLike) -> str:
    return Path(cfg).name.split(".")[0] or "net"  # up to the first dot, as in Darknet


def run_of_weights(weights: Path) -> Path | None:
    """The run folder that holds these weights, or the copy of them that a backup folder mirrors."""
    if weights.with_name("settings.json").is_file():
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


def model_of_run(folder: PathLike) -> tuple[Path, Path] | None:
    """The cfg of a run's folder, and its best weights, or else its final or last ones. None for any other path."""
    folder = Path(folder)
    if not ((folder / "settings.json").is_file() and (cfgs := sorted(folder.glob("*.cfg")))):
        return None
    cfg = next((path for path in cfgs if path.name == _settings(folder).get("cfg_name")), cfgs[0])
    for tag in ("best", "final", "last"):
        if (weights := folder / f"{weights_base(cfg)}_{tag}.weights").is_file():
            return cfg, weights
    raise DarknetError("this run's folder holds no weights yet; name its cfg and a weights file", folder)
