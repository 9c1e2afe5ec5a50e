"""Anchors for a data set: how well a network's match its boxes, and new ones by k-means on 1 - IoU."""

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, locate
from darknet.common.shape import Size
from darknet.formats.cfg import Section
from darknet.nn.heads.base import AnchorHead
from darknet.nn.network import Network

Sizes = NDArray[np.float64]  # (n, 2): width, height
_STARTS, _ROUNDS = 8, 300
_GOOD_RECALL, _MOST_RATIO = 0.98, 4
_MOST_JUDGED = 10**5  # boxes


def _shape_iou(sizes: Sizes, anchors: Sizes) -> NDArray[np.float64]:
    overlap = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    return overlap / (sizes.prod(1, keepdims=True) + anchors.prod(1) - overlap)


def _kmeans(sizes: Sizes, count: int, rng: np.random.Generator) -> Sizes:
    anchors = sizes[[rng.integers(len(sizes))]]
    while len(anchors) < count:  # k-means++: far boxes are the likelier next starts
        odds = (1 - _shape_iou(sizes, anchors).max(1)) ** 2 + 1e-30
        anchors = np.vstack([anchors, sizes[rng.choice(len(sizes), p=odds / odds.sum())]])
    for _ in range(_ROUNDS):
        nearest = _shape_iou(sizes, anchors).argmax(1)
        members = np.bincount(nearest, minlength=count)[:, None]
        sums = np.column_stack([np.bincount(nearest, side, count) for side in sizes.T])
        before = anchors
        anchors = np.where(members > 0, sums / members.clip(1), before)
        if np.array_equal(anchors, before):
            break
    return anchors


def fit_anchors(sizes: Sizes, count: int, seed: int) -> tuple[Sizes, float]:
    """The best anchors of several starts, by rising area, and the mean IoU of each box with its nearest one."""
    if (distinct := len(np.unique(sizes, axis=0))) < count:
        raise DarknetError(f"the labels have only {distinct} different box sizes, too few for {count} anchors")
    rng = np.random.default_rng(seed)
    tries = [_kmeans(sizes, count, rng) for _ in range(_STARTS)]
    scores = [float(_shape_iou(sizes, anchors).max(1).mean()) for anchors in tries]
    best = tries[int(np.argmax(scores))]
    return best[np.argsort(best.prod(1))], max(scores)


def _recall(sizes: Sizes, anchors: Sizes) -> float:
    """The share of boxes that some anchor matches within a factor of four on both sides."""
    ratios = sizes[:, None] / anchors.clip(1e-9)
    return float((np.maximum(ratios, 1 / ratios).max(2).min(1) < _MOST_RATIO).mean())


def _anchor_heads(net: Network) -> list[AnchorHead]:
    return [head for head in net.head_layers if isinstance(head, AnchorHead) and head.has_loss]


def _anchor_unit(head: AnchorHead, size: Size) -> Sizes:
    """The input's sides, in what the head measures its anchors in."""
    return np.array(head.decoder.anchor_unit((head.out_shape.w, head.out_shape.h), size))


def _anchors_in_use(heads: list[AnchorHead], size: Size) -> dict[tuple[float, ...], Sizes]:
    """The anchors as fractions of the input, by index and value: heads may list different ones."""
    used: dict[tuple[float, ...], Sizes] = {}
    for head in heads:
        for index in head.mask.tolist():
            anchor = head.anchors[index]
            used[(index, *anchor.tolist())] = anchor.numpy() / _anchor_unit(head, size)
    return used


def poor_anchors(net: Network, sizes: Sizes) -> str | None:
    """A warning if the anchors match too few of the boxes, or else None. `sizes` are fractions of the input."""
    heads = _anchor_heads(net)
    used = _anchors_in_use(heads, (net.input_shape.w, net.input_shape.h))
    if not used:
        return None
    recall = _recall(sizes[:: len(sizes) // _MOST_JUDGED + 1], np.array(list(used.values())))
    if recall >= _GOOD_RECALL:
        return None
    fault = f"the anchors can match only {recall:.0%} of the boxes; train with -fit, or use `detector calc_anchors`"
    return locate(fault, net.path, heads[-1].line)


def refit_anchors(net: Network, sections: list[Section], sizes: Sizes) -> str | None:
    """Replace poor anchors in the heads' sections. `sizes` are fractions of the input. Returns a line about it."""
    heads = _anchor_heads(net)
    sections = [section for head, section in zip(net.head_layers, sections, strict=True) if head.has_loss]
    if len(heads) != len(sections):
        return None
    size = net.input_shape.w, net.input_shape.h
    used = _anchors_in_use(heads, size)
    old = np.array(list(used.values()))
    recall = _recall(sizes, old)
    line = f"The anchors can match {recall:.1%} of the boxes"
    if recall >= _GOOD_RECALL or len(np.unique(sizes, axis=0)) < len(old):
        return line

    by_area, _ = fit_anchors(sizes * size, len(old), seed=0)
    ranks = old.prod(1).argsort(kind="stable").argsort()  # so that each head keeps its share of the sizes
    new = (by_area / size)[ranks]
    better = _recall(sizes, new)
    if better <= recall:
        return line

    replaced = dict(zip(used, new, strict=True))
    for head, section in zip(heads, sections, strict=True):
        unit = _anchor_unit(head, size)
        pairs = [replaced.get((i, *pair), np.array(pair) / unit) * unit for i, pair in enumerate(head.anchors.tolist())]
        section.options["anchors"] = ", ".join(f"{w:.4g},{h:.4g}" for w, h in pairs)
    return f"{line}; new ones match {better:.1%}"
