import numpy as np
import pytest
import torch
from support import DETECTOR, DEVICES, assert_near, randomise

import darknet
from darknet.runtime.library import built_variants

pytest.importorskip("cv2")
from darknet.infer.device_selection import Thresholds, select_on_device
from darknet.infer.suppression import suppress
from darknet.media.preprocess import Fit, network_input
from darknet.metrics.average_precision import Tally

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("fit", [Fit("stretch"), Fit("letterbox"), Fit("letterbox", 0.3, as_opencv=True)])
@pytest.mark.parametrize(("h", "w"), [(1, 1), (2, 3), (1, 300), (115, 40), (48, 64), (720, 1280)])
def test_the_resize_kernel_equals_torch(h, w, fit):
    arguments = RNG.integers(0, 256, (h, w, 3), np.uint8), darknet.Shape(3, 48, 64), fit, torch.device("cpu")
    for kernels in built_variants().values():
        assert_near(network_input(*arguments, kernels), network_input(*arguments, None), 2e-4)


@pytest.mark.parametrize("measure", [("iou", 1), ("diou", 0.6), ("diou", 1.0)])
def test_the_nms_kernel_equals_torch(measure):
    boxes, scores = RNG.uniform(0.1, 0.6, (1500, 4)).astype("f"), RNG.random(1500, "f")
    arguments = boxes, scores, RNG.integers(2, size=1500), 0.45, measure
    expected = suppress(*arguments, None)
    assert 20 < len(expected) < 1000
    assert suppress(*arguments, built_variants()["base"]).tolist() == expected.tolist()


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


@pytest.mark.parametrize("thresh", [0.0, 0.3])
@pytest.mark.parametrize("new_coords", [0, 1])
def test_the_decoding_kernel_equals_torch(build, new_coords, thresh):
    head = f"[yolo] classes=3 num=3 anchors=9,7,5,8,3,4 scale_x_y=1.3 new_coords={new_coords}"
    last = f"size=3 activation={'logistic' if new_coords else 'linear'}"
    heads = f"[conv] filters=16 {last} {head} mask=2,0 [conv] filters=8 {last} {head} mask=1"
    detector = darknet.Detector(randomise(build(f"[net] width=50 height=30 channels=3 {heads}")))
    picture = RNG.integers(0, 256, (30, 50, 3), np.uint8)
    native, detector._native_heads = detector._scored(detector._run(picture), (50, 30), thresh), None
    expected = detector._scored(detector._run(picture), (50, 30), thresh)
    assert native.class_id.tolist() == expected.class_id.tolist() != []
    assert np.array_equal(np.diff(native.box_id) > 0, np.diff(expected.box_id) > 0)
    assert_near(native.xywh, expected.xywh, 1e-6)
    assert_near(native.confidence, expected.confidence, 1e-6)


def test_device_selection_needs_no_host_and_owns_up_to_a_crowd(build):
    detector = darknet.Detector(randomise(build(DETECTOR.replace("stride=8", "stride=1"))))
    inputs = detector._run(RNG.integers(0, 256, (32, 32, 3), np.uint8))
    assert detector._selected_on_device(inputs, (32, 32), 0.001, 0.5, 0.45) is None
    assert len(detector._selected_on_device(inputs, (32, 32), 0.999, 0.5, 0.45)) == 0
    heads, share = detector.net.to("meta")._heads, torch.ones(2, device="meta")
    table = select_on_device(heads, [inputs[0].to("meta")], (32, 32), share, Thresholds(0.2, 0.5, 0.45))
    assert (table.device.type, table.shape) == ("meta", (1024, 9))


def test_device_selection_keeps_box_numbers_whole_for_a_network_of_halves(build):
    heads = build(DETECTOR).to(torch.bfloat16)._heads
    x = torch.full((1, 7, 32, 32), -9.0, dtype=torch.bfloat16)
    x[0, 4:6, 31, 29] = 9
    table = select_on_device(heads, [x], (32, 32), torch.ones(2), Thresholds(0.2, 0.5, 0.45))
    assert table[0, 6].item() == 31 * 32 + 29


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
    found = darknet.Detections(places, np.array([0.9, 0.8, 0.7, 0.2], "f"), np.zeros(4, int), np.arange(4), (1, 1))
    tally = Tally(2, 0.5)
    tally.add(found, np.array([[x, 0.5, 0.1, 0.1, 0] for x in (0.1, 0.3, 0.5)], np.float32), difficult)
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
