"""YOLOv5 as a cfg network: the stock cfgs, the importer, the loss, and the way back to C Darknet."""

import copy
import json
import os
import re
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
import yolov5_checkpoints as upstream
from support import DEVICES, SHARED, assert_near, needs_shared, randomise, with_full_padding

import darknet
from darknet.nn.layers.loss_layer import Target

RECORDED = SHARED / "conformance/yolov5"
SMALL = "[net] width=32 height=32 channels=3 batch=2 {} [conv] batch_normalize=1 filters=8 size=3 stride=4 pad=1"
HEAD = "[conv] filters=14 activation={} [yolo] num=2 anchors=6,8,20,14 classes=2 loss=yolov5 {}"


@pytest.mark.parametrize(
    ("size", "parameters", "gflops"),
    [
        ("n", 1872157, 4.47),
        ("s", 7235389, 16.43),
        ("m", 21190557, 48.87),
        ("l", 46563709, 108.99),
        ("x", 86749405, 205.45),
    ],
)
def test_the_stock_cfgs_have_upstreams_sizes(size, parameters, gflops):
    with torch.device("meta"):
        rows = darknet.summarise(darknet.parse_network_cfg(f"yolov5{size}"))
    assert sum(row.parameters for row in rows) == parameters
    assert round(sum(row.flops for row in rows if row.layer.kind == "convolutional") / 1e9, 2) == gflops


@pytest.fixture(scope="module")
def real():
    return darknet.import_model(SHARED / "models/yolov5n.pt")


@needs_shared
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.usefixtures("exact_training")
def test_the_published_model_gives_the_recorded_heads_rows_loss_and_gradient(real, device):
    data, net = np.load(RECORDED / "yolov5n.npz"), copy.deepcopy(real).to(device)
    x, engine = torch.from_numpy(data["rgb_uint8"]).to(device) / 255, darknet.Engine(net)
    assert [layer.opt for layer in net.layers] == [layer.opt for layer in darknet.parse_network_cfg("yolov5n").layers]
    rows = engine(x).cpu()
    assert_near(rows[..., :4] * torch.tensor([128, 96] * 2), data["decoded"][..., :4])
    assert_near(rows[..., 4:], data["decoded"][..., 4:])
    truth, total = torch.zeros(2, len(data["labels"]), 5), 0
    for picture in range(2):
        own = torch.from_numpy(data["labels"][data["labels"][:, 0] == picture])
        truth[picture, : len(own)] = own[:, [2, 3, 4, 5, 1]]
    for index, (head, p) in enumerate(zip(net.head_layers, engine.heads(x), strict=True)):
        raw, gradient = (
            torch.from_numpy(data[f"{name}_{index}"]).permute(0, 1, 4, 2, 3).flatten(1, 2)
            for name in ("raw", "grad_raw")
        )
        assert_near(p.double().logit(), raw, 1e-3)
        delta, cost = head.loss(head.forward(p), Target(truth.to(device), (128, 96), 0))
        assert_near(-delta * p * (1 - p), gradient, 1e-3)
        total += float(cost)
    assert total == pytest.approx(data["loss"].item(), rel=1e-4)


@needs_shared
@pytest.mark.parametrize("device", DEVICES)
def test_the_published_model_gives_the_recorded_detections(real, device):
    detector = with_full_padding(copy.deepcopy(real).to(device))
    for name, expected in json.loads((RECORDED / "detections.json").read_text()).items():
        found = detector.detect(SHARED / "images" / name)
        assert [detector.names[label] for label in found.class_id] == [one["name"] for one in expected]
        assert np.allclose(found.confidence, [one["score"] for one in expected], atol=1e-3)
        assert np.allclose(found.xyxy, [one["xyxy"] for one in expected], atol=0.1)


@needs_shared
@pytest.mark.sweep
def test_the_published_model_scores_as_upstream(cli):
    cli("import -out v5", SHARED / "models/yolov5n.pt")
    out = cli("detector map v5.cfg v5.weights", SHARED / "datasets/coco-val/coco.data").out
    assert np.allclose(
        [float(n) for n in re.search(r"AP50:95 = (\S+), AP50 = (\S+),", out).groups()], [0.306, 0.485], atol=0.015
    )


