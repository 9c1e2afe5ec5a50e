"""Masks, keypoints, rotated boxes and classifiers, against values recorded from Ultralytics."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from support import SHARED, assert_near, needs_shared

import darknet
from darknet.backends.protocol import HeadRows
from darknet.common.shape import Shape
from darknet.nn.layers.loss_layer import Target, measure_losses

pytestmark = [needs_shared, pytest.mark.usefixtures("quiet")]
RECORDS = SHARED / "conformance/tasks"
SIZE = np.array([96, 64], np.float32)
TASKS = {"seg": "masks", "pose": "keypoints", "obb": "rotated"}


@cache
def imported(name):
    return darknet.import_model(RECORDS / f"{name}-small.pt")


def recorded(name):
    values = {key: torch.from_numpy(value) for key, value in np.load(RECORDS / f"{name}-small.npz").items()}
    return values, values["rgb_uint8"] / 255


def as_upstream(rows, net):
    """Pixels for fractions, no objectness, and no visibility where the network has none."""
    further = rows[..., 8:]
    if net.task == "keypoints":
        keypoints = further.unflatten(-1, (-1, 3)) * torch.tensor([*SIZE, 1])
        further = keypoints[..., : 2 + net.task_branch.opt.visibility].flatten(-2)
    return torch.cat([rows[..., :4] * torch.from_numpy(np.tile(SIZE, 2)), rows[..., 5:8], further], -1)


@pytest.mark.parametrize("kind", TASKS)
@pytest.mark.parametrize("family", ["yolov8", "yolo11"])
def test_the_decoded_rows(family, kind):
    net, (values, x) = imported(f"{family}-{kind}"), recorded(f"{family}-{kind}")
    assert net.task == TASKS[kind]
    for rows in (net(x), darknet.Engine(net)(x)):
        assert_near(as_upstream(rows, net), values["decoded"], 1e-3)
    if kind == "seg":
        assert_near(darknet.Engine(net).heads(x)[-1], values["prototypes"], 1e-3)


@pytest.mark.parametrize("kind", TASKS)
def test_the_best_rows_of_yolo26(kind):
    net, (values, x) = imported(f"yolo26-{kind}"), recorded(f"yolo26-{kind}")
    for rows, top in zip(as_upstream(darknet.Engine(net)(x), net), values["one2one_top"][:, :40], strict=True):
        boxes = (
            top[:, :4] if kind == "obb" else torch.cat([(top[:, :2] + top[:, 2:4]) / 2, top[:, 2:4] - top[:, :2]], 1)
        )
        own = rows[torch.cdist(boxes, rows[:, :4]).argmin(1)]
        assert_near(own[:, :4], boxes, 1e-3)
        assert_near(own.gather(1, 4 + top[:, 5:6].long()), top[:, 4:5], 1e-3)
        assert_near(own[:, 7:], top[:, 6:], 1e-3)
    if kind == "seg":
        assert_near(darknet.Engine(net).heads(x)[-1], values["prototypes"], 1e-3)


def test_the_import_of_yolo26_says_what_it_leaves_out():
    with pytest.warns(darknet.DarknetWarning, match="left out"):
        darknet.import_model(RECORDS / "yolo26-pose-small.pt")


@pytest.mark.parametrize("family", ["yolov8", "yolo11"])
def test_classifiers(family):
    net, (values, x) = imported(f"{family}-cls"), recorded(f"{family}-cls")
    assert_near(net(x), values["probabilities"], 1e-3)
    assert darknet.Classifier(RECORDS / f"{family}-cls-small.pt").predict(SHARED / "images/dog.jpg").shape == (3,)


@pytest.mark.parametrize("family", ["yolov8", "yolo11"])
def test_the_rotated_nms_of_an_import(family):
    net, (values, x) = imported(f"{family}-obb"), recorded(f"{family}-obb")
    pipeline = darknet.Detector(net, size=(96, 64)).pipeline
    found = pipeline.candidates(
        [HeadRows(net.task_branch.levels[0], net(x)[0].detach().numpy())],
        (96, 64),
        0.25,
        lambda head: head.decoder.scores(head.rows, 0.5),
    )
    assert pipeline.results(found, 0.7).box_id.tolist() == values["kept"].tolist()


@pytest.mark.parametrize("kind", TASKS)
def test_the_losses_and_their_gradients(kind, monkeypatch):
    net, (values, _) = imported(f"yolo11-{kind}"), recorded(f"yolo11-{kind}")
    (head,), branch, labels = net.head_layers, net.task_branch, values["labels"]
    points = values[{"seg": "polygons", "pose": "keypoints", "obb": "corners"}[kind]]
    points = points if kind == "pose" else torch.cat([points, torch.ones_like(points[..., :1])], -1)
    rows = torch.cat([labels[:, 2:6], labels[:, 1:2], points.flatten(1)], 1)
    by_picture = [rows[labels[:, 0] == picture] for picture in range(len(values["raw_0"]))]
    truth = torch.nn.utils.rnn.pad_sequence(by_picture, batch_first=True).float()
    if kind == "seg":  # upstream's targets are coarser than ours
        firsts = torch.tensor([0, *map(len, by_picture[:-1])]).cumsum(0)[:, None, None]
        monkeypatch.setattr(
            "darknet.nn.heads.masks.owners_of",
            lambda *_: torch.where(values["owners"] < 0, -1, values["owners"] - firsts),
        )
    own_channels = 4 * head.opt.bins + 3
    inputs = {
        head: [values[f"raw_{level}"][:, :own_channels] for level in range(3)],
        branch: [
            *(values[f"raw_{level}"][:, own_channels:] for level in range(3)),
            *[values.get("prototypes")] * (kind == "seg"),
        ],
    }
    for layer, maps in inputs.items():
        layer.input_shapes = [Shape(*x.shape[1:]) for x in maps]
    costs = measure_losses({layer: layer.forward(*maps) for layer, maps in inputs.items()}, Target(truth, (96, 64), 0))
    names = ["box", "cls", "dfl", *{"seg": ["mask"], "pose": ["keypoints", "visibility"], "obb": ["angle"]}[kind]]
    parts = [float(part) / len(truth) for part in (*head.loss_parts, *branch.loss_parts)]
    assert parts == pytest.approx([float(values[f"loss_{name}"]) for name in names], rel=1e-3)
    assert float(sum(costs.values())) == pytest.approx(float(values["loss"]), rel=1e-3)
    for level, deltas in enumerate(zip(head.own_deltas, branch.own_deltas, strict=False)):
        assert_near(-torch.cat(deltas, 1), expected := values[f"grad_raw_{level}"], 1e-3, typical=expected.abs().max())
    if kind == "seg":
        assert_near(-branch.own_deltas[-1], values["grad_prototypes"], 1e-3)


@pytest.mark.parametrize("kind", ["seg", "pose"])
def test_the_released_models_on_real_pictures(kind):
    rle = pytest.importorskip("pycocotools.mask")
    detector = darknet.Detector(SHARED / f"models/yolo11n-{kind}.pt")
    for picture, record in json.loads((RECORDS / f"yolo11n-{kind}-predict.json").read_text()).items():
        found, expected = detector.detect(SHARED / "images" / picture), record["detections"]
        assert found.class_id.tolist() == [own["class_id"] for own in expected]
        assert found.xyxy == pytest.approx(np.reshape([own["xyxy"] for own in expected], (-1, 4)), abs=0.5)
        if kind == "pose":
            assert found.keypoints == pytest.approx(
                np.reshape([own["keypoints"] for own in expected], (-1, 17, 3)), abs=0.1
            )
            continue
        for mask, own in zip(found.masks, expected, strict=True):
            theirs = rle.decode(own["mask"] | {"counts": own["mask"]["counts"].encode()}) > 0
            assert (mask != theirs).sum() <= 4 + 0.02 * theirs.sum(), picture
