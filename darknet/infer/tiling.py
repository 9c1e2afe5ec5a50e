"""From what was found in a picture's overlapping tiles, and in the whole picture, to one box for each object.

A box is *cut* if it touches an edge of its tile that lies inside the picture. A small object is whole in some tile, so
its cut boxes and its repeats are dropped. A larger one may be cut in every tile. Its boxes are joined where they
agree in the part of the picture that their tiles share, which two neighbouring objects never do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.boxes import OVERLAP, Edges, Pairs, area, intersection, iou, overlapping_pairs, partners
from darknet.common.polygons import convex_ious, smallest_rectangles
from darknet.common.shape import Size
from darknet.graph.values import Indices
from darknet.infer.detections import Detections

_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)
_MARGIN = 0.02  # of a tile's side: a box this near to an edge touches it
_AGREEING_IOU = 0.5
_LEAST_ROTATED_IOU = 0.1  # rotated boxes that share less are two objects, whatever their bounds
_INSIDE = 0.7  # the share of a box that, lying in a joined one, makes it a part of that
# Every view is one more chance of a second, weaker box on a large object, so those go sooner than NMS would drop them.
_WEAK = 0.6  # of the joined box's score
_SOONER = 0.1  # by which their IoU may be lower than NMS's threshold
_CREDIBLE = 0.4  # of the best score in a group: a weaker box does not move the group's edges


@dataclass
class _Pieces:
    """The boxes of all views, where a view is a tile or the whole picture."""

    found: Detections
    edges: Edges  # in the picture's pixels
    views: Edges  # the edges of the view that each box was found in
    view_id: Indices
    is_cut: NDArray[np.bool_]

    def __getitem__(self, chosen: NDArray[Any]) -> "_Pieces":
        return _Pieces(*(values[chosen] for values in vars(self).values()))

    def agreeing_with(self, index: int, others: Indices) -> Indices:
        """Those of `others` that match box `index`, compared only in the area that both their views cover."""
        own = intersection(self.edges[index], self.views[others])
        theirs = intersection(self.edges[others], self.views[index])
        own, theirs = intersection(own, self.views[index]), intersection(theirs, self.views[others])
        return others[iou(own, theirs) > _AGREEING_IOU]


def _is_cut_by(views: Edges, boxes: Edges, size: Size, margin: float) -> NDArray[np.bool_]:
    """Whether each view cuts its box."""
    return ((views != (0, 0, *size)) & ((views - boxes) * _OUTWARDS < margin)).any(-1)


def _is_whole_in_a_tile(boxes: Edges, tiles: Edges, margin: float) -> NDArray[np.bool_]:
    """The tiles form a grid, so on each axis only the last one that starts before a box need be tried."""
    columns = int(np.searchsorted(tiles[:, 1], 0, side="right"))
    is_whole = np.ones(len(boxes), np.bool_)
    for axis, line in enumerate((tiles[:columns], tiles[::columns])):
        last = (np.searchsorted(line[:, axis], boxes[:, axis] - margin, side="right") - 1).clip(0)
        is_whole &= (last == len(line) - 1) | (line[last, axis + 2] - boxes[:, axis + 2] >= margin)
    return is_whole


def _pieces_of(found: Detections, view_id: int, view: Edges, tiles: Edges, margin: float) -> _Pieces:
    """One view's boxes, in the picture's pixels."""
    edges = found.xyxy + np.tile(view[:2], 2).astype(np.float32)
    is_cut = _is_cut_by(view, edges, tuple(tiles[-1, 2:]), margin)
    views = np.broadcast_to(view.astype(np.float32), edges.shape)
    if found.task != "boxes":
        found = found.transformed(found.size / tiles[-1, 2:], view[:2] / tiles[-1, 2:])
    return _Pieces(found, edges, views, np.full(len(found), view_id), is_cut)


def _neighbours(pieces: _Pieces, chosen: NDArray[np.bool_]) -> Pairs:
    """The pairs of chosen boxes of one class that overlap."""
    index = np.flatnonzero(chosen)
    first, second = (index[own] for own in overlapping_pairs(pieces.edges[index], pieces.edges[index]))
    is_pair = (first != second) & (pieces.found.class_id[first] == pieces.found.class_id[second])
    return first[is_pair], second[is_pair]


def _group_of(pieces: _Pieces, seed: int, neighbours: Sequence[Indices], is_free: NDArray[np.bool_]) -> Indices:
    """The boxes of the seed's object, best first. It grows from neighbour to neighbour, with one box from each view."""
    group, views, least = [seed], {pieces.view_id[seed]}, _CREDIBLE * pieces.found.confidence[seed]
    for member in group:
        if member != seed and not (pieces.is_cut[member] and pieces.found.confidence[member] >= least):
            continue
        for other in pieces.agreeing_with(member, neighbours[member][is_free[neighbours[member]]]).tolist():
            if pieces.view_id[other] not in views:
                group.append(other)
                views.add(pieces.view_id[other])
    return np.sort(group)