@pytest.mark.parametrize("focus", [True, False])
def test_checkpoints_of_both_generations_with_other_sizes_classes_and_anchors(cli, focus):
    model = upstream.lively(upstream.Model(focus, ["a b", "c"] if focus else {1: "c", 0: "a b"}))
    x = torch.rand(1, 3, 64, 96)
    expected, notes = model(x), {"best_fitness": np.array([0.5]), "last": np.float64(1), "opt": {"data": Path("x")}}
    stale = upstream.Model(focus, ["x"])
    upstream.save(notes | ({"model": model} if focus else {"model": stale, "ema": model.half()}), "best.pt")
    cli("import best.pt")
    detector = darknet.Detector("best.cfg", "best.weights")
    for own, raw in zip(darknet.Engine(detector.model.network()).heads(x), expected, strict=True):
        assert_near(own.logit(), raw, 1e-3)
    assert (detector.names, detector.model.network().head_layers[2].anchors[-1].tolist()) == (
        ["a b", "c"],
        [559.5, 489],
    )
    assert "pass -overwrite" in cli("import best.pt", fails=True).err


@pytest.mark.parametrize("pickler", ["pickle", "dill"])
def test_an_import_keeps_its_training_size_however_it_was_pickled(cli, monkeypatch, pickler):
    monkeypatch.setitem(import_module("dill").settings, "byref", True)  # as for the classes of an installed package
    monkeypatch.setattr(torch, "save", partial(torch.save, pickle_module=import_module(pickler)))
    upstream.save({"model": upstream.lively(upstream.Model(False, ["a"])), "opt": {"imgsz": 400}}, "best.pt")
    cli("import best.pt")
    assert darknet.parse_network_cfg("best.cfg").input_shape == (3, 416, 416)


class Planted:
    def __reduce__(self):
        return os.mkdir, ("planted",)


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}])
def test_a_pickle_that_asks_for_anything_else_is_refused_by_name(cli, options):
    torch.save({"model": Planted()}, "bad.pt", **options)
    assert re.search(r"bad.pt: refused: this file asks for \w+\.mkdir", cli("import bad.pt", fails=True).err)
    assert os.listdir() == ["bad.pt"]  # noqa: PTH208


def test_other_files_get_a_clear_error(cli):
    model = upstream.Model(False, ["a"])
    model.model[1].conv.weight.data[0] = torch.nan
    upstream.save({"model": model}, "nan.pt")
    torch.save({"a": torch.ones(1)}, "other.pt")
    Path("cut.pt").write_bytes(Path("nan.pt").read_bytes()[:5000])
    del model.yaml
    upstream.save({"model": model}, "bare.pt")
    faults = {
        "nan": "model.1.conv.weight holds NaN",
        "other": "neither a YOLO network",
        "cut": "damaged",
        "bare": "not laid out",
        "no": "not found",
    }
    for name, message in faults.items():
        assert message in cli(f"import {name}.pt", fails=True).err


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("activation", "keys"),
    [
        ("logistic", "new_coords=1 scale_x_y=2"),
        ("linear", "scale_x_y=1.5 fl_gamma=1.5 cls_pw=2 obj_pw=3 label_smooth_eps=.1"),
    ],
)
def test_the_deltas_are_the_losss_gradient_on_any_yolo_layer(build, monkeypatch, device, activation, keys):
    head = build(f"{SMALL.format('')} {HEAD.format(activation, keys)} balance=2").layers[2].to(device).double()
    truth = torch.tensor([[[0.3, 0.39, 0.2, 0.3, 1], [0.8, 0.6, 0.5, 0.4, 0]], [[0.0] * 5] * 2], device=device).double()
    z, direction = torch.randn(2, 2, 14, 8, 8, device=device).double()

    def loss(z):
        p = z.sigmoid() if activation == "logistic" else z
        delta, cost = head.loss(head.forward(p), Target(truth, (32, 32), 0))
        return -delta * (p * (1 - p) if activation == "logistic" else 1), cost

    for fields in ([4, 5, 6], [0, 1], [2, 3]):
        if fields[0] < 4:  # the loss holds CIoU's weight and the objectness target constant; a difference cannot
            monkeypatch.setattr(torch.Tensor, "detach", lambda tensor: tensor)
            object.__setattr__(head.opt, "obj_gain", 0)
        step = direction * torch.isin(torch.arange(14) % 7, torch.tensor(fields)).to(z)[:, None, None]
        slope = (loss(z + 1e-6 * step)[1] - loss(z - 1e-6 * step)[1]) / 2e-6
        assert (loss(z)[0] * step).sum().item() == pytest.approx(slope.item(), rel=1e-5)


