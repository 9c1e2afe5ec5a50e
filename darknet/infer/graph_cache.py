"""The folder of compiled graphs, which spares a later process torch and INT8's calibration.

An entry is an engine file, named by a hash of all that went into it. Whatever is wrong with the folder or an entry
costs only the time to compile again.
"""

import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

import darknet
from darknet.common.errors import DarknetError, PathLike
from darknet.formats.stock import cache_folder
from darknet.graph.engine_file import StoredEngine, engine_bytes, load_engine
from darknet.graph.values import Pixels

_USUAL_MEGABYTES = "2000"
_LARGEST_HASHED = 2**31  # bytes; a larger file is more likely a wrong one, which its reader refuses at once


def _room() -> int:
    """The bytes that all entries may take together."""
    megabytes = os.environ.get("DARKNET_GRAPH_CACHE_MB") or _USUAL_MEGABYTES
    if not megabytes.isdecimal():
        raise DarknetError(f"DARKNET_GRAPH_CACHE_MB={megabytes} is no number of megabytes; 0 turns the cache off")
    return int(megabytes) * 10**6


def _folder() -> Path | None:
    """None if the cache is off, or if the folder is not the user's alone."""
    if not _room():
        return None
    folder = cache_folder() / "graphs"
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o077):
            return folder
    return None


def cache_is_usable() -> bool:
    return _folder() is not None


def digest_of(content: PathLike | Pixels) -> str | None:
    """A hash of a file's or a picture's content. None for a huge file, or one that cannot be read twice, as a pipe."""
    if isinstance(content, np.ndarray):
        return f"{content.shape} {content.dtype} {hashlib.sha256(content.tobytes()).hexdigest()}"
    with suppress(OSError, ValueError):
        if stat.S_ISREG((facts := Path(content).stat()).st_mode) and facts.st_size <= _LARGEST_HASHED:
            digest = hashlib.sha256()
            with Path(content).open("rb") as file:
                while piece := file.read(1 << 20):
                    digest.update(piece)
            return digest.hexdigest()
    return None


@cache
def _our_version() -> str:
    """The release, and the size and time of each source file, since a checkout changes between releases."""
    files = [
        os.path.join(folder, name)  # noqa: PTH118, as pathlib takes five times as long
        for folder, _, names in os.walk(Path(darknet.__file__).parent)
        for name in names
        if name.endswith((".py", ".so", ".dll"))
    ]
    return repr((darknet.__version__, [(own.st_size, own.st_mtime_ns) for own in map(os.stat, sorted(files))]))


def key_for(digests: Sequence[str | None], *options: object) -> str | None:
    """The name of the entry that is made from these contents with these options. None if it can have none."""
    if None in digests or not _folder():
        return None
    return hashlib.sha256(ascii((_our_version(), digests, options)).encode()).hexdigest()


def load_entry(key: str) -> StoredEngine | None:
    if folder := _folder():
        with suppress(DarknetError):
            stored = load_engine(folder / key)
            with suppress(OSError):
                (folder / key).touch()
            return stored
    return None


def store_entry(key: str, stored: StoredEngine) -> None:
    """Stores it whole or not at all, and deletes the entries that were used longest ago until all fit."""
    if not (folder := _folder()) or len(content := engine_bytes(stored)) > _room():
        return
    with suppress(OSError):
        _make_room(folder, _room() - len(content))
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            scratch = Path(file.name)
        try:
            scratch.write_bytes(content)
            scratch.replace(folder / key)
        finally:
            scratch.unlink(missing_ok=True)


def _make_room(folder: Path, allowed: int) -> None:
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):  # another process has deleted it
            entries.append((path.stat().st_mtime_ns, path.stat().st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        if (allowed := allowed - size) < 0:
            with suppress(OSError):
                path.unlink()
