"""What is doubtful in a data set, as far as its lists and labels show it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from darknet.common.shape import Size
from darknet.data.box_set import Finding as Finding
from darknet.data.box_set import Labelled
from darknet.formats.class_names import are_numbers
from darknet.formats.data_file import DataFile
from darknet.formats.picture_list import Listed
from darknet.graph.stages import Resize

_POOR_SIDE, _GOOD_SIDE = 16, 32  # of the typical object, in the input's pixels
_MIN_PIXELS = 3  # of a box's side in the input
_RAREST_SHARE = 0.02  # of the commonest class


def in_both_sets(
    train: Sequence[Listed], valid: Sequence[Listed], digests: Mapping[Listed, bytes] | None = None
) -> Iterator[Finding]:
    """Reports validation pictures that are also in the training set: by path, or by `digests` of their contents."""

    def identity(picture: Listed) -> Path | bytes:
        return picture.path.absolute() if digests is None else digests[picture]

    trained = {identity(picture): picture for picture in train}
    cases = []
    for picture in valid:
        if twin := trained.get(identity(picture)):
            cases.append(picture.place if twin.name == picture.name else f"{picture.place} is {twin.name}")
    if cases:
        fix = "take them out of one set"
        yield Finding(
            f"validation pictures are in the training set too, so a run that validates must set some aside; {fix}",
            cases,
        )


def unnamed_classes(data: DataFile, names: Sequence[str]) -> Iterator[Finding]:
    if are_numbers(names) and not data.listed_names():
        fix = "list them in a classes.txt beside the labels, or in the data file's `names`"
        yield Finding(f"the classes have no names, so results and new labels will show numbers; {fix}")


def class_balance(counts: Sequence[int], names: Sequence[str]) -> Iterator[Finding]:
    if absent := [name for name, count in zip(names, counts, strict=True) if not count]:
        yield Finding("classes have nothing to train on; label some, or fit the network to the others", absent)
    if rare := [f"{name}: {n}" for name, n in zip(names, counts, strict=True) if 0 < n < _RAREST_SHARE * max(counts)]:
        yield Finding(f"classes are rare beside the commonest, which has {max(counts)}; label more of them", rare)


def box_counts(samples: Sequence[Labelled], classes: int) -> list[int]:
    labels = np.concatenate([np.zeros(0), *(sample.objects.class_id for sample in samples)]).astype(int)
    return np.bincount(labels, minlength=classes)[:classes].tolist()


def small_objects(samples: Sequence[Labelled], sizes: Sequence[tuple[float, float]]) -> Iterator[Finding]:
    """Reports boxes that are only a few pixels wide or high. `sizes` are the pictures' inside the network's input."""
    cases = []
    for sample, size in zip(samples, sizes, strict=True):
        small = (sample.objects.sides * size < _MIN_PIXELS).any(1)
        if small.any():
            cases.append(f"{sample.picture.place}: {small.sum()}")
    if cases:
        fix = "raise width and height, or train with -tile"
        yield Finding(f"pictures have boxes under {_MIN_PIXELS} pixels in the input; {fix}", cases)


def tiling_advice(samples: Sequence[Labelled], sizes: Sequence[Size], resize: Resize) -> Iterator[Finding]:
    """Suggests -tile if the typical object is too small in the input, but larger in its picture.

    `sizes` are the pictures' original sizes.
    """

    def typical_side(of_pictures: Sequence[tuple[float, float]]) -> float:
        areas = [(sample.objects.sides * size).prod(1) for sample, size in zip(samples, of_pictures, strict=True)]
        return float(np.median(np.concatenate(areas)) ** 0.5)

    seen, real = typical_side([resize.scaled_size(size) for size in sizes]), typical_side(sizes)
    tile = max(32 * round(max(resize.size) * real / _GOOD_SIDE / 32), max(resize.size))
    if seen < _POOR_SIDE and real * max(resize.size) / tile > 1.5 * seen:
        sides = f"{real:.0f} pixels a side in its picture, and only {seen:.0f} in an input of {max(resize.size)}"
        yield Finding(f"the typical object is {sides}; train with -tile {tile}")
