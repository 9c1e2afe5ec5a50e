"""Which weights in a shared backup folder a run may replace: those that it wrote, or that it was started over.

A file is known by a fingerprint of its bytes, so a claim holds wherever the project is moved or copied to.
"""

import hashlib
import json
import mmap
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from darknet.common.errors import DarknetError
from darknet.formats.files import read_lines, reading, write_text

CLAIMS, VERSION = "claims.json", 1
_SAMPLE_BYTES = 2**16  # from each end: the header has the step, and the last layers always train


def fingerprint(weights: bytes | mmap.mmap) -> str:
    sample = weights[:_SAMPLE_BYTES] + weights[-_SAMPLE_BYTES:]
    return f"{len(weights)}-{hashlib.sha256(sample).hexdigest()[:16]}"


def fingerprint_of_file(path: Path) -> str | None:
    """The fingerprint of a weights file, or None if the file is missing or empty."""
    if not path.is_file() or not path.stat().st_size:
        return None
    with reading(path, "weights file") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        return fingerprint(mapped)


class Claims:
    """The fingerprints of the weights that the run in `folder` may replace. A damaged claims file counts as empty."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / CLAIMS
        self._fingerprints: list[str] = []
        with suppress(DarknetError, ValueError, TypeError, KeyError, RecursionError):
            self._fingerprints = list(json.loads("".join(read_lines(self._path, "claims file")))["weights"])

    def cover(self, path: Path) -> bool:
        """Whether the run may replace this file: it is claimed, missing or empty."""
        return fingerprint_of_file(path) in (None, *self._fingerprints)

    def add(self, fingerprints: Iterable[str]) -> None:
        self._write([*self._fingerprints, *(new for new in fingerprints if new not in self._fingerprints)])

    def start_with(self, paths: Iterable[Path]) -> None:
        """Replaces all claims with claims on these files."""
        self._write(list(filter(None, map(fingerprint_of_file, paths))))

    def _write(self, fingerprints: list[str]) -> None:
        write_text(self._path, json.dumps({"version": VERSION, "weights": fingerprints}) + "\n")
        self._fingerprints = fingerprints
