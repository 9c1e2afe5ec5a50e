"""model_labels.json: which of a folder's pictures a model has labelled, and what it wrote.

By it, labels that nobody has changed are known, and a picture in which nothing was found does not become background.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from darknet.common.errors import DarknetError, warn_once_for
from darknet.formats.documents import read_json
from darknet.formats.files import read_lines
from darknet.formats.output_file import write_text
from darknet.formats.paths import is_file
from darknet.formats.picture_list import Listed

FILE_NAME, VERSION = "model_labels.json", 1
UNCHANGED = "label files are still as a model wrote them; look them over"


class Entry(NamedTuple):
    objects: int  # that the model found
    labels: str  # the digest of the text that holds them; empty if none was written


def text_digest(text: str) -> str:
    """White space does not count, since editors and git change line ends."""
    return hashlib.sha256(" ".join(text.split()).encode(errors="surrogateescape")).hexdigest()


def read_entries(folder: Path) -> dict[str, Entry]:
    """By the pictures' file names, the most useful first."""
    if not is_file(path := folder / FILE_NAME):
        return {}
    try:
        if (version := (content := read_json(path))["version"]) > VERSION:
            raise DarknetError(f"this has format {version}, from a later release; upgrade darknet-torch", path)
        return {name: Entry(int(own["objects"]), str(own["labels"])) for name, own in content["pictures"].items()}
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise DarknetError("this is damaged; delete it, and then any picture here that has no labels", path) from None


def add_entries(folder: Path, entries: dict[str, Entry]) -> None:
    pictures = {name: own._asdict() for name, own in (read_entries(folder) | entries).items()}
    write_text(folder / FILE_NAME, json.dumps({"version": VERSION, "pictures": pictures}, indent=1) + "\n")


def unchanged_files(files: Iterable[Path], folders: Iterable[Path]) -> list[Path]:
    """Those label files that are as a model wrote them for the pictures in these folders."""
    digests = {own.labels for folder in set(folders) for own in read_entries(folder).values()}
    return [path for path in files if digests and text_digest("\n".join(read_lines(path, "label file"))) in digests]


def without_unseen(pictures: Sequence[Listed]) -> list[Listed]:
    """Without the pictures in which a model found nothing, until someone gives them a label file."""
    from darknet.formats.labels import find_labels  # here, so that a command's -h does not wait for NumPy

    entries = {folder: read_entries(folder) for folder in {picture.path.parent for picture in pictures}}
    if not any(entries.values()):
        return list(pictures)
    unseen = [own for own in pictures if own.path.name in entries[own.path.parent] and not find_labels(own.path)]
    fix = "label them, or give them an empty label file if they are background"
    warn_once_for(f"left out pictures in which a model found nothing; {fix}", [own.place for own in unseen])
    left_out = set(unseen)
    return [own for own in pictures if own not in left_out]
