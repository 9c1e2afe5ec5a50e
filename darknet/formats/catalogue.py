"""The official pretrained files: their catalogue, and a checked download into a cache."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from darknet.common.errors import DarknetError, PathLike, suggestion
from darknet.common.progress import progress_bar
from darknet.formats.output_file import write_text, writing
from darknet.formats.stock import cache_folder, shipped, stock_name

_TIMEOUT_S = 30


@dataclass(frozen=True)
class CatalogueEntry:
    file: str
    urls: list[str]
    size: int  # with the 20-byte header; the old header is 4 bytes shorter
    checksums: list[str]  # "algorithm:hex"; any one must match
    about: str

    @property
    def name(self) -> str:
        return self.file.removesuffix(".weights")

    @property
    def path(self) -> Path:
        return cache_folder() / self.file

    @property
    def own_checksum(self) -> Path:
        """For a file without a published checksum: where that of its first whole copy is kept."""
        return cache_folder() / f"{self.file}.sha256"


def catalogue() -> dict[str, CatalogueEntry]:
    """The official pretrained files, by name."""
    entries = [CatalogueEntry(**entry) for entry in json.loads((shipped("weights") / "catalogue.json").read_bytes())]
    return {entry.name: entry for entry in entries}


def look_up(name: str) -> CatalogueEntry:
    known = catalogue()
    if (key := name.lower().removesuffix(".weights")) not in known:
        hint = suggestion(key, known) or "; see `darknet_cli weights list`"
        raise DarknetError(f"the catalogue has no pretrained file named {name}{hint}")
    return known[key]


def _fault(entry: CatalogueEntry, source: BinaryIO, copy: BinaryIO | None, title: str) -> str | None:
    """Read to the end, copying on the way, and say what is wrong with the bytes."""
    checksums = entry.checksums
    if not (checksums or copy) and entry.own_checksum.is_file():
        checksums = [f"sha256:{entry.own_checksum.read_text('ascii', 'replace').strip()}"]
    hashes = {name: hashlib.new(name) for name in {checksum.split(":")[0] for checksum in checksums} or {"sha256"}}
    size = 0
    with progress_bar(title, entry.size, in_bytes=True) as advance:
        while size <= entry.size and (chunk := source.read(1 << 20)):
            size += len(chunk)
            for digest in hashes.values():
                digest.update(chunk)
            if copy:
                copy.write(chunk)
            advance(len(chunk))
    if size not in (entry.size, entry.size - 4):
        return f"it has {'more than ' * (size > entry.size)}{min(size, entry.size):,} bytes, not {entry.size:,}"
    actual = {f"{name}:{digest.hexdigest()}" for name, digest in hashes.items()}
    if not checksums:
        with suppress(DarknetError, OSError):  # a cache may be read-only
            write_text(entry.own_checksum, hashes["sha256"].hexdigest() + "\n")
    elif actual.isdisjoint(checksums):
        return f"its checksum is not the {'published one' if entry.checksums else 'one that it had at first'}"
    return None


class _BadDownloadError(Exception):
    pass


def _download(entry: CatalogueEntry, url: str) -> None:
    import http.client  # here, as these take longer to import than a model takes to open
    import urllib.request

    request = urllib.request.Request(url, headers={"User-Agent": "darknet-torch"})
    with writing(entry.path) as file:
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as response:
                fault = _fault(entry, response, file, entry.file)
        except (OSError, http.client.HTTPException) as error:
            fault = str(getattr(error, "reason", None) or error)
        if fault:
            raise _BadDownloadError(f"{url} ({fault})")


def fetch(entry: CatalogueEntry) -> Path:
    """The checked file in the cache, downloaded if it is not there."""
    if entry.path.is_file():
        with entry.path.open("rb") as file:
            if fault := _fault(entry, file, None, f"checking {entry.file}"):
                raise DarknetError(
                    f"this is not the official file: {fault}; delete it to download it again", entry.path
                )
        return entry.path
    mirror, failures = os.environ.get("DARKNET_MIRROR"), []
    for url in [f"{mirror.rstrip('/')}/{entry.file}"] if mirror else entry.urls:
        try:
            _download(entry, url)
        except _BadDownloadError as error:
            failures.append(str(error))
        else:
            return entry.path
    fix = f"get it from {entry.urls[0]} some other way and put it in {cache_folder()}"
    raise DarknetError(f"could not download {' or '.join(failures)}; {fix}")


def official_weights(cfg: PathLike) -> Path:
    """The pretrained file of a stock network, downloaded on first use."""
    if (entry := catalogue().get(stock_name(Path(cfg)) or "")) is None:
        is_imported = Path(cfg).name.startswith(("yolov5", "yolov8", "yolo11", "yolo26"))
        fix = "; `darknet_cli import` makes them from a .pt file" if is_imported else ""
        raise DarknetError(f"no weights were given, and this is not a stock network that has official ones{fix}", cfg)
    return fetch(entry)
