"""A class hierarchy (`tree=`), and a renumbering of classes (`map=`)."""

from dataclasses import dataclass
from pathlib import Path

from darknet.common.errors import DarknetError
from darknet.formats.files import read_lines


@dataclass(frozen=True)
class Tree:
    names: tuple[str, ...]
    parents: tuple[int, ...]  # -1 for a root; a parent comes before its children


def read_tree(path: Path) -> Tree:
    names: list[str] = []
    parents: list[int] = []
    for number, line in enumerate(read_lines(path, "tree file"), 1):
        if not line.strip():
            continue
        try:
            name, text = line.rsplit(maxsplit=1)
            parent = int(text)
        except ValueError:
            raise DarknetError(f"cannot read {line[:60]!r}; write `name parent`", path, number) from None
        if not -1 <= parent < len(parents):
            raise DarknetError(f"parent {parent} is neither -1 nor an earlier class (counted from 0)", path, number)
        names.append(name.strip())
        parents.append(parent)
    if not names:
        raise DarknetError("the tree file is empty", path)
    return Tree(tuple(names), tuple(parents))


def read_class_map(path: Path, classes: int) -> list[int]:
    """One class of the network per line, for each class of the data set."""
    mapped = []
    for number, line in enumerate(read_lines(path, "map file"), 1):
        if text := line.strip():
            if not text.isdecimal() or float(text) >= classes:
                raise DarknetError(f"{text[:40]!r} is not a class from 0 to {classes - 1}", path, number)
            mapped.append(int(float(text)))
    if not mapped:
        raise DarknetError("the map file is empty", path)
    return mapped
