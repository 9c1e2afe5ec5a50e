"""Keeps a data set's validation pictures apart from its training pictures."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from darknet.common.errors import DarknetError, warn
from darknet.formats.picture_list import Listed

Splitter = Callable[[Sequence[Listed]], set[Listed]]  # chooses the pictures to validate on
_VALID_SHARE = 0.2
_MOST_GIVEN_UP = 1 / 3  # of the training pictures, to a validation list that names them too


def _rank(picture: Listed, seed: int = 0) -> float:
    """From 0 to 1, by a hash of its name. Roboflow's variants of one photo have the same."""
    name = picture.path.stem.partition(".rf.")[0] + (f"/{seed}" if seed else "")
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogateescape")).digest()[:6], "big") / 2**48


def stable_fifth(pictures: Sequence[Listed], share: float = _VALID_SHARE, seed: int = 0) -> set[Listed]:
    """About a fifth of the pictures. Each one's own name decides, so none changes sides as the set grows.

    Only in a set so small that one side would be empty does that side borrow a picture.
    """
    ranks = sorted({_rank(picture, seed) for picture in pictures})
    if 0 < share < 1 and ranks:
        share = min(max(share, ranks[:2][-1]), ranks[-1]) if not ranks[0] < share <= ranks[-1] else share
    return {picture for picture in pictures if _rank(picture, seed) < share}


def exact_fifth(pictures: Sequence[Listed]) -> set[Listed]:
    """The split of the runs whose settings.json was of format 1 or 2. It moves pictures as a set grows."""
    ranks = sorted(set(map(_rank, pictures)))
    chosen = set(ranks[: max(round(_VALID_SHARE * len(ranks)), 1)]) if len(ranks) > 1 else set()
    return {picture for picture in pictures if _rank(picture) in chosen}


def hold_out(pictures: Sequence[Listed], source: Path, splitter: Splitter) -> set[Listed]:
    """The pictures to validate on, for a set that names none."""
    if chosen := splitter(pictures):
        counts = f"{len(chosen)} of its {len(pictures)} pictures"
        warn(f"it has no validation set, so {counts} are held out for that, by a seeded split", source)
    return chosen


def content_identities(paths: set[Path]) -> dict[Path, Hashable]:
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


def kept_for_validation(shared: Sequence[Listed], distinct: int, trained: int, splitter: Splitter) -> set[Listed]:
    """Of the pictures that both sets have, of which so many are `distinct`, those that training gives up."""
    return set(shared) if distinct <= _MOST_GIVEN_UP * trained else splitter(shared)


def separated(
    train: list[Listed], valid: list[Listed], source: Path, splitter: Splitter
) -> tuple[list[Listed], list[Listed]]:
    """The two sets, with no picture in both, and no copy of one.

    Pictures that both have are validated on. If they are much of the training set, as when both lines of a .data file
    name one list, only a fifth of them are.
    """
    identity = content_identities({picture.path for picture in (*train, *valid)})
    trained = {identity[picture.path] for picture in train}
    shared = [picture for picture in valid if identity[picture.path] in trained]
    if valid and not shared:
        return train, valid
    given_up = kept_for_validation(shared, len({identity[picture.path] for picture in shared}), len(trained), splitter)
    taken = {identity[picture.path] for picture in given_up}
    trained -= taken
    valid = [picture for picture in valid if identity[picture.path] not in trained]
    kept = [picture for picture in train if identity[picture.path] in trained]
    if not (kept and valid):
        raise DarknetError("it has too few different pictures to both train and validate on; add some", source)
    cause = f"{len(shared)} validation pictures are in the training set too, such as {shared[0].name}"
    warn(f"{cause}; to keep the two apart, {len(kept)} pictures are trained on, and {len(valid)} validated on", source)
    return kept, valid
