"""A run's stored paths are absolute. This finds what they are once its project has been moved or copied."""

from collections.abc import Iterable, Iterator
from pathlib import Path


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
