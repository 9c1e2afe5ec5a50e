"""A run's folder, and the settings.json by which it is found again."""

import itertools
import json
import platform
from collections.abc import Iterator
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
from darknet.formats.files import read_lines, require_writable, write_text
from darknet.train.settings import Settings

SETTINGS, CHECKPOINT, _LOCK = "settings.json", "checkpoint.pt", ".lock"
VERSION = 1
DEFAULT_PROJECT = Path("runs", "train")
_PATHS = ("data", "cfg", "weights", "hyp", "valid", "backup")


def pinned(settings: Settings) -> Settings:
    """With paths that hold from any working folder. A stock network's name stays as it is."""
    paths: dict[str, Any] = {}
    for name in _PATHS:
        value = getattr(settings, name)
        if value and (name != "cfg" or Path(value).exists()):
            paths[name] = str(Path(value).resolve())
    return replace(settings, **paths)


@dataclass(frozen=True)
class RunRecord:
    settings: Settings
    cfg_name: str  # of the cfg as trained, in the folder
    weights_folders: list[str]  # "." is the run's folder
    source_net: dict[str, str]  # [net] as the user's cfg had it
    epoch_size: int
    threads: int
    versions: dict[str, str] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        modules = {"darknet-torch": darknet, "torch": torch, "numpy": np, "opencv": cv2}
        versions = {name: str(module.__version__) for name, module in modules.items()}
        versions |= {"python": platform.python_version(), "platform": platform.platform()}
        content = {"version": VERSION, **asdict(self), "versions": versions}
        write_text(folder / SETTINGS, json.dumps(content, indent=2) + "\n")


def read_record(folder: Path) -> RunRecord:
    path = folder / SETTINGS
    try:
        content = json.loads("\n".join(read_lines(path, "run's settings file")))
        if (version := content.pop("version")) > VERSION:
            raise DarknetError(f"this run has format {version}, from a later release; upgrade darknet-torch", path)
        return RunRecord(**content | {"settings": Settings(**content["settings"])})
    except (ValueError, TypeError, KeyError, AttributeError):
        fault = "this is damaged, or is not a run's; train on from its _last.weights instead"
        raise DarknetError(fault, path) from None


def runs_in(project: Path) -> Iterator[tuple[Path, RunRecord]]:
    """The latest first."""
    for path in sorted(project.glob(f"*/{SETTINGS}"), key=lambda one: (one.stat().st_mtime_ns, one), reverse=True):
        with suppress(DarknetError):
            yield path.parent, read_record(path.parent)


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other runs out. The lock goes with this process, even if it is killed."""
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
    """`exp`, `exp2`, ... in the project folder."""
    require_writable(project, "project folder")
    for number in itertools.count(1):
        folder = project / (name if number == 1 else f"{name}{number}")
        if reuse_empty and folder.is_dir() and all(path.name.startswith(".") for path in folder.iterdir()):
            break
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
