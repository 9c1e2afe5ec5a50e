"""Keeps a data set's validation pictures apart from its training pictures."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from darknet.common.errors import DarknetError, warn
from darknet.formats.picture_list import Listed

_VALID_SHARE = 0.2
_MOST_GIVEN_UP = 1 / 3  # of the training pictures, to a validation list that names them too


def _fifth_of(pictures: Sequence[Listed]) -> set[Listed]:
    """A fifth of the pictures, or none of a single one. Roboflow's variants of one photo stay together.

    They are chosen by a hash of the names, so the split is the same on any machine, and changes little as pictures
    are added.
    """

    def rank(picture: Listed) -> bytes:
        return hashlib.sha256(picture.path.stem.partition(".rf.")[0].encode(errors="surrogateescape")).digest()

    ranks = sorted(set(map(rank, pictures)))
    chosen = set(ranks[: max(round(_VALID_SHARE * len(ranks)), 1)]) if len(ranks) > 1 else set()
    return {picture for picture in pictures if rank(picture) in chosen}


def hold_out(pictures: Sequence[Listed], source: Path) -> set[Listed]:
    """The pictures to validate on, for a set that names none."""
    if chosen := _fifth_of(pictures):
        counts = f"{len(chosen)} of its {len(pictures)} pictures"
        warn(f"it has no validation set, so {counts} are held out for that, by a seeded split", source)
    return chosen


def _identities(paths: set[Path]) -> dict[Path, Hashable]:
    """Values that are equal for files with the same bytes. Only files that share their size with another are read."""
    sizes = {}
    for path in paths:
        with suppress(OSError, ValueError):  # a missing picture is reported when its set is read
            sizes[path] = path.stat().st_size
    counts, identities = Counter(sizes.values()), dict[Path, Hashable]()
    for path in paths:
        identities[path] = path
        with suppress(OSError):
            if sizes.get(path) and counts[sizes[path]] > 1:
                identities[path] = hashlib.sha256(path.read_bytes()).digest()
    return identities


def separated(train: list[Listed], valid: list[Listed], source: Path) -> tuple[list[Listed], list[Listed]]:
    """The two sets, with no picture in both, and no copy of one.

    Pictures that both have are validated on. If they are much of the training set, as when both lines of a .data file
    name one list, only a fifth of them are.
    """
    identity = _identities({picture.path for picture in (*train, *valid)})
    trained = {identity[picture.path] for picture in train}
    shared = [picture for picture in valid if identity[picture.path] in trained]
    if valid and not shared:
        return train, valid
    is_few = len({identity[picture.path] for picture in shared}) <= _MOST_GIVEN_UP * len(trained)
    taken = {identity[picture.path] for picture in (shared if is_few else _fifth_of(shared))}
    trained -= taken
    valid = [picture for picture in valid if identity[picture.path] not in trained]
    kept = [picture for picture in train if identity[picture.path] in trained]
    if not (kept and valid):
        raise DarknetError("it has too few different pictures to both train and validate on; add some", source)
    cause = f"{len(shared)} validation pictures are in the training set too, such as {shared[0].name}"
    warn(f"{cause}; to keep the two apart, {len(kept)} pictures are trained on, and {len(valid)} validated on", source)
    return kept, valid