def test_the_loss_survives_saturation_no_truth_and_a_device_without_values(build):
    net = build(f"{SMALL.format('')} {HEAD.format('logistic', 'new_coords=1 scale_x_y=2')}")
    x, truth = torch.rand(2, 3, 32, 32), torch.tensor([[[0.5, 0.5, 0.3, 0.3, 1]]] * 2)
    for bias in (-200, 200, 0):
        net.layers[1].affine.biases.data.fill_(bias)
        assert np.isfinite([net.train_step(x, truth), net.train_step(x, 0 * truth)]).all()
        assert all(p.isfinite().all() for p in net.parameters())
    delta, _ = (
        net.layers[2].to("meta").loss(torch.empty(2, 14, 8, 8, device="meta"), Target(truth.to("meta"), (32, 32), 0))
    )
    assert delta.is_meta


@pytest.mark.usefixtures("project")
def test_the_gains_follow_the_size_the_classes_and_yolov5s_hyp_names(cli):
    Path("h.yaml").write_text("box: 0.1\nobj: 2.0\n")
    cli("detector new obj.data yolov5n -size 64 -out plain")
    cli("detector new obj.data yolov5n -size 64 -hyp h.yaml -out tuned")
    for name, factor in (("plain", 1), ("tuned", 2)):
        opt = darknet.parse_network_cfg(f"{name}.cfg").head_layers[0].opt
        assert (opt.box_gain, opt.obj_gain, opt.cls_gain) == pytest.approx((0.05 * factor, 0.01 * factor, 0.0125))


@pytest.mark.parametrize("dialect", ["alexeyab", "pjreddie"])
def test_the_export_for_c_darknet_has_none_of_our_keys_and_the_same_boxes(cli, build, dialect):
    keys = "bn_eps=.1 bn_momentum=.5 interpolation=opencv policy=linear"
    net = randomise(build(f"{SMALL.format(keys)} {HEAD.format('linear', 'best_class=1')}", dialect))
    x, start = torch.rand(2, 3, 32, 32), net.layers[0].affine.rolling_mean.clone()
    mean = torch.nn.functional.conv2d(x, net.layers[0].weights, None, 4, 1).mean((0, 2, 3))
    net(x)
    assert_near(net.layers[0].affine.rolling_mean, (start + mean) / 2)
    net.save_weights("net.weights")
    assert (
        "has no best_class, interpolation" in cli(f"export net.cfg net.weights -format darknet -dialect {dialect}").err
    )
    assert not re.search("bn_|loss|linear\n\n\\[conv|interpolation|policy=linear", Path("net-darknet.cfg").read_text())
    plain = darknet.parse_network_cfg("net-darknet.cfg", dialect).eval()
    plain.load_weights("net-darknet.weights")
    assert_near(plain(x), net.eval()(x), 1e-5)
    plain.load_weights("net.weights")
    assert not torch.allclose(plain(x), net(x), atol=1e-3)


@pytest.mark.usefixtures("project")
def test_heads_start_at_upstreams_priors_and_a_single_class_as_certain(cli):
    net = darknet.parse_network_cfg("yolov5n")
    entries = net.layers[net.head_layers[1].index - 1].affine.biases.view(3, 85)
    assert entries[:, 4:6].exp().tolist() == [pytest.approx([8 / 40**2, 0.6 / 79], rel=1e-4)] * 3
    net.save_weights("v5.weights")
    Path("obj.data").write_text("train = list.txt\nnames = one.names\n")
    Path("one.names").write_text("person\n")
    for name in "bd":
        Path(f"d/{name}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    cli("detector new obj.data yolov5n v5.weights -size 64 -out fitted")
    fitted = darknet.Detector("fitted.cfg", "fitted.weights", device="cpu").model.network()
    assert (bool(fitted(torch.rand(1, 3, 64, 64))[..., 5].min() > 0.999), fitted.options.freeze) == (True, 10)
    cli("detector new obj.data fitted.cfg -out scratch")
    assert darknet.parse_network_cfg("scratch.cfg").options.freeze == 0
