"""The geometry of outlines and rotated boxes. An outline repeats its last point to fill its array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.boxes import Edges

Points = NDArray[Any]  # (objects, points, 2): x and y
_CORNER_SIGNS = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]], np.float32)


def padded(points: Points, count: int) -> Points:
    return points[:, np.arange(count).clip(max=points.shape[1] - 1)]


def stacked(outlines: Sequence[NDArray[Any]]) -> Points:
    """From outlines of any lengths."""
    count = max(map(len, outlines), default=4)
    return np.array([padded(own[None], count)[0] for own in outlines], np.float32).reshape(-1, count, 2)


def unpadded(outline: NDArray[Any]) -> NDArray[Any]:
    return outline[np.append(True, (outline[1:] != outline[:-1]).any(1))]


def bridged(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """One outline from an object's separate parts. Each bridge is walked there and back, so it has no area."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([*(np.concatenate([own, own[:1]]) for own in parts), *(own[:1] for own in parts[-2::-1])])


def outline_of_mask(mask: NDArray[Any]) -> NDArray[Any]:
    """Through the centres of its border's pixels. It has no points if the mask is empty, or only a line."""
    import cv2

    found, _ = cv2.findContours(np.ascontiguousarray(mask, np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return bridged([own[:, 0] + 0.5 for own in found if len(own) > 2] or [np.zeros((0, 2))])


def bounds(points: Points) -> Edges:
    return np.concatenate([points.min(1), points.max(1)], 1)


def areas(points: Points) -> NDArray[Any]:
    x, y = (points - points[:, :1]).transpose(2, 0, 1)
    return abs((x * np.roll(y, -1, 1) - y * np.roll(x, -1, 1)).sum(1)) / 2


def _cut_by(points: Points, axis: int, limit: float, sign: int) -> Points:
    """What lies on one side of a line, by Sutherland and Hodgman's method."""
    depth, following = sign * (points[..., axis] - limit), np.roll(points, -1, 1)
    next_depth = np.roll(depth, -1, 1)
    crosses = (depth >= 0) != (next_depth >= 0)
    share = np.divide(depth, depth - next_depth, out=np.zeros_like(depth), where=crosses)
    both = np.stack([points, points + share[..., None] * (following - points)], 2).reshape(len(points), -1, 2)
    is_kept = np.stack([(depth >= 0) & (points != following).any(2), crosses], 2).reshape(len(points), -1)
    last = (is_kept.sum(1, keepdims=True) - 1).clip(0)
    order = np.take_along_axis(np.argsort(~is_kept, 1, "stable"), np.minimum(np.arange(last.max() + 1), last), 1)
    return np.take_along_axis(both, order[..., None], 1)


def cut_to(points: Points, low: NDArray[Any], high: NDArray[Any]) -> Points:
    """The outlines' parts inside a rectangle. One that lies outside it is left with no area."""
    result, edges = points.clip(low, high), bounds(points)
    reaches_in = ((edges[:, :2] < high) & (edges[:, 2:] > low)).all(1)
    if len(crossing := np.flatnonzero(reaches_in & (result != points).any((1, 2)))):
        part = points[crossing]
        for axis in (0, 1):
            part = _cut_by(_cut_by(part, axis, low[axis], 1), axis, high[axis], -1)
        result = padded(result, max(part.shape[1], result.shape[1]))
        result[crossing] = padded(part, result.shape[1]).clip(low, high)
    return result


def corners_of(centres: NDArray[Any], sides: NDArray[Any], angles: NDArray[Any]) -> Points:
    """Of rectangles whose first side is turned from the x axis towards the y axis, by so many radians."""
    along, across = (_CORNER_SIGNS * sides[:, None] / 2).transpose(2, 0, 1)
    cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
    return centres[:, None] + np.stack([along * cos - across * sin, along * sin + across * cos], 2)


def angles_of(corners: Points) -> NDArray[Any]:
    """Of each rectangle's longer side, in radians from -pi/2 to pi/2."""
    sides = corners[:, 1:3] - corners[:, :2]
    x, y = sides[np.arange(len(sides)), np.linalg.norm(sides, axis=2).argmax(1)].T
    return (np.arctan2(y, x) + np.pi / 2) % np.pi - np.pi / 2


def smallest_rectangles(points: Points) -> Points:
    """The corners of the least rectangle around each outline. Both axes must have one unit."""
    import cv2

    corners = [cv2.boxPoints(cv2.minAreaRect(own)) for own in np.ascontiguousarray(points, np.float32)]
    return np.array(corners, np.float32).reshape(-1, 4, 2)


def convex_ious(a: Points, b: Points) -> NDArray[np.float32]:
    """Of pairs of convex outlines. OpenCV's tolerances are absolute, so each pair is first scaled to a common size."""
    import cv2

    unit = np.ptp(a, axis=1).max(1).clip(1e-12)[:, None, None] / 1000
    a, b = (np.ascontiguousarray((own - a[:, :1]) / unit, np.float32) for own in (a, b))
    common = np.array([cv2.intersectConvexConvex(*pair)[0] for pair in zip(a, b, strict=True)], np.float32)
    common = common.clip(0, np.minimum(areas(a), areas(b)))
    return common / (areas(a) + areas(b) - common).clip(1e-12)


def prob_ious(a: Points, b: Points) -> NDArray[Any]:
    """ProbIoU, of pairs of rectangles' corners: how alike the Gaussians are that have their means and covariances."""
    offsets = [own - own.mean(1, keepdims=True) for own in (a.astype(float), b.astype(float))]
    first, second = (own.transpose(0, 2, 1) @ own / 12 for own in offsets)
    (xx, xy), (_, yy) = (first + second).transpose(1, 2, 0)
    (dx, dy), determinant = (a.mean(1) - b.mean(1)).T, xx * yy - xy**2
    apart = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (determinant + 1e-7)
    product = np.sqrt((np.linalg.det(first) * np.linalg.det(second)).clip(0))
    distance = (apart / 4 + np.log(determinant / (4 * product + 1e-7) + 1e-7) / 2).clip(1e-7, 100)
    return 1 - np.sqrt(1 - np.exp(-distance) + 1e-7)
