"""A detection's mask: kept as a few logits at the prototypes' size, and made in pixels only inside its box."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.boxes import Edges
from darknet.common.polygons import bridged, unpadded
from darknet.common.shape import Size
from darknet.graph.values import Floats

_SHIFT = 4  # OpenCV takes corners in sixteenths


class PlacedPrototypes(NamedTuple):
    maps: Floats  # (prototypes, height, width)
    edges: Edges  # of those maps, as fractions of the picture


class MaskPiece(NamedTuple):
    """An object's mask is one such piece; or several, if it was seen in several tiles."""

    logits: Floats
    edges: Edges  # (2, 4), as fractions of the picture: of the logits, and of the box outside which there is no mask

    def clipped(self, low: Sequence[float], high: Sequence[float]) -> "MaskPiece":
        return self._replace(edges=np.stack([self.edges[0], self.edges[1].clip(low, high)]))


class LocalMask(NamedTuple):
    left: int
    top: int
    pixels: NDArray[np.bool_]

    def paste_into(self, whole: NDArray[np.bool_], left: int = 0, top: int = 0) -> None:
        """`whole` has its corner at `left` and `top`, and holds this mask."""
        whole[self.top - top :, self.left - left :][: len(self.pixels), : self.pixels.shape[1]] |= self.pixels

    def outline(self) -> Floats:
        """(points, 2), in the picture's pixels. Bridges join separate parts, and holes are filled."""
        if not self.pixels.any():
            return np.zeros((0, 2), np.float32)
        doubled = self.pixels.repeat(2, 0).repeat(2, 1).view(np.uint8)  # so that the line runs near the pixels' edges
        parts, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        on_edges = [np.ceil(part[:, 0] / 2).astype(np.float32) for part in parts]
        simple = [cv2.approxPolyDP(unpadded(part), 0.75, True)[:, 0] for part in on_edges]
        chosen = [short if len(short) > 3 else unpadded(full) for short, full in zip(simple, on_edges, strict=True)]
        return bridged(chosen) + np.array([self.left, self.top], np.float32)

    def run_lengths(self, size: Size) -> list[int]:
        """COCO's counts of pixels outside and inside the mask in turn, column by column through the picture."""
        column, row = np.diff(np.pad(self.pixels.T, ((0, 0), (1, 1)))).nonzero()
        return np.diff([0, *((column + self.left) * size[1] + row + self.top), size[0] * size[1]]).tolist()


def as_object_array(masks: Sequence[Sequence[MaskPiece]]) -> NDArray[Any]:
    """An array with an entry for each mask."""
    return np.fromiter(masks, object, len(masks))


def cut_out(prototypes: PlacedPrototypes, coefficients: Floats, boxes: Edges) -> NDArray[Any]:
    """Each box's mask, from the cells that it covers and their neighbours."""
    grid, corner = np.array(prototypes.maps.shape[:0:-1]), prototypes.edges[:2]
    cell = (prototypes.edges[2:] - corner) / grid
    low = np.floor((boxes[:, :2] - corner) / cell - 0.5).clip(0, grid - 1)
    high = np.ceil((boxes[:, 2:] - corner) / cell + 0.5).clip(low + 1, grid)
    cells, maps = np.hstack([low, high]), prototypes.maps.transpose(1, 2, 0)
    edges = np.stack([cells * np.tile(cell, 2) + np.tile(corner, 2), boxes], 1)
    rows = zip(cells.astype(int).tolist(), coefficients, edges, strict=True)
    return as_object_array(
        [(MaskPiece(maps[y:bottom, x:right] @ own, place),) for (x, y, right, bottom), own, place in rows]
    )


def _piece_in_pixels(piece: MaskPiece, size: Size) -> LocalMask:
    (x, y, far_x, far_y), (x0, y0, x1, y1) = (piece.edges * (size * 2)).tolist()
    box = min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)  # a mirror swaps the edges
    left, top, right, bottom = (min(max(math.ceil(edge), 0), side) for edge, side in zip(box, size * 2, strict=True))
    if right <= left or bottom <= top:
        return LocalMask(left, top, np.zeros((0, 0), np.bool_))
    across, down = piece.logits.shape[1] / (far_x - x), len(piece.logits) / (far_y - y)
    sampling = np.array([[across, 0, (left + 0.5 - x) * across - 0.5], [0, down, (top + 0.5 - y) * down - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    logits = cv2.warpAffine(piece.logits, sampling, (right - left, bottom - top), None, flags, cv2.BORDER_REPLICATE)
    return LocalMask(left, top, logits > 0)


def in_pixels(pieces: Sequence[MaskPiece], size: Size) -> LocalMask:
    parts = [_piece_in_pixels(piece, size) for piece in pieces]
    if len(parts) == 1:
        return parts[0]
    left, top = min(own.left for own in parts), min(own.top for own in parts)
    right, bottom = np.max([(own.left + own.pixels.shape[1], own.top + len(own.pixels)) for own in parts], 0)
    pixels = np.zeros((bottom - top, right - left), np.bool_)
    for part in parts:
        part.paste_into(pixels, left, top)
    return LocalMask(left, top, pixels)


def rasterised(outline: NDArray[Any], size: Size) -> LocalMask:
    """A labelled outline, in pixels, as a mask."""
    low, high = np.floor(outline.min(0)).clip(0, size).astype(int), np.ceil(outline.max(0)).clip(0, size).astype(int)
    pixels = np.zeros((high - low)[::-1], np.uint8)
    if pixels.size:
        cv2.fillPoly(pixels, [np.rint((outline - low - 0.5) * 2**_SHIFT).astype(np.int32)], (1,), shift=_SHIFT)
    return LocalMask(int(low[0]), int(low[1]), pixels.view(np.bool_))