def _join_shapes(found: Detections, seed: int, parts: Indices, aspect: NDArray[Any]) -> None:
    """In place, gives the seed the union of these parts' masks or rotated boxes, or their most visible keypoints."""
    if found.mask_pieces is not None:
        found.mask_pieces[seed] = [piece for own in found.mask_pieces[parts] for piece in own]
    elif found.points is not None and found.visibility is not None:
        best = parts[found.visibility[parts].argmax(0)], np.arange(found.point_count)
        found.points[seed], found.visibility[seed] = found.points[best], found.visibility[best]
    elif found.points is not None:
        found.points[seed] = smallest_rectangles(found.points[parts].reshape(1, -1, 2) * aspect)[0] / aspect


def _absorbed(pieces: _Pieces, near: Indices, seed: int, group: Indices, joined: Edges, overlap: float) -> Indices:
    """Those of the `near` boxes that are parts or weak repeats of the object that `group` has been `joined` into."""
    visible = intersection(pieces.edges[near], pieces.views[near])
    smaller = np.minimum(area(visible), np.maximum(area(joined), area(visible) / 2))
    is_inside = area(intersection(visible, joined)) > _INSIDE * smaller
    is_weak = pieces.found.confidence[near] < _WEAK * pieces.found.confidence[seed]
    # A box that only one view has may be a whole crowd, so it takes no object from a view that holds that whole.
    shares_a_view = (pieces.view_id[near, None] == pieces.view_id[group]).any(1)
    is_second_object = (shares_a_view | (len(group) == 1)) & ~pieces.is_cut[near]
    threshold = (overlap or 1) - np.where(is_second_object, 0, _SOONER)
    is_absorbed = (is_inside & ~is_second_object) | (is_weak & (iou(visible, joined) > threshold))
    if (corners := pieces.found.corners) is not None:
        is_absorbed &= convex_ious(corners[[seed] * len(near)], corners[near]) > _LEAST_ROTATED_IOU
    return near[is_absorbed]


def _join(pieces: _Pieces, is_large: NDArray[np.bool_], overlap: float) -> dict[int, set[int]]:
    """Joins the large boxes of each object. `overlap` is NMS's threshold.

    Each object's best box stays, and is given the whole object's edges in place. Returns the indices of these boxes,
    each with the views that saw its object.
    """
    neighbours, is_free, kept = partners(_neighbours(pieces, is_large), len(is_large)), is_large.copy(), {}
    for seed in np.flatnonzero(is_large).tolist():
        if not is_free[seed]:
            continue
        if not is_free[neighbours[seed]].any():  # the usual case, in which nothing is joined or dropped
            is_free[seed], kept[seed] = False, {int(pieces.view_id[seed])}
            continue
        group = _group_of(pieces, seed, neighbours, is_free)
        is_free[group] = False
        credible = group[pieces.found.confidence[group] >= _CREDIBLE * pieces.found.confidence[seed]]
        whole = credible[~pieces.is_cut[credible]]
        parts = whole[:1] if len(whole) else credible
        joined = np.concatenate([pieces.edges[parts, :2].min(0), pieces.edges[parts, 2:].max(0)])
        near = np.unique(np.concatenate([neighbours[member] for member in group]))
        is_free[_absorbed(pieces, near[is_free[near]], seed, group, joined, overlap)] = False
        if (joined != pieces.edges[seed]).any():
            pieces.edges[seed], pieces.found.box_id[seed] = joined, -1 - seed
        if pieces.found.task != "boxes":
            _join_shapes(pieces.found, seed, parts, np.array(pieces.found.size))
        kept[seed] = set(pieces.view_id[group].tolist())
    return kept


