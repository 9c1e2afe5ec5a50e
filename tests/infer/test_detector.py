import numpy as np
import pytest
import torch
from support import DETECTOR, DEVICES, assert_near, randomise, suppress_on

import darknet
from darknet.common.objects import Objects
from darknet.runtime.library import built_variants

pytest.importorskip("cv2")
from darknet.backends import host
from darknet.backends.protocol import Thresholds
from darknet.backends.torch.nms import BOX_ID, select
from darknet.graph.stages import Nms, Resize
from darknet.metrics.average_precision import Tally

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("how", [("stretch",), ("letterbox",), ("crop",), ("letterbox", 0.3, True), ("crop", 0, True)])
def test_the_resize_kernel_equals_torch(how, channels):
    sizes = (1, 1), (2, 3), (1, 300), (115, 40), (48, 64), (720, 1280)
    pictures = [RNG.integers(0, 256, (h, w, 3), np.uint8) for h, w in sizes]
    op = Resize(darknet.Shape(channels, 48, 64), *how)
    for kernels in built_variants().values():
        assert_near(host.resize(pictures, op, kernels), host.resize(pictures, op, None), 2e-4)


@pytest.mark.parametrize("op", [Nms(), Nms("diou", 0.6), Nms("diou", 1.0)])
def test_the_nms_kernel_equals_torch(op):
    boxes, scores = RNG.uniform(0.1, 0.6, (1500, 4)).astype("f"), RNG.random(1500, "f")
    arguments = boxes, scores, RNG.integers(2, size=1500), 0.45, op
    expected = suppress_on("torch", *arguments)
    assert 20 < len(expected) < 1000
    assert suppress_on("base", *arguments) == expected


@pytest.mark.parametrize("kernels", ["torch", "base"])
def test_nms_follows_a_long_chain_of_overlaps(kernels):
    boxes = np.array([[0.1 * n, 0, 0.4, 1] for n in range(600)], "f")  # each overlaps only its neighbours by over half
    kept = suppress_on(kernels, boxes, -np.arange(600, dtype="f"), np.zeros(600, int), 0.5, Nms())
    assert kept == list(range(0, 600, 2))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("augment", [False, True])
def test_a_batch_gives_what_its_pictures_give_alone(build, device, augment):
    detector = darknet.Detector(randomise(build(DETECTOR)), device=device, letter_box=True, augment=augment)
    pictures = [RNG.integers(0, 256, (20 + 9 * n, 50, 3), np.uint8) for n in range(3)]
    for picture, found in zip(pictures, detector.pipeline.detect(pictures, Thresholds(0.1, 0.45)), strict=True):
        expected = detector.detect(picture, 0.1)
        assert (found.size, found.class_id.tolist()) == (expected.size, expected.class_id.tolist())
        assert_near(np.sort(found.xyxy, 0), np.sort(expected.xyxy, 0))  # near ties may come in either order


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("channels", [1, 3])
def test_arrays_of_any_layout_give_one_result(build, channels, device):
    net = randomise(build(DETECTOR.replace("channels=3", f"channels={channels}")))
    detector, grey = darknet.Detector(net, device=device), RNG.integers(0, 256, (40, 60), np.uint8)
    colour = np.dstack([grey] * 3)
    expected = detector.detect(colour, 0.1)
    assert len(expected) > 2
    assert expected.confidence.tolist() == sorted(expected.confidence, reverse=True)
    for picture in (grey, np.dstack([colour, grey]), colour[:, :, ::-1], np.asfortranarray(colour)):
        assert_near(detector.detect(picture, 0.1).xyxy, expected.xyxy)
    nothing = detector.detect(colour, 1.0)
    assert (nothing.xyxy.shape, nothing.confidence.shape, nothing.class_id.dtype) == ((0, 4), (0,), np.int64)


def test_device_selection_needs_no_host_and_owns_up_to_a_crowd(build, monkeypatch):
    monkeypatch.setenv("DARKNET_KERNELS", "torch")
    pipeline = darknet.Detector(randomise(build(DETECTOR.replace("stride=8", "stride=1")))).pipeline
    outputs = pipeline.backend.forward(pipeline.inputs([RNG.integers(0, 256, (32, 32, 3), np.uint8)]))
    assert outputs.select_on_device(0, Nms(), Thresholds(0.001, 0.45), (1, 1)) is None
    assert len(outputs.select_on_device(0, Nms(), Thresholds(0.999, 0.45), (1, 1)).xywh) == 0
    share, x = torch.ones(2, device="meta"), outputs.maps[0].to("meta")
    (table,) = select(outputs.decoders, (32, 32), Nms(), Thresholds(0.2, 0.45), share, x)
    assert (table.device.type, table.shape) == ("meta", (1024, 9))


