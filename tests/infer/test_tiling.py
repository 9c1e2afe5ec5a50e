"""Large pictures, tile by tile."""

import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import SHARED, model, needs_shared

import darknet
from darknet.common.boxes import edges_of, iou, tile_edges
from darknet.infer.tiling import merge_tiles

SIZE, TILE = (1500, 1000), (400, 400)


@pytest.mark.parametrize("picture", [(401, 400), (4000, 2250), (100, 900), (720, 721)])
def test_tiles_cover_the_picture_and_overlap_by_a_fifth(picture):
    tiles, covered = tile_edges(picture, TILE), np.zeros(picture, bool)
    for left, top, right, bottom in tiles:
        covered[left:right, top:bottom] = True
    assert (covered.all(), tuple(tiles[:, 2:].max(0))) == (True, picture)
    assert all(np.diff(np.unique(tiles[:, axis])).max(initial=0) <= 320 for axis in (0, 1))


def seen_in(view, objects):
    """As by a perfect detector, which gives a cut object's visible part."""
    size = view[2:] - view[:2]
    edges = (np.array(objects, "f").reshape(-1, 4) - np.tile(view[:2], 2)).clip(0, np.tile(size, 2)) / np.tile(size, 2)
    edges = edges[(edges[:, 2:] > edges[:, :2]).all(1)].astype("f")
    xywh, count = np.concatenate([(edges[:, :2] + edges[:, 2:]) / 2, edges[:, 2:] - edges[:, :2]], 1), len(edges)
    return darknet.Detections(
        xywh, np.zeros(count, int), confidence=np.full(count, 0.9, "f"), box_id=np.arange(count), size=tuple(size)
    )


@pytest.mark.parametrize("whole_pass_finds_them", [False, True])
@pytest.mark.parametrize(
    "objects",
    [
        [(x, y, x + 30, y + 60) for x in range(5, 1450, 31) for y in (250, 311, 372)],  # parked cars
        [(x, 200, x + 60, 520) for x in range(5, 1400, 61)],  # parked lorries, longer than the overlap
        [(100, 100, 1300, 900), (330, 330, 360, 360)],  # one that is larger than a tile, with a small one before it
        [(50, 100, 600, 200), (620, 100, 1400, 200)],  # end to end
    ],
)
def test_each_object_is_one_box(objects, whole_pass_finds_them):
    tiles = tile_edges(SIZE, TILE)
    whole = seen_in(np.array([0, 0, *SIZE]), objects if whole_pass_finds_them else [])
    merged = merge_tiles([seen_in(tile, objects) for tile in tiles], tiles, whole, TILE, 0.45)
    assert {tuple(box) for box in merged.xyxy.round().astype(int).tolist()} == set(objects)  # NMS removes equal ones


@pytest.mark.usefixtures("project")
def test_the_tile_goes_with_the_model(cli):
    cv2.imwrite("large.png", np.random.default_rng(0).integers(256, size=(90, 150, 3), dtype=np.uint8))
    plain, asked = (darknet.Detector("m.cfg", "m.weights", device="cpu", tile=tile) for tile in (None, 48))
    expected = asked.detect("large.png")
    assert len(expected) > len(plain.detect("large.png")) > 0
    Path("m.cfg").write_text(Path("m.cfg").read_text().replace("[net]\n", "[net]\ntile=48\n"))
    cli("export m.cfg m.weights -out m.dkengine")
    cli("export m.cfg m.weights -out m.onnx")
    assert darknet.Detector("m.cfg", "m.weights", device="cpu").detect("large.png") == expected
    assert darknet.Detector("m.dkengine").detect("large.png") == expected
    assert len(darknet.Detector("m.onnx").detect("large.png")) == pytest.approx(len(expected), rel=0.1)
    untiled = pickle.loads(pickle.dumps(darknet.Detector("m.dkengine", tile=0)))
    assert untiled.detect("large.png") == plain.detect("large.png")
    small = np.zeros((40, 48, 3), np.uint8)
    assert asked.detect(small) == plain.detect(small)
    for command in ("map", "valid", "recall"):
        assert cli(f"detector {command} obj.data m.dkengine -augment").status == 0


def mosaic_scores(cell, tile, order):
    """Of what the single pictures give: how many there are, how many the mosaic gives too, and how many twice."""
    paths = sorted((SHARED / "images").glob("*.jpg"))
    pictures = [cv2.resize(cv2.imread(str(paths[index])), cell, interpolation=cv2.INTER_AREA) for index in order]
    mosaic = np.vstack([np.hstack(pictures[start : start + 3]) for start in (0, 3, 6)])
    found = darknet.Detector(*model("yolov4-tiny"), tile=tile).detect(mosaic)
    times = []
    for place, single in enumerate(darknet.Detector(*model("yolov4-tiny")).detect_many(pictures)):
        boxes = (single.xywh + np.array([place % 3, place // 3, 0, 0], "f")) / 3
        agree = (iou(edges_of(boxes)[:, None], edges_of(found.xywh)) > 0.5) & (
            single.class_id[:, None] == found.class_id
        )
        times += agree.sum(1).tolist()
    return len(times), np.count_nonzero(times), sum(count > 1 for count in times)


@needs_shared
@pytest.mark.parametrize(("cell", "tile"), [((416, 416), 416), ((640, 480), 640), ((768, 576), 640)])
@pytest.mark.sweep(every=3)
def test_mosaics_give_what_their_pictures_give(cell, tile):
    """Two orders count together, since a single picture gives the eagle twice, and a mosaic rightly does not."""
    orders = [0, 1, 2, 3, 4, 5, 0, 1, 2], [5, 3, 0, 4, 2, 1, 3, 0, 5]
    singles, found, twice = np.sum([mosaic_scores(cell, tile, order) for order in orders], 0)
    assert (found >= 0.9 * singles, twice) == (True, 0)


def test_one_box_on_a_crowd_in_the_whole_picture_takes_none_of_its_members():
    people, tiles = [(x, 100, x + 70, 220) for x in (20, 95, 170)], tile_edges(SIZE, TILE)
    whole = seen_in(np.array([0, 0, *SIZE]), [(20, 100, 240, 220)])
    whole.confidence[:] = 0.95
    merged = merge_tiles([seen_in(tile, people) for tile in tiles], tiles, whole, TILE, 0.45)
    assert sorted(map(tuple, merged.xyxy.round().astype(int).tolist())) == people
