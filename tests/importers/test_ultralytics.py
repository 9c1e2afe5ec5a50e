"""YOLOv8, YOLO11, YOLO26 and YOLOv5u, against values recorded from Ultralytics."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from support import SHARED, assert_near, needs_shared, with_full_padding

import darknet
from darknet.common.shape import Shape
from darknet.nn.heads.anchor_free_loss import assign, cells_of, loss_terms
from darknet.nn.layers.loss_layer import Target
from darknet.nn.losses.task_aligned import Truths

pytestmark = needs_shared
RECORDS = SHARED / "conformance/ultralytics"
REAL = ["yolov8n", "yolo11n"]
SMALL = ["yolo26-small", "yolov5u-small", "yolov8-p2-small", "yolo11-c3k-small"]


@cache
def imported(name):
    return darknet.import_model((SHARED / "models" if name in REAL else RECORDS) / f"{name}.pt")


def recorded(name):
    values = {key: torch.from_numpy(value) for key, value in np.load(RECORDS / f"{name}.npz").items()}
    return values, values["rgb_uint8"] / 255


def levels(values, prefix):
    return [values[key] for key in sorted(values) if key.startswith(prefix)]


def close(actual, expected):
    torch.testing.assert_close(actual, expected.to(actual.dtype), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", REAL + SMALL)
def test_head_maps_and_decoded_rows(name):
    net, (values, x) = imported(name), recorded(name)
    head, prefix = net.head_layers[0], "one2one_" if "26" in name else ""
    maps = [*levels(values, "one2one_raw_"), *levels(values, "raw_")]
    outputs, engine = net.layer_outputs(x), darknet.Engine(net)
    for source, expected in zip(head.sources, maps, strict=True):
        close(outputs[source], expected)
    for actual, expected in zip(engine.heads(x), levels(values, f"{prefix}raw_"), strict=True):
        close(actual, expected)
    if not prefix:
        size = torch.tensor([x.shape[3], x.shape[2]] * 2)
        for rows in (net(x), engine(x)):
            close(torch.cat([rows[..., :4] * size, rows[..., 5:]], 2), values["decoded"])
            assert (rows[..., 4] == 1).all()


def test_the_one_to_one_selection():
    net, (values, x) = imported("yolo26-small"), recorded("yolo26-small")
    detector = darknet.Detector(net, size=(x.shape[3], x.shape[2]))
    for picture, top in zip(values["rgb_uint8"], values["one2one_top"], strict=True):
        found = detector.detect(picture, 0)
        close(torch.from_numpy(found.confidence), top[:, 4])
        edges = top[:, :4].clamp_min(0).minimum(torch.tensor(found.size * 2))
        is_same = torch.cdist(torch.from_numpy(found.xyxy), edges, torch.inf) < 0.01
        assert (is_same & (torch.from_numpy(found.class_id)[:, None] == top[:, 5])).any(
            1
        ).sum() >= 299  # ties at the end


def truth_of(labels):
    lists = [labels[labels[:, 0] == picture][:, [2, 3, 4, 5, 1]] for picture in range(2)]
    return torch.nn.utils.rnn.pad_sequence(lists, batch_first=True).float()


@pytest.mark.parametrize(("name", "prefix"), [("yolov8n", ""), ("yolo26-small", ""), ("yolo26-small", "one2one_")])
def test_assignment_and_loss_terms(name, prefix):
    head, (values, x) = imported(name).head_layers[0], recorded(name)
    maps, truth, size = levels(values, f"{prefix}raw_"), truth_of(values["labels"]), (x.shape[3], x.shape[2])
    entries = torch.cat([own.flatten(2).transpose(1, 2) for own in maps], 1)
    cells = cells_of([(own.shape[3], own.shape[2]) for own in maps], size, entries)
    truths = Truths(truth[..., :4] * torch.tensor(size * 2), truth[..., 4].long(), truth[..., 0] > 0)
    owner, target = assignment = assign(head.decoder, entries, cells, truths, bool(prefix))
    first_rows = torch.tensor([[0], [int((values["labels"][:, 0] == 0).sum())]])
    assert torch.equal(torch.where(target > 0, owner + first_rows, -1), values[f"{prefix}assigned"].long())
    close(target, values[f"{prefix}target_score"])
    terms = loss_terms(head.decoder, entries, cells, truths, assignment)
    close(terms * torch.tensor([7.5, 0.5, 1.5]), values[f"{prefix}loss_box_cls_dfl"])


@pytest.mark.parametrize("name", ["yolov8n", "yolo26-small"])
def test_the_loss_and_its_gradients(name):
    net, (values, x) = imported(name), recorded(name)
    head, maps = net.head_layers[0], [*levels(values, "one2one_raw_"), *levels(values, "raw_")]
    head.input_shapes = [Shape(*own.shape[1:]) for own in maps]
    deltas, cost = head.loss(head(*maps), Target(truth_of(values["labels"]), (x.shape[3], x.shape[2]), 2))
    close(cost, values["loss"])
    for delta, expected in zip(
        deltas, [*levels(values, "one2one_grad_raw_"), *levels(values, "grad_raw_")], strict=True
    ):
        assert_near(-delta, expected, 1e-3, typical=expected.abs().max() / 100)
    with torch.no_grad():
        close(2 * net.loss(x, truth_of(values["labels"])), values["loss"])


@pytest.mark.parametrize("name", REAL)
def test_the_stock_cfg_is_the_imported_one(name):
    def sections(net):
        return [(section.type, section.options) for section in net.sections()]

    assert sections(darknet.parse_network_cfg(name)) == sections(imported(name))


@pytest.mark.parametrize("name", REAL)
def test_the_detections_in_real_pictures(name):
    detector = darknet.Detector(imported(name))
    for picture, expected in json.loads((SHARED / f"conformance/tasks/{name}-predict.json").read_text()).items():
        found = detector.detect(SHARED / "images" / picture, nms=0.7)
        assert list(detector.model.resize.input_size(found.size))[::-1] == expected["input_hw"]
        assert found.class_id.tolist() == [own["class_id"] for own in expected["detections"]]
        assert found.confidence.tolist() == pytest.approx([own["score"] for own in expected["detections"]], abs=1e-3)
        assert found.xyxy == pytest.approx(np.array([own["xyxy"] for own in expected["detections"]]), abs=0.5)


@pytest.mark.parametrize("name", REAL)
def test_the_detections_with_full_padding(name):
    detector = with_full_padding(imported(name))
    for picture, expected in json.loads((RECORDS / f"{name}-detections.json").read_text()).items():
        found = detector.detect(SHARED / "images" / picture, nms=0.7)
        assert found.class_name.tolist() == [own["name"] for own in expected]
        assert found.confidence.tolist() == pytest.approx([own["score"] for own in expected], abs=0.002)
        assert found.xyxy == pytest.approx(np.array([own["xyxy"] for own in expected]), abs=1.5)
