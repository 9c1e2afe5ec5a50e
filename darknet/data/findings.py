"""What is doubtful in a detector's data set, as far as its lists and labels show it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet.data.box_set import Labelled
from darknet.formats.picture_list import Listed
from darknet.shape import Size

_LEAST_PIXELS = 3  # of a box's side in the input
_RAREST_SHARE = 0.02  # of the commonest class


class Finding(NamedTuple):
    summary: str  # the cause, and the fix
    cases: Sequence[str] = ()
    fatal: bool = False


def in_both_sets(
    train: Sequence[Listed], valid: Sequence[Listed], marks: dict[Listed, object] | None = None
) -> Iterator[Finding]:
    """By path, or by the `marks` of their contents."""

    def mark(picture: Listed) -> object:
        return picture.path.absolute() if marks is None else marks.get(picture, picture.path)

    trained = {mark(picture): picture for picture in train}
    pairs = [(picture, trained[mark(picture)]) for picture in valid if mark(picture) in trained]
    if cases := [a.place + f" is {b.name}" * (a.name != b.name) for a, b in pairs]:
        yield Finding(
            "validation pictures are also trained on, which flatters the score; take them out of one set", cases
        )


def class_balance(counts: Sequence[int], names: Sequence[str]) -> Iterator[Finding]:
    if absent := [name for name, count in zip(names, counts, strict=True) if not count]:
        yield Finding("classes have nothing to train on; label some, or fit the network to the others", absent)
    if rare := [f"{name}: {n}" for name, n in zip(names, counts, strict=True) if 0 < n < _RAREST_SHARE * max(counts)]:
        yield Finding(f"classes are rare beside the commonest, which has {max(counts)}; label more of them", rare)


def box_counts(samples: Sequence[Labelled], classes: int) -> list[int]:
    labels = np.concatenate([np.zeros(0), *(sample.boxes[:, 4] for sample in samples)]).astype(int)
    return np.bincount(labels, minlength=classes)[:classes].tolist()


def small_objects(samples: Sequence[Labelled], sizes: Sequence[Size]) -> Iterator[Finding]:
    """`sizes` are those of the pictures inside the network's input."""
    counts = (
        int((sample.boxes[:, 2:4] * size < _LEAST_PIXELS).any(1).sum())
        for sample, size in zip(samples, sizes, strict=True)
    )
    if cases := [f"{sample.picture.place}: {count}" for sample, count in zip(samples, counts, strict=True) if count]:
        fix = "raise width and height, or cut them into tiles"
        yield Finding(f"pictures have boxes under {_LEAST_PIXELS} pixels in the input; {fix}", cases)
