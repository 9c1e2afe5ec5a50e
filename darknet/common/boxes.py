"""Which boxes overlap which, in a time that follows their count and not its square; and where a picture's tiles lie."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.shape import Size

Edges = NDArray[Any]  # (..., 4): left, top, right and bottom
Pairs = tuple[NDArray[np.int64], NDArray[np.int64]]

_MOST_AT_ONCE = 2**14  # pairs that are compared in one array


def edges_of(xywh: NDArray[Any]) -> Edges:
    """From rows that start with the centre and the size."""
    return np.concatenate([xywh[:, :2] - xywh[:, 2:4] / 2, xywh[:, :2] + xywh[:, 2:4] / 2], 1)


def intersection(a: Edges, b: Edges) -> Edges:
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1)


def area(edges: Edges) -> NDArray[Any]:
    return (edges[..., 2:] - edges[..., :2]).clip(0).prod(-1)


def iou(a: Edges, b: Edges) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        common = area(intersection(a, b))
        return np.nan_to_num(common / (area(a) + area(b) - common), posinf=0, neginf=0)


def _touch(a: Edges, b: Edges) -> NDArray[np.bool_]:
    return (a[..., 0] < b[..., 2]) & (b[..., 0] < a[..., 2]) & (a[..., 1] < b[..., 3]) & (b[..., 1] < a[..., 3])


def overlapping_pairs(a: Edges, b: Edges) -> Pairs:
    """The indices into `a` and into `b` of all pairs that share some area, sorted by the first and then the second.

    It halves `a` along its longer side again and again, and keeps for each half the boxes of `b` that reach into it.
    """
    found, waiting = [np.zeros((2, 0), np.int64)], [(np.arange(len(a)), np.arange(len(b)))]
    while waiting:
        own, others = waiting.pop()
        if len(own) * len(others) <= _MOST_AT_ONCE or len(own) == 1:
            rows, columns = _touch(a[own, None], b[others]).nonzero()
            found.append(np.stack([own[rows], others[columns]]))
            continue
        centres = a[own, :2] + a[own, 2:]
        for half in np.array_split(own[np.argsort(centres[:, np.ptp(centres, axis=0).argmax()])], 2):
            bounds = np.concatenate([np.fmin.reduce(a[half, :2]), np.fmax.reduce(a[half, 2:])])
            waiting.append((half, others[_touch(bounds, b[others])]))
    first, second = np.concatenate(found, 1)
    order = np.lexsort((second, first))
    return first[order], second[order]


def partners(pairs: Pairs, count: int) -> list[NDArray[np.int64]]:
    """For each of `count` first indices of sorted pairs, the second ones."""
    return np.split(pairs[1], np.searchsorted(pairs[0], np.arange(1, count))) if count else []


def connected_groups(pairs: Pairs, count: int) -> NDArray[np.int64]:
    """For each of `count` items, the lowest item that a chain of pairs joins it to."""
    groups = np.arange(count)
    while (groups[pairs[0]] != groups[pairs[1]]).any():
        ends = np.stack([groups[pairs[0]], groups[pairs[1]]])
        np.minimum.at(groups, ends.max(0), ends.min(0))
        while (groups[groups] != groups).any():
            groups = groups[groups]
    return groups


OVERLAP = 0.2  # the least that neighbours share, of a tile's side


def _starts(length: int, side: int, overlap: float) -> list[int]:
    """Evenly spread, from edge to edge."""
    count = 1 + max(math.ceil((length - side) / (side * (1 - overlap))), 0)
    return np.linspace(0, max(length - side, 0), count).round().astype(int).tolist()


def tile_edges(picture: Size, tile: Size, overlap: float = OVERLAP) -> NDArray[np.int64]:
    """(tiles, 4): left, top, right and bottom, row by row. No tile reaches outside the picture."""
    lefts, tops = (_starts(length, side, overlap) for length, side in zip(picture, tile, strict=True))
    corners = np.array([(left, top) for top in tops for left in lefts])
    return np.concatenate([corners, np.minimum(corners + tile, picture)], 1)
