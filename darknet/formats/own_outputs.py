"""Recognises what our commands write, which often lies among a user's pictures and must not be taken for them."""

import itertools
from contextlib import suppress
from pathlib import Path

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
