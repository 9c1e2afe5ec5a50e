"""Where a model's class names come from: its own files, the files beside it, or a data set."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from darknet.common.errors import DarknetError, PathLike
from darknet.formats.class_names import (
    are_numbers,
    first_moved,
    is_respelt,
    one_name_per_class,
    positions_in,
    read_names,
)
from darknet.formats.data_file import DataFile
from darknet.formats.paths import is_file
from darknet.formats.runs import model_suffix, run_of_weights
from darknet.formats.stock import shipped

Names = PathLike | Sequence[str] | Mapping[int, str] | None
_COCO_CLASSES = 80


class NameOwner(Protocol):
    """A `Model` or a `Network`."""

    @property
    def path(self) -> str: ...

    @property
    def names(self) -> Sequence[str]: ...


def names_beside(path: str) -> Path | None:
    """The .names file that goes with a cfg or a model file."""
    beside = Path(path).with_suffix(".names")
    return beside if beside.is_file() else None


def _are_official(weights: Path) -> bool:
    from darknet.formats.catalogue import catalogue

    entry = catalogue().get(weights.name.removesuffix(".weights"))
    return entry is not None and is_file(weights) and entry.size - weights.stat().st_size in (0, 4)


def names_of_weights(cfg: PathLike, weights: PathLike, classes: int) -> list[str]:
    """The weights' own names: NAME.names beside NAME.weights or NAME_best.weights, their run's, or COCO's.

    Names beside another cfg say nothing certain about them, since one cfg may have been trained on many sets.
    """
    cfg, weights = Path(cfg), Path(weights)
    base = re.sub(r"_(\d+|last|best|final|ema)$", "", weights.stem)
    files = [weights.with_name(f"{own}.names") for own in (weights.stem, base)]
    if base != weights.stem and (run := run_of_weights(weights)):
        files += run.glob("*.names")
    if cfg.with_name("settings.json").is_file():
        files.append(cfg.with_suffix(".names"))
    if classes == _COCO_CLASSES and not names_beside(str(cfg)) and _are_official(weights):
        files.append(shipped("cfg") / "coco.names")
    for path in files:
        with suppress(DarknetError):
            if is_file(path) and len(names := read_names(path)) == classes:
                return names
    return []


def names_given_data(data: DataFile, classes: int, owner: NameOwner, renames: bool = True) -> list[str]:
    """The names of a model's classes, where a data set is given with it. A model that knows its own keeps them.

    With `renames`, a list of the same length that moves none of them, such as a translation, takes their place.
    """
    listed = data.listed_names()
    if not listed:
        return class_names(None, classes, owner)
    beside = names_beside(owner.path)
    own = list(owner.names) or (read_names(beside) if beside and model_suffix(owner.path) else [])
    if not own and beside and (moved := first_moved(read_names(beside), listed)):
        fix = "pass the names that these weights were trained with as -names"
        raise DarknetError(f"this and {data.path} give the class {moved} different numbers; {fix}", beside)
    if not own and classes == _COCO_CLASSES and len(listed) < classes and not (beside or are_numbers(listed)):
        own = class_names(None, classes, owner)
        own = own if any(number is not None for number in positions_in(listed, own)) else []
    is_renamed = (renames or classes == 1) and len(listed) == classes and not first_moved(own, listed)
    if are_numbers(own) or is_renamed or is_respelt(own, listed):
        return class_names(data.names(), classes, owner)
    return one_name_per_class(own, classes)


def class_names(names: Names, classes: int, owner: NameOwner) -> list[str]:
    """The given names or file; else the owner's own, the .names file's beside it, COCO's, or numbers."""
    if names is None:
        names = (
            owner.names
            or names_beside(owner.path)
            or (shipped("cfg") / "coco.names" if classes == _COCO_CLASSES else ())
        )
    if isinstance(names, str | os.PathLike):
        return one_name_per_class(read_names(names), classes, names)
    if isinstance(names, Mapping):
        by_number = {str(number): name for number, name in names.items()}
        if by_number.keys() != set(map(str, range(len(by_number)))):
            raise DarknetError("a dictionary of names has the classes' numbers as its keys, from 0 and without a gap")
        names = [by_number[str(number)] for number in range(len(by_number))]
    if not isinstance(names, Sequence | np.ndarray):
        raise DarknetError(f"names is a file, a list or a dictionary by class number, not {type(names).__name__}")
    return one_name_per_class([str(name) for name in names], classes, "names" if len(names) else None)
