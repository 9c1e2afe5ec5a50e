"""What labelling tools draw on a picture, and how those regions make up its objects."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet.common.objects import Objects
from darknet.common.polygons import bridged, corners_of, unpadded
from darknet.common.shape import Size
from darknet.formats.coco import Annotation

Kind = Literal["box", "rotated", "polygon", "point", "other"]  # the last has no area, as a line has none
_ELLIPSE_CORNERS = 32
_RECTANGLE_TOLERANCE = 0.2  # pixels


class Region(NamedTuple):
    kind: Kind
    label: str  # a class, or for a point its keypoint's name
    points: NDArray[np.float64]  # (n, 2), in pixels. A box has two opposite corners
    group: Hashable = None  # equal for the regions of one object
    is_difficult: bool = False


class Drawn(NamedTuple):
    """A picture, as a tool's file has it."""

    file_name: str
    size: tuple[float, float] | None
    regions: Sequence[Region]
    subset: str = ""


def region(kind: Kind, label: object, points: ArrayLike, group: Hashable = None) -> Region:
    """Raises ValueError or TypeError for values of the wrong form."""
    places, name = np.array(points, float).reshape(-1, 2), " ".join(str(label).split())
    if label is None or not (name and np.isfinite(places).all()):
        raise ValueError
    least = {"box": 2, "rotated": 4, "polygon": 3}.get(kind, 1)
    return Region(kind if len(places) >= least else "other", name, places, group)


def turned_box(centre: ArrayLike, sides: ArrayLike, degrees: float) -> NDArray[np.float64]:
    """Its corners, clockwise from the one that was at the top left."""
    return corners_of(np.array([centre], float), np.array([sides], float), np.radians([degrees]))[0, [2, 1, 0, 3]]


def as_turned_box(corners: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64], float] | None:
    """The arguments of `turned_box`; None if these are not a rectangle's corners."""
    along, across = corners[1] - corners[0], corners[3] - corners[0]
    degrees = float(np.degrees(np.arctan2(along[1], along[0])) % 360)
    box = corners.mean(0), np.linalg.norm([along, across], axis=1), degrees
    distances = np.linalg.norm(turned_box(*box)[:, None] - corners, axis=2)
    return box if distances.min(0).max() <= _RECTANGLE_TOLERANCE else None


def ellipse(centre: ArrayLike, radii: ArrayLike, degrees: float = 0) -> NDArray[np.float64]:
    """Its outline."""
    x, y = np.array(radii, float)
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    points = (x * np.cos(angles) + 1j * y * np.sin(angles)) * np.exp(1j * np.radians(degrees))
    return np.column_stack([points.real, points.imag]) + np.array(centre, float)


def _bodies(regions: Sequence[Region]) -> list[list[Region]]:
    """Each object's regions, but for its keypoints. Polygons of one group and class are the parts of one object."""
    outlined = {(own.label, own.group) for own in regions if own.kind == "polygon" and own.group is not None}
    bodies: defaultdict[Hashable, list[Region]] = defaultdict(list)
    for index, own in enumerate(regions):
        if own.kind not in ("point", "other"):
            bodies[key if (key := (own.label, own.group)) in outlined else index].append(own)
    return list(bodies.values())


def annotations_from(
    regions: Sequence[Region], numbers: dict[str, int], keypoint_names: Sequence[str]
) -> tuple[list[Annotation], list[Region]]:
    """The objects, and the regions that belong to none. `numbers` has each class's.

    A point is a keypoint of the object in its group, or else of the smallest one around it.
    """
    bodies, strays = _bodies(regions), [own for own in regions if own.kind == "other"]
    corners = [np.concatenate([own.points for own in body]) for body in bodies]
    low, high = (np.array([end(own, 0) for own in corners]).reshape(-1, 2) for end in (np.min, np.max))
    keypoints = np.zeros((len(bodies), len(keypoint_names), 3))
    for point in (own for own in regions if own.kind == "point"):
        place, number = point.points[0], keypoint_names.index(point.label)
        in_group = [point.group is not None and body[0].group == point.group for body in bodies]
        may_own = np.array(in_group) if any(in_group) else ((low <= place) & (place <= high)).all(1)
        if len(owners := np.flatnonzero(may_own & (keypoints[:, number, 2] == 0))):
            keypoints[owners[(high - low)[owners].prod(1).argmin()], number] = *place, 2
        else:
            strays.append(point)
    annotations = []
    for body, start, sides, own in zip(bodies, low, high - low, keypoints, strict=True):
        parts = [part.points for part in body if part.kind != "box"]
        outline = [bridged(parts).ravel().tolist()] if parts else None
        shapes = outline, own.ravel().tolist() if own.any() else None
        annotations.append(
            Annotation(numbers[body[0].label], (*start, *sides), sides.prod(), body[0].is_difficult, *shapes)
        )
    return annotations, strays


def regions_of(objects: Objects, size: Size, names: Sequence[str], keypoint_names: Sequence[str]) -> Iterator[Region]:
    """The inverse of `annotations_from`."""
    for index, (label, edges) in enumerate(zip(objects.class_id.tolist(), objects.edges.astype(float), strict=True)):
        points = edges.reshape(2, 2) if objects.points is None else objects.points[index].astype(float)
        if objects.visibility is not None:
            yield Region("box", names[label], edges.reshape(2, 2) * size, index + 1)
            for number in np.flatnonzero(objects.visibility[index]).tolist():
                yield Region("point", keypoint_names[number], points[number, None] * size, index + 1)
        elif objects.task == "rotated" and as_turned_box(points * size):
            yield Region("rotated", names[label], points * size)
        else:
            yield Region("box" if objects.points is None else "polygon", names[label], unpadded(points) * size)
