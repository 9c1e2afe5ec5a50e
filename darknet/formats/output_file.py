"""Writing a file so that an error, an interrupt or a kill leaves the earlier one whole."""

import itertools
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from darknet.common.errors import DarknetError, PathLike, warn

if sys.platform != "win32":
    import fcntl


def free_name(path: Path, tag: str) -> Path:
    """The first of NAME.TAG.SUFFIX, NAME.TAG2.SUFFIX and so on that no file has."""
    names = (f"{path.stem}.{tag}{number if number > 1 else ''}{path.suffix}" for number in itertools.count(1))
    return next(own for own in map(path.with_name, names) if not os.path.lexists(own))


@contextmanager
def _reporting(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_locked = isinstance(error, PermissionError) and os.path.isfile(path)  # noqa: PTH113
        fix = "; close it in other programs, or check its permissions" if is_locked else ""
        raise DarknetError(f"cannot write this file: {error.strerror or error}{fix}", path) from None


def set_aside(path: Path) -> Path:
    """Renames a file to NAME.earlier.SUFFIX, to make room for a new one. Returns that name."""
    with _reporting(path):
        file = Path(os.path.realpath(path))
        return file.rename(free_name(file, "earlier"))


def keep_earlier(path: Path) -> None:
    warn(f"the earlier file is kept as {set_aside(path).name}; -overwrite would replace it", path)


def _lock(file: BinaryIO, wait: bool) -> None:
    """Marks a scratch file as in use, until it is closed or its process ends. Windows does that for any open file."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def _is_named(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.lstat())
    except FileNotFoundError:
        return False


def _remove_if_abandoned(scratch: Path) -> None:
    with suppress(OSError):  # it is not there, or is in use
        if sys.platform == "win32":
            scratch.unlink()
            return
        with scratch.open("r+b") as file:
            _lock(file, wait=False)
            if _is_named(file, scratch):
                scratch.unlink()


def _scratch_names(target: Path) -> Iterator[Path]:
    """They follow from the target's name, so what a killed process left is found without listing the folder."""
    mark = zlib.crc32(os.fsencode(target.name))
    return (target.with_name(f".{mark:08x}-{number}.part") for number in itertools.count(1))


def _open_scratch(target: Path) -> tuple[Path, BinaryIO]:
    """A new hidden file beside the target. While it stands in for an existing file, only its owner can read it."""
    mode, names = 0o600 if target.exists() else 0o666, _scratch_names(target)
    while True:
        _remove_if_abandoned(scratch := next(names))
        with suppress(FileExistsError):
            file = open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
            with suppress(OSError):  # some network file systems have no locks
                _lock(file, wait=True)
            if scratch.exists() and (sys.platform == "win32" or os.fstat(file.fileno()).st_nlink):
                return scratch, file
            file.close()  # another writer took it for abandoned, just before it was locked


def _copy_permissions(source: Path, target: Path) -> None:
    """The owner, group, mode and access lists, as far as the user and the file system allow."""
    if sys.platform != "win32":
        for owner in (source.stat().st_uid, -1):
            with suppress(OSError):
                os.chown(target, owner, source.stat().st_gid)
    with suppress(OSError):
        shutil.copystat(source, target)
        os.utime(target)


class OutputFile:
    """A file being written. It has a hidden scratch name until `close`, and then takes the place of `path`.

    If it `grows` and there is no earlier file, it has its own name from the start, so that others can read along.
    With `keeps_earlier`, the file that it would replace is set aside.
    """

    def __init__(self, path: PathLike, grows: bool = False, keeps_earlier: bool = False) -> None:
        self._keeps_earlier = keeps_earlier
        self._path, self._target = path, Path(os.path.realpath(path))
        self._scratch: Path | None = None
        self.file: BinaryIO
        with _reporting(path):
            is_device = Path(path).exists() and not Path(path).is_file()  # /dev/stdout or a pipe is never replaced
            if not is_device:
                self._target.parent.mkdir(parents=True, exist_ok=True)
            if is_device or (grows and not self._target.exists()):
                _remove_if_abandoned(next(_scratch_names(self._target)))
                self.file = Path(path).open("wb")  # noqa: SIM115
            else:
                self._scratch, self.file = _open_scratch(self._target)

    def write_text(self, text: str) -> None:
        """Adds text, which is in the file when this returns."""
        with _reporting(self._path):
            self.file.write(text.encode("utf-8", "surrogateescape"))
            self.file.flush()

    def close(self, is_whole: bool = True) -> None:
        """Gives the file its name. One that is not whole replaces nothing, and becomes NAME.partial.SUFFIX instead."""
        try:
            with _reporting(self._path):
                self.file.flush()
                if self._scratch:
                    os.fsync(self.file.fileno())
                    self._rename(self._scratch, is_whole)
        finally:
            self.discard()

    def _rename(self, scratch: Path, is_whole: bool) -> None:
        target = self._target
        if sys.platform == "win32":  # which renames no open file; elsewhere, closing would give up the lock
            self.file.close()
        if target.exists():
            _copy_permissions(target, scratch)
            if not is_whole:
                target = free_name(target, "partial")
                warn(f"this is kept as it was, and the results so far are in {target.name}", self._path)
            elif self._keeps_earlier:
                keep_earlier(Path(self._path))
        scratch.replace(target)
        self._scratch = None

    def discard(self) -> None:
        """Closes the file, and removes it unless it has its name already."""
        scratch, self._scratch = self._scratch, None
        with suppress(OSError), ExitStack() as stack:
            if scratch and sys.platform == "win32":  # which removes no open file
                stack.callback(scratch.unlink)
            stack.callback(self.file.close)
            if scratch and sys.platform != "win32":
                scratch.unlink()


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete. After any failure the old file is whole and nothing is left."""
    output = OutputFile(path)
    try:
        with _reporting(path):
            yield output.file
        output.close()
    finally:
        output.discard()


def write_text(path: PathLike, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode("utf-8", "surrogateescape"))


def require_writable(folder: Path, what: str) -> None:
    """Create a folder and try it now, rather than after hours of work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(buffering=0, dir=folder) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise DarknetError(f"cannot write to this {what}: {error.strerror}; name another one", folder) from None
