"""Masks, keypoints and rotated boxes in results, at each precision, in exports, tiles and tracks."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_near, randomise
from task_support import DETECTORS, TASKS, draw_set

import darknet
from darknet.common.objects import Objects
from darknet.common.polygons import areas, corners_of
from darknet.formats.labels import LabelReader
from darknet.infer.detections import TASK_COLUMNS, as_detections
from darknet.infer.masks import LocalMask, PlacedPrototypes
from darknet.infer.rotated_nms import suppress_rotated
from darknet.media.pictures import read_picture
from darknet.runtime.library import Kind
from darknet.toolbox.task_branches import with_task

PICTURE = "images/train/0.png"


@pytest.fixture(params=[(head, task) for head in DETECTORS for task in TASKS], ids="-".join)
def net(request, build):
    head, task = request.param
    draw_set(task)
    plain = build(DETECTORS[head])
    sections = with_task(plain.sections(), plain, task, 2, ())
    sections.write("m.cfg")
    net = randomise(darknet.parse_network_cfg("m.cfg")).eval()
    net.save_weights("m.weights")
    return net


def best(detector, count=5, picture=PICTURE):
    return detector.detect(picture, 0.01)[:count]


def shapes(found):
    return found.masks if found.task == "masks" else found.points


def assert_same(found, expected, tolerance=1e-3):
    assert_near(found.xyxy, expected.xyxy, tolerance)
    if found.task == "masks":
        assert (found.masks != expected.masks).mean() < tolerance
    else:
        assert_near(found.points, expected.points, tolerance)


@pytest.mark.parametrize("net", [("anchor_free", "masks")], indirect=True)
def test_masks_are_mirrored_clipped_and_joined_with_their_boxes(net):
    found = best(darknet.Detector("m.cfg", "m.weights"), 20)
    masks, mirrored = found.masks, found.transformed((-1, 1), (1, 0))
    assert masks[..., :48].any() and masks[..., 48:].any()  # noqa: PT018
    assert (mirrored.masks & masks[..., ::-1]).sum() > 0.85 * masks.sum()  # a box's edge may round the other way
    assert np.array_equal(found.clipped(0, 0, 0.5, 1).masks, masks & (np.arange(96) < 48))
    assert len(set(found.joined(mirrored).box_id)) == 2 * len(set(found.box_id))


def test_every_backend_and_export_gives_the_same(net, monkeypatch):
    x, detector = torch.rand(2, 3, 64, 96), darknet.Detector("m.cfg", "m.weights")
    assert_near(darknet.Engine(net)(x), net(x))
    expected = best(detector)
    assert (detector.task, len(expected)) == (net.task, 5)
    for name in ("m.dkengine", "m.onnx"):
        assert_same(best(darknet.Detector(detector.export(name))), expected)
    assert_same(best(pickle.loads(pickle.dumps(detector))), pickle.loads(pickle.dumps(expected)))
    monkeypatch.setenv("DARKNET_KERNELS", "torch")
    assert_same(best(darknet.Detector(net)), expected)
    outputs = darknet.Engine(net).forward(x)
    for on_device, on_host in zip(outputs.rows_on_device(0)[1], outputs.rows(0)[1], strict=True):
        assert_near(np.sort(on_device.rows, None), np.sort(on_host.rows, None))


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("options", [{}, {"half": True}, {"int8": "images/train"}], ids=str)
def test_lazy_branches_give_the_rows_of_dense_ones(net, options):
    detector = darknet.Detector("m.cfg", "m.weights", device="cpu", **options)
    backend, x = detector.model.backend, detector.pipeline.inputs([read_picture(PICTURE)] * 2)
    dense = backend.forward(x)
    scores = np.sort(dense.decoders[0].scores(dense.rows(0)[0][0].rows, 0.5).ravel())
    thresh = float(scores[-4:-2].mean())
    for lazy, expected in zip(backend.forward(x, thresh).rows(thresh)[1], dense.rows(thresh)[1], strict=True):
        assert_near(lazy.rows, expected.rows, 2e-2 if options else 1e-4)
    assert sum(call.kind == Kind.SPARSE for call in backend.program_for(x.shape, True, True)[0].calls) >= 4


def test_the_files_of_a_command_and_the_rows_hold_them(net, cli):
    Path("labels/train/0.txt").unlink()
    cli(f"detect m.cfg m.weights {PICTURE} -thresh 0.01 -csv a.csv -out a.json -save_labels -save_crops")
    cli(f"detect m.cfg m.weights {PICTURE} -thresh 0.01 -csv a.csv")
    found, columns = darknet.Detector("m.cfg", "m.weights").detect(PICTURE, 0.01), TASK_COLUMNS[net.task]
    first = next(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert [json.loads(first[key]) for key in columns] == [found.to_dicts()[0][key] for key in columns]
    assert json.loads(Path("a.json").read_text())[0]["objects"][0][columns[-1]] == found.to_dicts()[0][columns[-1]]
    path = Path("labels/train/0.txt")
    assert len(LabelReader(1, [path], task=net.task).read(path).points)
    assert len(found.crops(PICTURE)) == len(found.to_supervision()) == len(found)
    assert (
        found[:3].plot(PICTURE) != found[:3].changed(task="boxes", points=None, mask_pieces=None).plot(PICTURE)
    ).any()


def test_nothing_found_has_the_right_shapes(net):
    found = darknet.Detector(net).detect(PICTURE, 1)
    expected = {"masks": (0, 64, 96), "keypoints": (0, 2, 3), "rotated": (0, 4, 2)}[net.task]
    assert [own.shape for own in (found.masks, found.keypoints, found.corners) if own is not None] == [expected]
    assert (found.to_dicts(), found.crops(PICTURE), found.plot(PICTURE).shape) == ([], [], (64, 96, 3))


def test_a_tiles_shapes_move_with_it(net):
    picture, detector = (
        np.random.default_rng(0).integers(0, 256, (64, 160, 3), np.uint8),
        darknet.Detector(net, tile=64),
    )
    alone, tiled = detector.detect(picture[:, 96:], 0.01), detector.detect(picture, 0.01)
    same = np.isclose(tiled.xyxy[:, None], np.add(alone.xyxy, (96, 0, 96, 0)), atol=1e-3).all(2).nonzero()
    if not len(same[0]):  # all were joined with others
        assert len(shapes(tiled)) == len(tiled) > 0
    elif net.task == "masks":
        assert (tiled[same[0]].masks[..., 96:] != alone[same[1]].masks).mean() < 1e-3
    else:
        moved, expected = tiled[same[0]].points * (160, 64), alone[same[1]].points * 64 + (96, 0)
        assert_near(np.sort(moved, 1), np.sort(expected, 1), 1e-3)


def test_what_cannot_work_is_refused_by_name(net):
    with pytest.raises(darknet.DarknetError, match=f"augmentation.*{net.task}"):
        darknet.Detector(net, augment=True)
    with pytest.raises(darknet.DarknetError, match=f"nms.*{net.task}"):
        darknet.export_onnx(net, "m.onnx", nms=True)


def test_rotated_nms_keeps_diagonal_neighbours_whose_bounds_overlap():
    corners = corners_of(np.array([[50.0, 50], [56, 44], [51, 50]]), np.array([[60.0, 8]] * 3), np.full(3, np.pi / 4))
    objects = Objects.from_rows(np.zeros((3, 5))).changed(task="rotated").with_points(corners / 100)
    found = as_detections(objects, (100, 100))
    assert suppress_rotated(found, 0.45, uses_probiou=False).tolist() == [0, 1]
    assert (found.to_dicts()[0]["angle"], found.to_dicts()[0]["area"]) == pytest.approx((45, 480))
    assert found.crops(np.zeros((100, 100, 3), np.uint8))[0].shape == (8, 60, 3)


def test_a_thousand_masks_in_a_large_picture_take_little_memory():
    boxes = np.column_stack([np.random.default_rng(0).uniform(0.1, 0.9, (1000, 2)), np.full((1000, 3), 0.01)])
    prototypes = PlacedPrototypes(np.ones((2, 160, 160), np.float32), np.array([0, 0, 1, 1.0]))
    found = as_detections(Objects.from_rows(boxes), (8000, 6000))
    found = found.changed(task="masks", prototypes=prototypes, coefficients=np.ones((1000, 2), "f")).with_own_masks()
    assert len(pickle.dumps(found)) < 400_000
    assert {own.pixels.sum() for own in found.local_masks()} <= {w * h for w in (79, 80, 81) for h in (59, 60, 61)}


def test_an_outline_and_run_lengths_describe_their_mask():
    rle = pytest.importorskip("pycocotools.mask")
    pixels = np.zeros((12, 20), np.bool_)
    pixels[1:5, 2:8] = pixels[7:, 12:] = True
    mask, whole = LocalMask(10, 8, pixels), np.zeros((20, 30), np.bool_)
    mask.paste_into(whole)
    assert areas(mask.outline()[None]) == [pixels.sum()]
    assert (
        rle.decode(rle.frPyObjects({"counts": mask.run_lengths((30, 20)), "size": [20, 30]}, 20, 30)) == whole
    ).all()
