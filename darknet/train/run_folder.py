"""A run's folder, and the settings.json by which it is found again, even after its project has been moved."""

import itertools
import json
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from filelock import FileLock, Timeout

import darknet
from darknet.common.errors import DarknetError
from darknet.formats.files import read_lines
from darknet.formats.output_file import require_writable, write_text
from darknet.train.settings import Settings

SETTINGS, CHECKPOINT, _LOCK = "settings.json", "checkpoint.pt", ".lock"
VERSION = 3
DEFAULT_PROJECT = Path("runs", "train")


@dataclass(frozen=True)
class RunRecord:
    settings: Settings
    cfg_name: str  # of the cfg as trained, in the folder
    weights_folders: list[str]  # "." is the run's folder
    source_net: dict[str, str]  # [net] as the user's cfg had it
    epoch_size: int
    threads: int
    has_separate_sets: bool = False  # whether its validation pictures were taken out of its training set
    versions: dict[str, str] = field(default_factory=dict)
    folder: str = ""  # where the run lay when this was written

    def write(self, folder: Path) -> None:
        modules = {"darknet-torch": darknet, "torch": torch, "numpy": np, "opencv": cv2}
        versions = {name: str(module.__version__) for name, module in modules.items()}
        versions |= {"python": platform.python_version(), "platform": platform.platform()}
        content = {"version": VERSION, **asdict(self), "versions": versions, "folder": str(folder.resolve())}
        write_text(folder / SETTINGS, json.dumps(content, indent=2) + "\n")


def _roots(then: Path, now: Path) -> Iterator[tuple[Path, Path]]:
    """The folders that may have moved with the run, each with its new place, from the nearest outwards."""
    for old, new in zip((then, *then.parents), (now, *now.parents), strict=False):
        yield old, new
        if old.name != new.name:
            return


def relocated(path: Path, then: Path, now: Path) -> Path | None:
    """The new path of a file that moved with the run's folder from `then` to `now`. None if it is not there."""
    for old, new in _roots(then, now):
        if path.is_relative_to(old):
            moved = new / path.relative_to(old)
            return moved if moved.exists() else None
    return None


def guess_earlier_folder(folder: Path, project: Path, paths: Iterable[Path]) -> Path:
    """Guesses where a run's folder was before it moved, since format 1 did not store that.

    `project` is as the user typed it, and `paths` are the run's stored paths.
    """
    inner = project / folder.name
    if project.is_absolute() or folder.parts[-len(inner.parts) :] != inner.parts:
        return folder
    root = folder.parents[len(inner.parts) - 1]
    for path in paths:
        if path.is_relative_to(root) and path.exists():
            continue
        for old_root in path.parents:
            has_left = (old_root / inner).is_dir() or not path.exists()
            if has_left and (root / path.relative_to(old_root)).exists():
                return old_root / inner
    return folder


def _with_moved_paths(record: RunRecord, now: Path) -> RunRecord:
    """Updates the record's paths if its project was moved or copied. A copy never writes to the original's folders."""
    paths = {name: path for name, path in record.settings.paths().items() if path.is_absolute()}
    project = Path(record.settings.project or DEFAULT_PROJECT)
    known = [*paths.values(), *(Path(own) for own in record.weights_folders if own != ".")]
    then = Path(record.folder) if record.folder else guess_earlier_folder(now, project, known)
    if then == now:
        return record
    moved: dict[str, Any] = {name: str(relocated(path, then, now) or path) for name, path in paths.items()}

    def weights_folder(own: str) -> str:
        is_out_of_reach = (then / SETTINGS).exists() or not Path(own).is_dir()
        return str(relocated(Path(own), then, now) or ("." if is_out_of_reach else own))

    folders = list(dict.fromkeys(map(weights_folder, record.weights_folders)))
    return replace(record, settings=replace(record.settings, **moved), weights_folders=folders)


def read_record(folder: Path) -> RunRecord:
    """Reads a run's settings.json, of format 1, 2 or 3."""
    path = folder / SETTINGS
    try:
        content = json.loads("\n".join(read_lines(path, "run's settings file")))
        if (version := content.pop("version")) > VERSION:
            raise DarknetError(f"this run has format {version}, from a later release; upgrade darknet-torch", path)
        settings = Settings(**{"exact_fifth": version < 3} | content["settings"])
        return _with_moved_paths(RunRecord(**content | {"settings": settings}), folder.resolve())
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        fault = "this is damaged, or is not a run's; train on from its _last.weights instead"
        raise DarknetError(fault, path) from None


def run_folders(project: Path) -> list[Path]:
    """The project's run folders, the latest first, including damaged ones."""
    files = [*project.glob(f"*/{CHECKPOINT}"), *project.glob(f"*/{SETTINGS}")]
    started = {path.parent: path.stat().st_mtime_ns for path in files}
    return sorted(started, key=lambda folder: (started[folder], folder), reverse=True)


def runs_in(project: Path) -> Iterator[tuple[Path, RunRecord]]:
    """Yields each of the project's readable runs with its record, the latest first."""
    for folder in run_folders(project):
        with suppress(DarknetError):
            yield folder, read_record(folder)


@contextmanager
def lock_run_folder(folder: Path) -> Iterator[None]:
    """Locks the folder against other runs. The lock ends with this process, even if it is killed."""
    lock = FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise DarknetError("this run is still being trained by another process; stop that first", folder) from None
    except (NotImplementedError, OSError):  # some network file systems have no locks
        pass
    try:
        yield
    finally:
        lock.release()


def new_run_folder(project: Path, name: str, reuse_empty: bool) -> Path:
    """Creates the first free folder of `name`, `name2`, `name3`, ... in the project folder."""
    require_writable(project, "project folder")
    for number in itertools.count(1):
        folder = project / (name if number == 1 else f"{name}{number}")
        if reuse_empty and folder.is_dir() and all(path.name.startswith(".") for path in folder.iterdir()):
            break
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
