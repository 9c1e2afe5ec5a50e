from dataclasses import dataclass

import numpy as np

from darknet.common.objects import NO_OBJECTS, Objects

TWO = Objects.from_rows([[0.25, 0.5, 0.5, 0.5, 0], [0.75, 0.5, 0.25, 1, 2]])


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighed(Objects):
    weight: np.ndarray
    per_object = (*Objects.per_object, "weight")


def test_a_further_field_rides_along():
    objects = Weighed(TWO.xywh, TWO.class_id, weight=np.array([7, 8]))
    moved = objects[::-1].joined(objects[0]).transformed(2, 1).clipped(0, 0, 9, 9).renumbered([5, None, 4])
    assert (moved.weight.tolist(), moved.class_id.tolist()) == ([8, 7, 7], [4, 5, 5])
    assert objects.renumbered([None, None, 0]).weight.tolist() == [8]


def test_geometry_by_hand():
    assert TWO.transformed((-1, 1), (1, 0)).edges.tolist() == [[0.5, 0.25, 1, 0.75], [0.125, 0, 0.375, 1]]
    assert TWO.clipped(0, 0, 0.25, 1).sides.tolist() == [[0.25, 0.5], [0, 1]]
    quarter_turn = np.array([[0, -1, 1], [1, 0, 0], [0, 0, 1.0]])
    assert TWO.warped(quarter_turn).xywh.tolist() == [[0.5, 0.25, 0.5, 0.5], [0.5, 0.75, 1, 0.25]]
    assert TWO.to_rows(3)[1:].tolist() == [[0.75, 0.5, 0.25, 1, 2], [0] * 5]


def test_overlaps_by_hand():
    others = Objects.from_rows([[0.9, 0.1, 0.01, 0.01, 0], [0.125, 0.5, 0.25, 0.5, 1]])
    assert [own.tolist() for own in TWO.best_overlaps(others)] == [[0.5, 0], [1, 0]]
    assert (
        TWO.best_overlaps(others, of_own_class=True)[0].tolist() == TWO.best_overlaps(NO_OBJECTS)[0].tolist() == [0, 0]
    )
