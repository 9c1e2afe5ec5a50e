"""No result comes from stale weights, a damaged file or a check that could not fail."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from support import DETECTOR, assert_near, model, needs_shared, randomise

import darknet
from darknet.export import checks
from darknet.graph.stages import Resize
from darknet.infer.calibration import calibration_pictures
from darknet.media.levels import as_bytes

RNG = np.random.default_rng(0)
PICTURE = RNG.integers(256, size=(32, 32, 3), dtype=np.uint8)
WRITES = {
    "one value through .data": lambda layer: layer.weights.data[2, 1, 0, 0].add_(5),
    "through NumPy": lambda layer: layer.weights.detach().numpy().__setitem__((1, 0, 1, 1), 9),
    "two values swapped": lambda layer: layer.affine.biases.data.copy_(layer.affine.biases.data[[1, 0, 2, 3]]),
    "a statistic": lambda layer: layer.affine.rolling_mean.data[3:].add_(1),
    "other storage": lambda layer: setattr(layer.weights, "data", layer.weights.data * 2),
    "a transposed view": lambda layer: setattr(layer.weights, "data", layer.weights.data.transpose(2, 3)),
}


@pytest.mark.parametrize("has_kernels", [True, False])
@pytest.mark.parametrize("write", WRITES)
def test_an_engine_sees_every_write_unless_it_is_frozen(build, monkeypatch, write, has_kernels):
    if not has_kernels:
        monkeypatch.setattr("darknet.backends.weight_watcher.built_variants", dict)
    net, x = randomise(build(DETECTOR)).eval(), torch.rand(1, 3, 32, 32)
    live, frozen, detector = darknet.Engine(net), darknet.Engine(net, frozen=True), darknet.Detector(net)
    before, found = live(x), detector.detect(PICTURE, 0.01)
    WRITES[write](net.layers[0])
    assert not torch.allclose(before, net(x))
    assert_near(live(x), net(x))
    assert_near(frozen(x), before)
    assert found != detector.detect(PICTURE, 0.01) == darknet.Detector(net).detect(PICTURE, 0.01)


@pytest.mark.usefixtures("project")
def test_a_model_from_files_is_not_watched(monkeypatch):
    monkeypatch.setattr("darknet.backends.engine.WeightWatcher", None)
    assert len(darknet.Detector("m.cfg", "m.weights").detect(PICTURE, 0.01))


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("where", "value", "cause"),
    [(slice(13, 14), -1, "negative variance"), (slice(None), 0, "only zeros"), (slice(50, 51), 1e35, "infinite")],
)
def test_impossible_weights_are_refused(cli, where, value, cause):
    data = bytearray(Path("m.weights").read_bytes())
    np.frombuffer(data, "<f4", offset=20)[where] = value
    Path("m.weights").write_bytes(data)
    assert cause in cli("detect m.cfg m.weights d/a.png", fails=True).err


def test_no_flipped_bit_in_an_onnx_file_goes_unnoticed(build):
    darknet.export_onnx(randomise(build(DETECTOR)), "m.onnx")
    data = Path("m.onnx").read_bytes()
    for place in [*range(0, len(data) - 20, 37), *range(len(data) - 8, len(data))]:
        Path("bad.onnx").write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        with pytest.raises(darknet.DarknetError, match="checksum is wrong"):
            darknet.Detector("bad.onnx")


def test_an_overflow_of_real_float16_stops_the_export(build):
    layers = "[conv] filters=4 activation=linear " * 3
    net = build(f"[net] width=8 height=8 channels=3 {layers}").requires_grad_(False)
    for layer, value in zip(net.layers, (300, 300, 1e-4), strict=True):
        layer.weights.fill_(value)
    darknet.export_onnx(net, "m.onnx")
    with pytest.raises(darknet.DarknetError, match="without half"):
        darknet.export_onnx(net, "half.onnx", half=True)


@pytest.mark.parametrize("count", [3, 110])
def test_int8_is_checked_on_other_pictures_than_it_is_calibrated_on(build, count):
    resize = Resize(build(DETECTOR).input_shape)
    calibration = calibration_pictures(list(RNG.integers(256, size=(count, 16, 16, 3), dtype=np.uint8)), resize)
    checked = {own.tobytes() for own in checks.pictures_beside(calibration)}
    assert len(checked) >= 3
    assert checked.isdisjoint(own.tobytes() for own in calibration.pictures)
    with pytest.raises(darknet.DarknetError, match="blank"):
        calibration_pictures([np.zeros((16, 16, 3), np.uint8)], resize)


def test_a_narrow_16_bit_picture_keeps_its_contrast_by_every_way_in(build):
    import av

    grey = np.repeat(np.arange(256, dtype=np.uint8), 4).reshape(32, 32)
    values, detector = grey.astype(np.uint16) * 4 + 7000, darknet.Detector(randomise(build(DETECTOR)))
    cv2.imwrite("a.png", values)
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=32, pix_fmt="gray16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(values, "gray16le")) + stream.encode(None))
    expected = detector.detect(grey, 0.01)
    for source in ("a.png", Path("a.png").read_bytes(), values, Image.open("a.png")):
        assert detector.detect(source, 0.01) == expected
    assert [found for _, found in detector.stream("a.mkv", 0.01)] == [expected]


def test_stuck_pixels_keep_no_picture_flat_and_small_bright_objects_are_none():
    scene = RNG.integers(20_000, 20_100, (600, 600, 1)).astype(np.uint16)
    stuck, sparse = scene.copy(), scene.copy()
    stuck[:, 7], stuck[:3] = 65535, 0
    sparse[100:105, 100:105] = 60_000
    assert np.array_equal(as_bytes(stuck, "")[3:, 8:], as_bytes(scene, "")[3:, 8:])
    assert (as_bytes(scene, "").std() > 50, np.array_equal(as_bytes(sparse, ""), sparse >> 8)) == (True, True)


@pytest.mark.parametrize("lend", [lambda array: array, lambda array: torch.from_numpy(array).permute(2, 0, 1)])
def test_detect_many_copies_what_it_is_lent(build, lend):
    detector = darknet.Detector(randomise(build(DETECTOR)))
    pictures, buffer = RNG.integers(256, size=(20, 32, 32, 3), dtype=np.uint8), np.empty((32, 32, 3), np.uint8)

    def refilled():
        for picture in pictures:
            buffer[:] = picture
            yield lend(buffer)

    assert list(detector.detect_many(refilled(), 0.01)) == [detector.detect(lend(own), 0.01) for own in pictures]


@pytest.mark.parametrize("name", ["m.dkengine", "m.onnx"])
def test_a_models_own_nms_threshold_is_its_default(build, name):
    net = randomise(build(f"{DETECTOR} nms_thresh=0.05"))
    (darknet.export_onnx if name == "m.onnx" else darknet.export_engine)(net, name)
    for detector in (darknet.Detector(net), darknet.Detector(name)):
        default, own, usual = (len(detector.detect(PICTURE, 0.01, **nms)) for nms in ({}, {"nms": 0.05}, {"nms": 0.45}))
        assert default == own < usual


@needs_shared
def test_the_manuals_trace_of_the_real_yolov4_tiny():
    cfg, weights = model("yolov4-tiny")
    net, x = darknet.parse_network_cfg(cfg), torch.rand(1, 3, 416, 416)
    net.load_weights(weights)
    assert_near(torch.jit.trace(net.eval(), x)(x), net(x))
