"""From what was found in a picture's overlapping tiles, and in the whole picture, to one box for each object.

A box is *cut* if it touches an edge of its tile that lies inside the picture. A small object is whole in some tile, so
its cut boxes are dropped and NMS does the rest. A larger one may be cut in every tile. Its boxes are joined where they
agree in the part of the picture that their tiles share, which two neighbouring objects never do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.shape import Size
from darknet.graph.values import Floats, Indices
from darknet.infer.detections import Detections
from darknet.media.tiles import OVERLAP

Edges = NDArray[Any]  # (..., 4): left, top, right and bottom, in the picture's pixels
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)
_MARGIN = 0.02  # of a tile's side: a box this near to an edge touches it
_AGREEING_IOU = 0.5
_INSIDE = 0.7  # the share of a box that, lying in a joined one, makes it a part of that
# Every view is one more chance of a second, weaker box on a large object, so those go sooner than NMS would drop them.
_WEAK = 0.6  # of the joined box's score
_DUPLICATE_IOU = 0.35
_CREDIBLE = 0.4  # of the best score in a group: a weaker box does not move the group's edges


def _intersection(a: Edges, b: Edges) -> Edges:
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1)


def _area(edges: Edges) -> Floats:
    return (edges[..., 2:] - edges[..., :2]).clip(0).prod(-1)


def _iou_above(a: Edges, b: Edges, iou: float = _AGREEING_IOU) -> NDArray[np.bool_]:
    common = _area(_intersection(a, b))
    return common > iou * (_area(a) + _area(b) - common)


@dataclass
class _Pieces:
    """The boxes of all views, where a view is a tile or the whole picture."""

    edges: Edges
    views: Edges  # the edges of the view that each box was found in
    view_id: Indices
    confidence: Floats
    class_id: Indices
    box_id: Indices
    is_cut: NDArray[np.bool_]

    def __getitem__(self, chosen: NDArray[Any]) -> "_Pieces":
        return _Pieces(*(values[chosen] for values in vars(self).values()))

    def agreeing_with(self, index: int, others: Indices) -> Indices:
        """Those of `others` that match box `index`, compared only in the area that both their views cover."""
        own, theirs = (
            _intersection(self.edges[index], self.views[others]),
            _intersection(self.edges[others], self.views[index]),
        )
        own, theirs = _intersection(own, self.views[index]), _intersection(theirs, self.views[others])
        return others[_iou_above(own, theirs)]


def _is_cut_by(views: Edges, boxes: Edges, size: Size, margin: float) -> NDArray[np.bool_]:
    """Whether each view cuts its box."""
    return ((views != (0, 0, *size)) & ((views - boxes) * _OUTWARDS < margin)).any(-1)


def _pieces_of(found: Detections, view_id: int, view: Edges, tiles: Edges, margin: float) -> _Pieces:
    """One view's boxes, in the picture's pixels.

    A cut box is left out if another tile holds it whole, since that tile sees more of its object.
    """
    size = tuple(tiles[-1, 2:])
    edges = found.xyxy + np.tile(view[:2], 2).astype(np.float32)
    is_cut = _is_cut_by(view, edges, size, margin)
    neighbours = tiles[_area(_intersection(tiles, view)) > 0]
    is_sliver = is_cut.copy()
    is_sliver[is_cut] = ~_is_cut_by(neighbours, edges[is_cut, None], size, margin).all(1)
    views = np.broadcast_to(view.astype(np.float32), edges.shape)
    view_ids, box_ids = np.full(len(found), view_id), found.box_id * (len(tiles) + 1) + view_id
    return _Pieces(edges, views, view_ids, found.confidence, found.class_id, box_ids, is_cut)[~is_sliver]


def _group_of(pieces: _Pieces, seed: int, free: Indices) -> Indices:
    """The boxes of the seed's object, best first. It grows from neighbour to neighbour, with one box from each view."""
    group, least = [seed], _CREDIBLE * pieces.confidence[seed]
    for member in group:
        free = free[pieces.view_id[free] != pieces.view_id[member]]
        if member != seed and not (pieces.is_cut[member] and pieces.confidence[member] >= least):
            continue
        for other in pieces.agreeing_with(member, free).tolist():
            if pieces.view_id[other] not in pieces.view_id[group]:
                group.append(other)
    return np.sort(group)


