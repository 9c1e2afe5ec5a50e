"""The package against values recorded from the C programs."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import CONFORMANCE, DEVICES, SHARED, assert_near, cases, load_case, model, needs_shared

import darknet
from darknet.backends.protocol import Thresholds
from darknet.backends.torch.program import TorchProgram
from darknet.backends.torch.resize import resize_planes
from darknet.common.shape import input_size
from darknet.graph.decoding import join_rows
from darknet.graph.model_graph import split_off_decoders
from darknet.graph.stages import Resize
from darknet.infer.pipeline import usual_scoring
from darknet.nn.layers.loss_layer import LossLayer, Target
from darknet.nn.lowering import lower_network
from darknet.nn.ops.arrays import TORCH

pytestmark = pytest.mark.usefixtures("quiet")
RATES = json.loads((CONFORMANCE / "learning_rates.json").read_text())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("folder", cases("forward"))
def test_every_layer_and_the_engine(folder, device):
    net, case, data = load_case(folder, device)
    x = torch.from_numpy(data["input"]).to(device)
    with torch.no_grad():
        outputs = net.eval().layer_outputs(x)
        net.reset_state()
        expected = net(x)
    for layer, y in zip(net.layers, outputs, strict=True):
        assert y.shape[1:] == layer.out_shape.dims
        if f"layer_{layer.index}" in data:
            assert_near(y.flatten(1), data[f"layer_{layer.index}"], case["tolerance"], f"layer {layer.index}")
    engine = darknet.Engine(net)
    for _ in range(4):  # CUDA captures on the third call
        net.reset_state()
        actual = engine(x)
        assert actual.shape == expected.shape
        assert_near(actual, expected)


@pytest.mark.parametrize("folder", cases("forward"))
def test_weights_round_trip_byte_for_byte(folder):
    load_case(folder)[0].save_weights("copy.weights")
    assert Path("copy.weights").read_bytes() == (folder / "net.weights").read_bytes()


@pytest.mark.parametrize("folder", cases("forward"))
def test_the_torch_path(folder, monkeypatch):
    monkeypatch.setenv("DARKNET_KERNELS", "torch")
    net, _, data = load_case(folder)
    x = torch.from_numpy(data["input"])
    assert_near(darknet.Engine(load_case(folder)[0])(x), net.eval()(x))


@pytest.mark.parametrize("folder", cases("forward"))
def test_nothing_stays_on_the_host_in_inference(folder):
    net, _, data = load_case(folder)
    x = torch.from_numpy(data["input"])
    expected = net.eval()(x).shape
    graph, decoders = split_off_decoders(lower_network(net, net.input_shape))
    net, x = net.to("meta"), net.as_batch(x).to("meta")
    maps = TorchProgram(graph, x.device, x.dtype, {}, lambda index, inputs: net.layers[index](*inputs))(x)
    rows = [
        op.all_rows(TORCH, y, node.shape, input_size(x.shape))
        for op, y, node in zip(decoders, maps, graph.outputs, strict=False)
    ]
    y = join_rows(TORCH, rows, [op.classes for op in decoders]) if decoders else net.as_result(maps[0])
    assert (y.device.type, y.shape) == ("meta", expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("by_layer", [False, True], ids=["fused", "hooks"])
@pytest.mark.parametrize("folder", cases("train"))
@pytest.mark.usefixtures("exact_training")
def test_training(folder, by_layer, device):
    net, case, data = load_case(folder, device)
    steps = zip(torch.from_numpy(data["inputs"]), torch.from_numpy(data["truths"]), strict=True)
    assert_near([net.train_step(x, truth, by_layer=by_layer) for x, truth in steps], data["costs"], case["tolerance"])
    net.save_weights("own.weights")
    files = (folder / "net.weights", folder / "after.weights", "own.weights")
    before, after, own = (np.fromfile(file, "<f4")[-sum(case["arrays"]) :].astype("f8") for file in files)
    changes = (np.split(values - before, np.cumsum(case["arrays"])[:-1]) for values in (own, after))
    for index, (actual, expected) in enumerate(zip(*changes, strict=True)):
        # The recorded tolerance is a share of the array's largest change.
        assert_near(actual, expected, case["tolerance"], f"array {index}", typical=abs(expected).max())
    assert Path("own.weights").read_bytes()[:20] == (folder / "after.weights").read_bytes()[:20]


@pytest.mark.parametrize("folder", cases("train"))
def test_losses_neither_wait_for_the_device_nor_use_host_tensors(folder):
    net, _, data = load_case(folder, "meta")
    x, truth = (torch.from_numpy(data[key][0]).to("meta") for key in ("inputs", "truths"))
    pairs = [pair for pair in zip(net.layers, net.layer_outputs(x), strict=True) if isinstance(pair[0], LossLayer)]
    assert pairs
    for layer, y in pairs:
        delta, cost = layer.loss(y.detach(), Target(truth, input_size(x.shape), 0))
        assert (delta.device.type, delta.numel(), cost.shape) == ("meta", y.numel(), ())


@pytest.mark.parametrize(("dialect", "schedule"), [(name, one) for name, own in RATES.items() for one in own])
def test_learning_rates(dialect, schedule, build):
    options = " ".join(f"{key}={value}" for key, value in schedule["options"].items())
    net = build(f"[net] inputs=1 {options} [connected]", dialect)
    assert_near([net.learning_rate(n) for n in schedule["iterations"]], schedule["rates"])


def assert_same_detections(found, expected, score_tolerance, box_tolerance, sure=0):
    unmatched = set(range(len(found)))
    for one in expected:
        alike = (found.class_id == one["class"]) & (abs(found.confidence - one["score"]) <= score_tolerance)
        same = unmatched & set(np.flatnonzero(alike & (abs(found.xywh - one["box"]).max(1) <= box_tolerance)))
        assert same or one["score"] < sure, f"missed {one}"
        unmatched -= set(sorted(same)[:1])
    assert all(found.confidence[index] < sure for index in unmatched)


@pytest.mark.parametrize("kernels", ["", "torch"])
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("folder", cases("forward", "boxes.json"))
def test_final_boxes(folder, device, kernels, monkeypatch):
    monkeypatch.setenv("DARKNET_KERNELS", kernels)
    net, _, data = load_case(folder, device)
    recorded = json.loads((folder / "boxes.json").read_text())
    detector = darknet.Detector(net, letter_box=recorded["letterbox"])
    pipeline, x = detector.pipeline, data["input"][:1]
    monkeypatch.setattr(pipeline, "inputs", lambda _: x)
    picture = np.zeros((recorded["picture_height"], recorded["picture_width"], 3), np.uint8)
    results = [detector.detect(picture, recorded["thresh"], nms=recorded["nms"])]
    if kernels or device == "cuda":  # the device's own ways, which CUDA captures at the third call
        size, thresholds = results[0].size, Thresholds(recorded["thresh"], recorded["nms"])
        outputs, share = pipeline.backend.forward(x), pipeline.resize.covered_share(size)
        for _ in range(3):
            chosen = outputs.select_on_device(0, pipeline.nms, thresholds, share)
            chosen = chosen._replace(xywh=pipeline.resize.boxes_in_picture(chosen.xywh, size))
            results.append(darknet.Detections(**chosen._asdict(), size=size))
        candidates = pipeline.candidates(
            outputs.rows_on_device(thresholds.score)[0], size, thresholds.score, usual_scoring()
        )
        results.append(pipeline.results(candidates, thresholds.overlap))
    for result in results:
        assert_same_detections(result, recorded["detections"], recorded["tolerance_abs"], recorded["tolerance_abs"])


@pytest.mark.parametrize(("name", "fit"), [("resize", "stretch"), ("letterbox", "letterbox")])
def test_resizing(name, fit):
    data = np.load(CONFORMANCE / "images.npz")
    numbers = [key.removeprefix("picture_") for key in data if key.startswith("picture_")]
    assert numbers
    for number in numbers:
        expected = data[f"{name}_{number}"]
        picture = torch.from_numpy(data[f"picture_{number}"])[None]
        assert_near(resize_planes(picture, Resize(darknet.Shape(*expected.shape), fit))[0], expected, 1e-5)


@needs_shared
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("file", sorted((CONFORMANCE / "real").glob("*.json")), ids=lambda file: file.stem)
def test_published_weights(file, device):
    recorded = json.loads(file.read_text())
    detector = darknet.Detector(*model(file.stem), device=device)
    for name, expected in recorded["pictures"].items():
        found = detector.detect(SHARED / "images" / name, recorded["thresh"])
        tolerances = recorded["score_tolerance"], recorded["box_tolerance"]
        assert_same_detections(found, expected["detections"], *tolerances, sure=recorded["thresh"] + tolerances[0])
