"""Pictures that are cut off, deeper than a byte, grey, or of four channels, through every interface."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support import DETECTOR, assert_near, cfg_text, randomise
from video_support import write_video

import darknet
from darknet.media.pictures import read_picture

RNG = np.random.default_rng(0)
GREY = RNG.integers(256, size=(32, 32), dtype=np.uint8)
GREY[0, :8], GREY[1, :8] = 0, 255


def detector_of(build, keys="", channels=3):
    return darknet.Detector(
        randomise(build(DETECTOR.replace("channels=3", f"channels={channels} {keys}"))), device="cpu"
    )


@pytest.mark.parametrize("progressive", [0, 1])
def test_a_jpeg_that_lacks_its_last_bytes_is_read(progressive):
    smooth = cv2.resize(GREY, (320, 320))
    data = cv2.imencode(".jpg", smooth, [cv2.IMWRITE_JPEG_PROGRESSIVE, progressive])[1].tobytes()
    for lost in (1, 2, 300):
        Path("cut.jpg").write_bytes(data[:-lost])
        with pytest.warns(darknet.DarknetWarning, match="cut.jpg: this JPEG lacks its last bytes"):
            assert np.abs(read_picture("cut.jpg")[:300, :, 0] - smooth[:300].astype(int)).mean() < 3
    Path("cut.jpg").write_bytes(data[: 700 if not progressive else 150])
    with pytest.raises(darknet.DarknetError, match="damaged"):
        read_picture("cut.jpg")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("thermal.tiff", GREY.astype(np.uint16) + 7000),
        ("twelve.png", np.dstack([GREY.astype(np.uint16) * 16] * 3)),
        ("kelvin.tiff", GREY / np.float32(8) + 280),
        ("signed.tiff", GREY.astype(np.int16) - 100),
    ],
)
def test_a_narrow_range_keeps_its_contrast_by_default_and_with_the_advice(cli, build, name, values):
    Path("set").mkdir()
    cv2.imwrite(path := f"set/{name}", values)
    Path(path).with_suffix(".txt").write_text("0 0.5 0.5 0.5 0.5\n")
    expected = detector_of(build).detect(GREY, 0.05).confidence
    (fixed,) = re.findall(r"value_range=\S+", cli("check set").out)
    for advice in ("", fixed, "value_range=auto"):
        detector = detector_of(build, advice)
        darknet.export_engine(detector.model.network(), "m.dkengine")
        darknet.export_onnx(detector.model.network(), "m.onnx", preprocess=True)
        for own in (detector, darknet.Detector("m.dkengine"), darknet.Detector("m.onnx")):
            for picture in (path, values) if advice or values.dtype == np.uint16 else (path,):
                assert_near(own.detect(picture, 0.05).confidence, expected)
        said = cli("check set net.cfg").out + cli("detector train set net.cfg -cache").err
        assert ("stretched" in said) == (not advice)
    with pytest.raises(darknet.DarknetError, match="must be auto, or LOW,HIGH"):
        detector_of(build, "value_range=9,1")


def test_pictures_that_use_their_whole_range_need_no_key(recwarn):
    for name, values in (("a.png", GREY.astype(np.uint16) * 257), ("a.tiff", GREY / np.float32(255))):
        cv2.imwrite(name, values)
        assert np.array_equal(read_picture(name), np.dstack([GREY] * 3))
    assert not recwarn.list


@pytest.mark.parametrize("kernels", ["", "torch"])
@pytest.mark.parametrize("channels", [1, 4])
def test_other_channel_counts_reach_the_network_in_darknets_order(build, monkeypatch, kernels, channels):
    monkeypatch.setenv("DARKNET_KERNELS", kernels)
    in_order = RNG.integers(256, size=(32, 32, channels), dtype=np.uint8)
    cv2.imwrite("a.png", stored := in_order[:, :, [2, 1, 0, 3] if channels == 4 else [0]])
    detector = detector_of(build, channels=channels)
    rows = detector.model.network().eval()(torch.from_numpy(in_order).permute(2, 0, 1)[None] / 255)[0].detach()
    expected = (rows[:, 4:5] * rows[:, 5:]).flatten().sort(descending=True).values
    detector.model.network().save_weights("net.weights")
    darknet.export_engine(detector.model.network(), "m.dkengine")
    darknet.export_onnx(detector.model.network(), "plain.onnx")
    darknet.export_onnx(detector.model.network(), "whole.onnx", preprocess=True)
    for own in (detector, *map(darknet.Detector, ("m.dkengine", "plain.onnx", "whole.onnx"))):
        for picture in ("a.png", stored):
            assert_near(own.detect(picture, 0, nms=0).confidence, expected)
    handle, image = darknet.load_net("net.cfg", "net.weights"), darknet.load_image("a.png", 0, 0, max(channels, 3))
    best = max(float(score) for _, score, _ in darknet.detect_image(handle, "ab", image, 0.01))
    assert best == pytest.approx(100 * expected[0].item(), abs=0.01)


@pytest.mark.parametrize(
    "keys", ["mosaic=1 hue=.1 saturation=1.5 blur=1 gaussian_noise=9", "augment=yolov5 mixup_share=1"]
)
@pytest.mark.parametrize("channels", [1, 4])
def test_other_channel_counts_in_the_commands(cli, project, channels, keys):
    for name in "abc":  # the fourth has no fourth channel
        cv2.imwrite(f"d/{name}.png", RNG.integers(256, size=(40, 50, 4), dtype=np.uint8))
    Path("m.cfg").write_text(cfg_text(DETECTOR.replace("channels=3", f"channels={channels} {keys}")))
    write_video("clip.mp4", [np.dstack([GREY] * 3)], [0])
    assert ("no fourth channel" in cli("check obj.data m.cfg").out) == (channels == 4)
    cli("detector train obj.data m.cfg -map -show_imgs")
    for line in (
        "test {} d -augment",
        "map {}",
        "valid {}",
        "recall {}",
        "demo {} clip.mp4 -dont_show -out_filename o.mp4",
    ):
        cli(f"detector {line.format('obj.data m.cfg out/m_final.weights')}")
    for name in "abcd":
        Path(f"kinds/{name in 'ab'}").mkdir(parents=True, exist_ok=True)
        Path(f"d/{name}.png").rename(f"kinds/{name in 'ab'}/{name}.png")
    classifier = (
        f"[net] width=8 height=8 channels={channels} batch=2 max_batches=2 hue=.1 [connected] output=2 [softmax]"
    )
    Path("c.cfg").write_text(cfg_text(classifier))
    cli("classifier train kinds c.cfg -topk")
    assert "True: " in cli("classifier predict kinds c.cfg backup/c_final.weights kinds/True/a.png").out