def test_device_selection_keeps_box_numbers_whole_for_a_network_of_halves(build):
    decoder = build(DETECTOR).head_layers[0].decoder
    x = torch.full((1, 7, 32, 32), -9.0, dtype=torch.bfloat16)
    x[0, 4:6, 31, 29] = 9
    (table,) = select([decoder], (32, 32), Nms(), Thresholds(0.2, 0.45), torch.ones(2), x)
    assert table[0, BOX_ID].item() == 31 * 32 + 29


@pytest.mark.fault(21)
def test_a_low_score_has_no_hidden_floor(build):
    net = build("[net] width=1 height=1 channels=3 [conv] filters=6 activation=linear [yolo] classes=1 anchors=.5,.25")
    net.layers[0].affine.biases.data.copy_(torch.tensor([0, 0, 0, 0, -2.0, 5]))
    found = darknet.Detector(net, names=["thing"]).detect(np.zeros((40, 80, 3), np.uint8), 0.1)
    assert (found.confidence.tolist(), found.xyxy.tolist()) == ([pytest.approx(0.1184, abs=1e-4)], [[20, 15, 60, 25]])


def test_mistakes_are_explained(build):
    detector = darknet.Detector(build(DETECTOR))
    for picture, words in (("no.jpg", "no.jpg: picture not found"), (np.zeros((4, 4, 3)), "uint8"), (None, "NoneType")):
        with pytest.raises(darknet.DarknetError, match=words):
            detector.detect(picture)
    with pytest.raises(darknet.DarknetError, match="no detector"):
        darknet.Detector(darknet.parse_network_cfg("cifar-small"))
    with pytest.raises(darknet.DarknetError, match="no weights were given"):
        darknet.Detector("net.cfg")
    with pytest.raises(darknet.DarknetError, match="no CUDA device 99"):
        darknet.Detector(build(DETECTOR), device="cuda:99")


def report(points=0, difficult=None):
    """Class 0 has three truths; by score its detections are a hit, its duplicate, a miss and a hit."""
    places = np.array([[x, 0.5, 0.1, 0.1] for x in (0.1, 0.1, 0.9, 0.3)], np.float32)
    found = darknet.Detections(
        places, np.zeros(4, int), confidence=np.array([0.9, 0.8, 0.7, 0.2], "f"), box_id=np.arange(4), size=(1, 1)
    )
    tally = Tally(2, 0.5)
    tally.add(
        found,
        Objects.from_rows([[x, 0.5, 0.1, 0.1, 0] for x in (0.1, 0.3, 0.5)]),
        None if difficult is None else Objects.from_rows(difficult),
    )
    return tally.report(0.25, points)


def test_average_precision_by_hand():
    assert report().ap.tolist() == pytest.approx([(1 + 2 / 4) / 3, 0])
    assert report(11).ap[0] == pytest.approx((4 * 1 + 3 * 2 / 4) / 11)
    assert report(difficult=np.array([[0.9, 0.5, 0.1, 0.1, 0]], "f")).ap[0] == pytest.approx((1 + 2 / 3) / 3)


@pytest.mark.fault(13)
def test_the_report_is_darknets():
    assert report().lines(["a", "b"]) == [
        " detections_count = 4, unique_truth_count = 3  ",
        "class_id = 0, name = a, ap = 50.00%   \t (TP = 1, FP = 2) ",
        "class_id = 1, name = b, ap = 0.00%   \t (TP = 0, FP = 0) ",
        "",
        " for conf_thresh = 0.25, precision = 0.33, recall = 0.33, F1-score = 0.33 ",
        " for conf_thresh = 0.25, TP = 1, FP = 2, FN = 2, average IoU = 33.33 % ",
        "",
        " IoU threshold = 50 %, used Area-Under-Curve for each unique Recall ",
        " mean average precision (mAP@0.50) = 0.250000, or 25.00 % ",
        " mean over the 1 classes that have truths: 50.00 % ",
    ]