def _join(pieces: _Pieces, members: Indices) -> dict[int, set[int]]:
    """Joins the boxes of each object. `members` are indices of one class's boxes, best first.

    Each object's best box stays, and is given the whole object's edges in place. Returns the indices of these boxes,
    each with the views that saw its object.
    """
    kept = {}
    while len(members):
        seed, free = int(members[0]), members[1:]
        group = _group_of(pieces, seed, free)
        credible = group[pieces.confidence[group] >= _CREDIBLE * pieces.confidence[seed]]
        whole = credible[~pieces.is_cut[credible]]
        parts = pieces.edges[whole[:1] if len(whole) else credible]
        joined = np.concatenate([parts[:, :2].min(0), parts[:, 2:].max(0)])
        free = np.setdiff1d(free, group, assume_unique=True)
        visible = _intersection(pieces.edges[free], pieces.views[free])
        smaller = np.minimum(_area(visible), np.maximum(_area(joined), _area(visible) / 2))
        is_inside = _area(_intersection(visible, joined)) > _INSIDE * smaller
        is_second_object = np.isin(pieces.view_id[free], pieces.view_id[group]) & ~pieces.is_cut[free]
        is_weak = pieces.confidence[free] < _WEAK * pieces.confidence[seed]
        is_duplicate = is_weak & _iou_above(visible, joined, _DUPLICATE_IOU)
        members = free[(~is_inside | is_second_object) & ~is_duplicate]
        if (joined != pieces.edges[seed]).any():
            pieces.edges[seed], pieces.box_id[seed] = joined, -1 - seed
        kept[seed] = set(pieces.view_id[group].tolist())
    return kept


def _without_class_conflicts(pieces: _Pieces, seen_by: dict[int, set[int]], whole: int) -> list[int]:
    """The indices in `seen_by`, without boxes that only the view `whole` has and that match a tile's box.

    Such a box gives the same object another class, and the tile is trusted because it has the higher resolution.
    """
    in_tiles = np.array([index for index, views in seen_by.items() if views != {whole}], int)
    kept = in_tiles.tolist()
    for index in seen_by.keys() - set(kept):
        is_credible = pieces.confidence[in_tiles] >= _CREDIBLE * pieces.confidence[index]
        if not (is_credible & _iou_above(pieces.edges[index], pieces.edges[in_tiles])).any():
            kept.append(index)
    return kept


def _all_pieces(in_tiles: Sequence[Detections], tiles: Edges, in_whole: Detections, margin: float) -> _Pieces:
    """The boxes of all views, best first. The whole picture is the last view."""
    views = zip([*in_tiles, in_whole], [*tiles, np.array([0, 0, *in_whole.size])], strict=True)
    parts = [_pieces_of(found, index, view, tiles, margin) for index, (found, view) in enumerate(views)]
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    pieces = _Pieces(*map(np.concatenate, columns))
    return pieces[np.argsort(-pieces.confidence, kind="stable")]


def _merge_large(pieces: _Pieces, is_large: NDArray[np.bool_], tiles: Edges, size: Size, margin: float) -> list[int]:
    """Joins the large boxes in place, and returns the indices of those that stay."""
    whole = len(tiles)  # the whole picture's view
    seen_by: dict[int, set[int]] = {}
    for label in np.unique(pieces.class_id[is_large]):
        seen_by |= _join(pieces, np.flatnonzero(is_large & (pieces.class_id == label)))
    only_in_whole = [index for index, views in seen_by.items() if views == {whole}]
    for index in only_in_whole:
        if not _is_cut_by(tiles, pieces.edges[index], size, margin).all():  # a tile holds it whole, and found nothing
            del seen_by[index]
    return _without_class_conflicts(pieces, seen_by, whole)


def merge_tiles(in_tiles: Sequence[Detections], tiles: Edges, in_whole: Detections, tile: Size) -> Detections:
    """One picture's boxes, from those found in each of its `tiles` and those found in the whole picture.

    Each view's boxes have been through NMS. The result needs it once more, for small objects that two tiles hold.
    """
    size, margin = in_whole.size, _MARGIN * max(tile)
    overlap_px = OVERLAP * np.array(tile)
    # Small objects are left to the tiles. Small boxes skip `_merge_large`, so the whole picture's must go here.
    in_whole = in_whole[(in_whole.xywh[:, 2:] * size > overlap_px).any(1)]
    pieces = _all_pieces(in_tiles, tiles, in_whole, margin)

    largest_uncut = overlap_px - 2 * margin  # some tile holds a box of this size whole, wherever it lies
    is_large = pieces.is_cut | (pieces.edges[:, 2:] - pieces.edges[:, :2] > largest_uncut).any(1)
    is_kept = ~is_large
    is_kept[_merge_large(pieces, is_large, tiles, size, margin)] = True
    pieces = pieces[is_kept]
    low, high = pieces.edges[:, :2] / size, pieces.edges[:, 2:] / size
    xywh = np.concatenate([(low + high) / 2, high - low], 1).astype(np.float32)
    return Detections(xywh, pieces.confidence, pieces.class_id, np.unique(pieces.box_id, return_inverse=True)[1], size)