def _second_views(pieces: _Pieces, is_kept: NDArray[np.bool_]) -> list[int]:
    """The boxes that repeat a better one from another view. A box accounts for at most one box of each view."""
    first, second = _neighbours(pieces, is_kept)
    overlaps = iou(pieces.edges[first], pieces.edges[second])
    if (corners := pieces.found.corners) is not None:  # neighbours that lie diagonally have much the same bounds
        overlaps = convex_ious(corners[first], corners[second])
    order = np.argsort(-overlaps, kind="stable")
    is_match = (first < second) & (overlaps > _AGREEING_IOU) & (pieces.view_id[first] != pieces.view_id[second])
    order = order[is_match[order]]
    dropped, matched = set[int](), set[tuple[int, int]]()
    for better, worse, view in zip(
        *(own[order].tolist() for own in (first, second, pieces.view_id[second])), strict=True
    ):
        if better not in dropped and worse not in dropped and (better, view) not in matched:
            dropped.add(worse)
            matched.add((better, view))
    return list(dropped)


def _all_pieces(in_tiles: Sequence[Detections], tiles: Edges, in_whole: Detections, margin: float) -> _Pieces:
    """The boxes of all views, best first. The whole picture is the last view.

    A cut box is left out if another tile holds it whole, since that tile sees more of its object.
    """
    views = zip([*in_tiles, in_whole], [*tiles, np.array([0, 0, *in_whole.size])], strict=True)
    parts = [_pieces_of(found, index, view, tiles, margin) for index, (found, view) in enumerate(views)]
    found, *columns = zip(*(vars(part).values() for part in parts), strict=True)
    pieces = _Pieces(Detections.joined(*found).changed(size=in_whole.size), *map(np.concatenate, columns))
    pieces = pieces[~(pieces.is_cut & _is_whole_in_a_tile(pieces.edges, tiles, margin))]
    return pieces[np.argsort(-pieces.found.confidence, kind="stable")]


def _merge_large(pieces: _Pieces, is_large: NDArray[np.bool_], tiles: Edges, margin: float, overlap: float) -> Indices:
    """Joins the large boxes in place, and returns the indices of those that stay.

    A box that only the whole picture's view has goes if a tile holds it whole, and so has found nothing there. It also
    goes if a tile gives the same object another class, since the tile has the higher resolution.
    """
    seen_by, whole = _join(pieces, is_large, overlap), {len(tiles)}
    in_tiles = np.array([index for index, views in seen_by.items() if views != whole], int)
    others = np.array([index for index, views in seen_by.items() if views == whole], int)
    others = others[~_is_whole_in_a_tile(pieces.edges[others], tiles, margin)]

    first, second = overlapping_pairs(pieces.edges[others], pieces.edges[in_tiles])
    own, theirs = pieces[others[first]], pieces[in_tiles[second]]
    is_conflict = (theirs.found.confidence >= _CREDIBLE * own.found.confidence) & (
        iou(own.edges, theirs.edges) > _AGREEING_IOU
    )
    return np.concatenate([in_tiles, np.delete(others, first[is_conflict])])


def merge_tiles(
    in_tiles: Sequence[Detections], tiles: Edges, in_whole: Detections, tile: Size, overlap: float
) -> Detections:
    """One picture's boxes, from those found in each of its `tiles` and those found in the whole picture.

    Each view's boxes have been through NMS, at the threshold `overlap`.
    """
    size, margin = in_whole.size, _MARGIN * max(tile)
    overlap_px = OVERLAP * np.array(tile)
    # Small objects are left to the tiles. Small boxes skip `_merge_large`, so the whole picture's must go here.
    in_whole = in_whole[(in_whole.sides * size > overlap_px).any(1)]
    pieces = _all_pieces(in_tiles, tiles, in_whole, margin)

    largest_uncut = overlap_px - 2 * margin  # some tile holds a box of this size whole, wherever it lies
    is_large = pieces.is_cut | (pieces.edges[:, 2:] - pieces.edges[:, :2] > largest_uncut).any(1)
    is_kept = ~is_large
    is_kept[_merge_large(pieces, is_large, tiles, margin, overlap)] = True
    is_kept[_second_views(pieces, is_kept)] = False
    pieces = pieces[is_kept]
    found = pieces.found.with_edges(pieces.edges / np.array(size * 2, np.float32))
    return replace(found, box_id=np.unique(found.box_id, return_inverse=True)[1], size=size)
