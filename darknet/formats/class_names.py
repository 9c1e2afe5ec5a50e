"""Lists of class names: their files, and which class of one list is which of another. A class is its name."""

import re
from collections.abc import Iterable, Sequence

from darknet.common.errors import PathLike, warn
from darknet.formats.files import read_lines
from darknet.formats.output_file import write_text
from darknet.formats.paths import folded

# Darknet's names for COCO's classes, where COCO's own are others.
COCO_SPELLINGS = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}


def read_names(path: PathLike) -> list[str]:
    """The class names in a file that has one on each line."""
    lines = [line.strip() for line in read_lines(path, "names file")]
    names = [line.encode("utf-8", "surrogateescape").decode("utf-8", "replace") for line in lines if line]
    if names != [line for line in lines if line]:
        warn("some names are not UTF-8, and are shown with \ufffd; save the file as UTF-8", path)
    last = max((index for index, line in enumerate(lines) if line), default=0)
    if "" in lines[:last]:
        warn("blank lines between names are skipped, and take no class number", path, lines.index("") + 1)
    return names


def names_text(names: Sequence[str]) -> str:
    """The text of a names file. Each name is cleaned to fit on one line, and an empty one becomes its number."""
    lines = (" ".join(re.sub(r"[\0\x1a\ufeff\ud800-\udfff]", "\ufffd", name).split()) for name in names)
    return "".join(f"{line or index}\n" for index, line in enumerate(lines))


def write_names(path: PathLike, names: Sequence[str]) -> None:
    write_text(path, names_text(names))


def one_name_per_class(names: list[str], classes: int, path: PathLike | None = None) -> list[str]:
    """Exactly one name for each class; those that have none get their number."""
    if path is not None and len(names) != classes:
        effect = "the others are shown by number" if len(names) < classes else "the extra ones are ignored"
        warn(f"has {len(names)} names, but the network has {classes} classes; {effect}", path)
    return [re.sub(r"[\n\r\x85\u2028\u2029]+", " ", name) for name in names[:classes]] + [
        str(index) for index in range(len(names), classes)
    ]


def are_numbers(names: Sequence[str]) -> bool:
    """Whether the classes have no names but their numbers."""
    return all(name == str(index) for index, name in enumerate(names))


def _loosely(name: str) -> str:
    name = folded(name)
    return re.sub(r"[\s_]", "", COCO_SPELLINGS.get(name, name))


def positions_in(names: Sequence[str], others: Sequence[str]) -> list[int | None]:
    """For each of `names`, the number of that class among `others`, or None.

    The same spelling counts first. Failing that, case, spaces, underscores and COCO's two spellings do not count.
    """
    own = set(names)
    exact = {name: index for index, name in reversed(list(enumerate(others)))}
    loose = {_loosely(name): index for name, index in exact.items() if name not in own}
    in_place = {index for index, (name, other) in enumerate(zip(names, others, strict=False)) if name == other}
    return [i if i in in_place else exact.get(name, loose.get(_loosely(name))) for i, name in enumerate(names)]


def first_moved(names: Sequence[str], others: Sequence[str]) -> str | None:
    """A class that both lists have, under different numbers."""
    positions = positions_in(names, others)
    return next((name for i, name in enumerate(names) if positions[i] not in (None, i)), None)


def is_renumbered(own: Sequence[str], others: Sequence[str]) -> bool:
    """Whether a model knows its `own` names, and `others` gives one of those classes another number."""
    return not are_numbers(own) and first_moved(own, others) is not None


def is_respelt(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether they are one list, in which at most a tenth of the names are written otherwise, as COCO's often are."""
    is_in_order = len(names) == len(others) and not first_moved(names, others)
    return is_in_order and 10 * positions_in(names, others).count(None) <= len(names)


def joined_names(lists: Iterable[Sequence[str]]) -> list[str]:
    """The first list's classes, and then the new ones of each other list."""
    joined: list[str] = []
    for names in lists:
        joined += [name for name, known in zip(names, positions_in(names, joined), strict=True) if known is None]
    return joined
