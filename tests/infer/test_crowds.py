"""Very many objects, or many pictures of one name: none is lost, and the work does not grow with their square."""

import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import assert_near, suppress_on
from video_support import with_spots, write_spot_finder

import darknet
from darknet.common import boxes
from darknet.common.boxes import tile_edges
from darknet.common.objects import Objects
from darknet.formats import paths
from darknet.formats.labels import label_text
from darknet.graph.stages import Nms
from darknet.infer.tiling import merge_tiles
from darknet.infer.tracking import Tracker
from darknet.media.pictures import write_picture
from darknet.metrics.average_precision import Tally

RNG = np.random.default_rng(0)


def grid(side):
    """`side` by `side` objects that nearly touch."""
    centres = (np.indices((side, side)).reshape(2, -1).T + 0.5) / side
    xywh, count = np.concatenate([centres, 0 * centres + 0.9 / side], 1).astype("f"), side * side
    return darknet.Detections(
        xywh, np.zeros(count, int), confidence=np.full(count, 0.9, "f"), box_id=np.arange(count), size=(400, 400)
    )


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_overlapping_pairs_are_all_found():
    a, b = (boxes.edges_of(RNG.random((count, 4)) ** [1, 1, 9, 9] + 1e-4) for count in (900, 700))
    assert np.array_equal(boxes.overlapping_pairs(a, b), (boxes.area(boxes.intersection(a[:, None], b)) > 0).nonzero())


@pytest.mark.parametrize("op", [Nms(), Nms("diou", 0.6)])
@pytest.mark.parametrize("thresh", [0.05, 0.45, 0.9])
def test_the_grid_of_the_nms_kernel_misses_no_pair(op, thresh):
    xywh = (RNG.random((3000, 4)) ** [1, 1, 3, 3] * [1, 1, 0.4, 0.4] + 0.005).astype("f")
    arguments = xywh, RNG.random(3000, "f"), np.zeros(3000, int), thresh, op
    assert suppress_on("base", *arguments) == suppress_on("torch", *arguments)


def score(found):
    Tally(1, 0.5).add(found, found)


def track(found):
    tracker = Tracker(0.25, 25)
    assert [len(tracker.update(found, time).confirmed()) for time in (0, 0.04)] == [len(found)] * 2


def track_strangers(found):
    """No box overlaps one of the frame before, so all are looked for by distance."""
    tracker, small = Tracker(0.25, 25), replace(found, xywh=found.xywh * np.array([1, 1, 0.1, 0.1], "f"))
    tracker.update(small, 0)
    tracker.update(replace(small, xywh=small.xywh + found.xywh[0] * np.array([1, 1, 0, 0], "f")), 0.04)


def merge(found):
    tiles = tile_edges((720, 400), (400, 400))
    assert len(merge_tiles([found] * 2, tiles, replace(found[:0], size=(720, 400)), (400, 400), 0.45)) > 1.7 * len(
        found
    )


@pytest.mark.parametrize("work", [score, track, track_strangers, merge])
def test_memory_follows_the_boxes(work):
    few, many = (peak_bytes(lambda side=side: work(grid(side))) for side in (30, 60))
    assert many < 6 * few


def test_equal_names_are_numbered_without_trying_the_earlier_numbers(monkeypatch):
    tried = []
    monkeypatch.setattr(paths, "folded", lambda text: tried.append(text) or text.lower())
    assert len(set(paths.distinct_stems(["image"] * 2000))) == 2000
    assert len(tried) < 10 * 2000


@pytest.fixture
def field():
    """A spot in every fourth cell of 3 by 3 frames, so that their boxes overlap by an IoU of 0.2."""
    write_spot_finder()
    spots = np.tile(with_spots([(x, y) for x in range(1, 24, 4) for y in range(1, 16, 4)]), (3, 3, 1))
    return (spots * np.random.default_rng(0).uniform(0.8, 1, (48, 72, 1)).repeat(4, 0).repeat(4, 1)).astype(np.uint8)


def test_a_tile_keeps_over_a_thousand_objects_and_obeys_nms():
    write_spot_finder()
    Path("spots.cfg").write_text(Path("spots.cfg").read_text().replace("=96", "=320").replace("=64", "=320"))
    pixels = np.zeros((320, 576, 3), np.uint8)
    pixels[18:300:8, 18:560:8, 1] = 255  # neighbours' boxes have an IoU of 0.5
    detector = darknet.Detector("spots.cfg", "spots.weights", tile=320)
    assert len(detector.detect(pixels, 0.9, nms=0.7)) == np.count_nonzero(pixels) > 2000
    assert len(detector.detect(pixels, 0.9, nms=0.3)) <= np.count_nonzero(pixels) / 2


@pytest.mark.parametrize("flags", ["", "-preprocess"])
def test_an_onnx_file_with_its_own_nms_has_no_limit_and_takes_any_threshold(cli, field, flags):
    cli(f"export spots.cfg spots.weights -out m.onnx -nms -max_boxes 5 -thresh 0.6 {flags}")
    for tile, picture in ((0, field[:64, :96]), (96, field)):
        own, theirs = (darknet.Detector(*files, tile=tile) for files in (["m.onnx"], ["spots.cfg", "spots.weights"]))
        for nms in (0.1, 0.45):
            found, expected = (sorted(one.detect(picture, 0.5, nms=nms).xyxy.round().tolist()) for one in (own, theirs))
            assert len(found) > 5
            assert_near(found, expected)


def test_the_stand_ins_tile(field):
    Path("spots.cfg").write_text(Path("spots.cfg").read_text().replace("=96", "=192").replace("=64", "=192\ntile=192"))
    Path("s.data").write_text("classes = 2\nnames = spots.names\n")
    network, names, _ = darknet.load_network("spots.cfg", "s.data", "spots.weights")
    image = darknet.make_image(288, 192, 3)
    darknet.copy_image_from_bytes(image, field[:, :, ::-1].tobytes())
    model = darknet.dnn.DetectionModel("spots.cfg", "spots.weights")
    model.setInputParams(scale=1 / 255, size=(192, 192), swapRB=True)
    for found in (
        [box for *_, box in darknet.detect_image(network, names, image, 0.5)],
        model.detect(field, 0.5, 0.45)[2],
    ):
        assert sum(box[2] < 26 and box[3] < 26 for box in found) == 216


@pytest.mark.parametrize("kind", ["coco", "voc"])
def test_pictures_of_one_name_stay_apart_in_every_output(cli, kind):
    write_spot_finder()
    for index in range(3):
        write_picture(Path(f"set/{index}/1.png"), with_spots([(5 + index, 5)]))
    cli("detect spots.cfg spots.weights set -save_crops -save_labels")
    assert [len(list(Path().glob(own))) for own in ("predictions/*.jpg", "*/crops/green/*", "set/*/1.txt")] == [3] * 3
    Path("s.data").write_text(f"valid = set\nnames = spots.names\neval = {kind}\n")
    cli("detector valid s.data spots.cfg spots.weights")
    if kind == "coco":
        ids = {row["image_id"] for row in json.loads(Path("results/coco_results.json").read_text())}
    else:
        ids = {line.split()[0] for line in next(Path("results").glob("*green.txt")).read_text().splitlines()}
    assert ids == {"0/1", "1/1", "2/1"}


@pytest.mark.parametrize("side", [640, 30_000, 200_000])
def test_a_label_is_right_to_a_hundredth_of_a_pixel(side):
    box = RNG.random(4)
    written = np.array(label_text(Objects(box[None], np.zeros(1, int)), (side, 100)).split()[1:], float)
    assert abs(written - box).max() * side < 0.01
