"""Where the tiles of a large picture lie."""

import math

import numpy as np
from numpy.typing import NDArray

from darknet.common.shape import Size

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
