"""rect=1: a letterbox that is padded only to the network's stride."""

import cv2
import numpy as np
import pytest
from support import DETECTOR, assert_near, randomise, seeds

import darknet
from darknet.backends import host
from darknet.common.shape import Shape
from darknet.graph.stages import Resize
from darknet.runtime.library import built_variants

LETTERBOX = DETECTOR.replace("width=32 height=32", "width=128 height=128 letter_box=1")
RECT = LETTERBOX.replace("[net]", "[net] rect=1")


def noise(width, height):
    return np.random.default_rng(width * height).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize(
    ("picture", "expected"), [((256, 144), (128, 96)), ((50, 400), (32, 128)), ((9, 9), (128, 128))]
)
def test_the_input_is_the_least_that_holds_the_picture(build, picture, expected):
    assert darknet.Detector(build(RECT)).pipeline.inputs([noise(*picture)]).shape[:1:-1] == expected
    assert darknet.Detector(build(LETTERBOX)).pipeline.inputs([noise(*picture)]).shape[:1:-1] == (128, 128)
    assert darknet.Detector(build(RECT), letter_box=False).pipeline.inputs([noise(*picture)]).shape[2:] == (128, 128)


def test_the_boxes_are_those_of_a_network_of_that_size(build):
    picture = noise(256, 128)
    found = darknet.Detector(randomise(build(RECT))).detect(picture, 0.3)
    expected = darknet.Detector(randomise(build(LETTERBOX.replace("height=128", "height=64")))).detect(picture, 0.3)
    assert_near(found.xyxy, expected.xyxy)


def test_mixed_sizes_keep_their_order_and_compile_each_shape_once(build):
    detector = darknet.Detector(randomise(build(RECT)), device="cpu")
    pictures = [noise(100 + 13 * n, 400 - 11 * n) for n in range(30)]
    alone = [detector.detect(picture, 0.3) for picture in pictures]
    assert len(detector.model.engine.current.programs) == 7  # the square, and 32, 64 or 96 pixels on either side
    together = detector.pipeline.detect(pictures, detector.pipeline.thresholds(0.3, None, 0.5))
    for found, expected in zip(together, alone, strict=True):
        assert_near(found.xyxy, expected.xyxy)


def test_an_engine_file_stores_it(build):
    darknet.export_engine(net := randomise(build(RECT)), "m.dkengine")
    stored = darknet.Detector("m.dkengine")
    assert stored.model.resize.input_size((256, 128)) == (128, 64)
    assert_near(stored.detect(noise(256, 128), 0.3).xyxy, darknet.Detector(net).detect(noise(256, 128), 0.3).xyxy)


def test_a_network_of_one_size_refuses_it(build):
    net = build(
        "[net] width=64 height=64 channels=3 rect=1 [connected] output=7 [detection] classes=2 side=1 num=1 coords=4"
    )
    with pytest.raises(darknet.DarknetError, match="cannot have rect=1"):
        darknet.Detector(net)


@pytest.mark.parametrize("variant", built_variants())
def test_the_kernels_resize_to_the_bytes_that_opencv_gives(variant):
    for seed in seeds(100):
        width, height, new_width, new_height = np.random.default_rng(seed).integers(2, 90, 4).tolist()
        if seed % 4 == 0:  # OpenCV halves by a method of its own
            width, height = 2 * new_width, 2 * new_height
        picture = noise(width, height)
        (x,) = host.resize(
            [picture], Resize(Shape(3, new_height, new_width), as_opencv=True), built_variants()[variant]
        )
        expected = cv2.resize(picture, (new_width, new_height), interpolation=cv2.INTER_LINEAR)
        assert np.array_equal(np.rint(x * 255), expected.transpose(2, 0, 1)[::-1]), seed
