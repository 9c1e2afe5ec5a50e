"""ONNX export, and running exports. Rows 21, 24 and 25 of the users' faults are here."""

import json
import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    DETECTOR,
    SHARED,
    assert_near,
    cases,
    in_peers,
    load_case,
    model,
    needs_shared,
    randomise,
    with_full_padding,
)

import darknet
from darknet.formats.stock import stock_cfgs
from darknet.infer.load_network import ready_network
from darknet.nn.ops.activations import ACTIVATIONS
from tools.random_networks import random_cfg

pytest.importorskip("onnxruntime")
from darknet.backends.onnx import session as onnx_session
from darknet.media.pictures import read_picture, write_picture

pytestmark = pytest.mark.usefixtures("quiet")
REAL = [
    "yolo-fastest-1.1",
    "yolo-fastest-1.1-xl",
    "yolo-fastest-1.1_body",
    "yolo-lite-voc",
    "yoloface-500k-v2",
    "mobilenetv2-yolov3-nano-voc",
]
WIDE = DETECTOR.replace("width=32", "width=48").replace("stride=8", "stride=4")


def session(path="m.onnx"):
    return onnx_session.open_session(Path(path).read_bytes(), "cpu")


def run(x, path="m.onnx"):
    return session(path).run(None, {"input": np.asarray(x)})


def exported(net, **options):
    darknet.export_onnx(net, "m.onnx", **options)
    return session()


@pytest.mark.parametrize("folder", cases("forward"))
@pytest.mark.sweep(every=2)
def test_every_recorded_case_statically_and_dynamically(folder):
    net, _, data = load_case(folder)
    x = data["input"]
    expected = net.eval()(torch.from_numpy(x)).detach()
    for dynamic in (False, True):  # the second is also checked at another size, by the export itself
        model = exported(net, dynamic=dynamic)
        steps = x.reshape(net.time_steps if model.get_inputs()[1:] else 1, -1, 1, *net.input_shape.dims)
        results = np.empty(steps.shape[:2], object)
        for sequence in range(steps.shape[1]):
            sizes = {
                one.name: one.shape[1:2]
                + [*net.layers[int(one.name.split("_")[1])].out_shape[1:]] * (len(one.shape) > 2)
                for one in model.get_inputs()[1:]
            }
            states = {name: np.zeros((1, *dims), "f4") for name, dims in sizes.items()}
            for step in range(len(steps)):
                results[step, sequence], *rest = model.run(None, {"input": steps[step, sequence], **states})
                states = dict(zip(states, rest, strict=True))
        actual = np.concatenate(list(results.flat))
        assert actual.shape == expected.shape
        assert_near(actual, expected, 1e-3)


@pytest.mark.parametrize("name", stock_cfgs())
@pytest.mark.fault(25)
@pytest.mark.sweep("yolov4-tiny", "yolo-fastest-1.1", "yolov5n", "yolo26n", "char-rnn")
def test_every_stock_cfg(name):
    sections = darknet.read_cfg(name)
    if int(sections.front.options.get("width", 0)) > 96:
        sections.front.options.update(width="96", height="64")
    net = randomise(darknet.parse_network_cfg(sections))
    assert max(darknet.export_onnx(net, "m.onnx").values()) < 1e-3
    Path("m.onnx").unlink()


def test_every_activation_and_random_networks(build):
    cfgs = [f"[net] width=7 height=5 channels=3 [conv] filters=4 activation={name}" for name in ACTIVATIONS]
    for cfg in cfgs + [random_cfg(random.Random(seed), 16) for seed in range(40)]:
        net = randomise(build(cfg)).eval()
        x = 3 * torch.randn(1, *net.input_shape.dims)
        assert_near(exported(net).run(None, {"input": x.numpy()})[0], net(x), what=cfg)


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov2-tiny", "yolov5n"])
def test_dynamic_at_three_sizes_and_two_batches(name):
    sections = darknet.read_cfg(name)
    sections.front.options.update(width="64", height="64")
    net = randomise(darknet.parse_network_cfg(sections)).eval()
    model = exported(net, dynamic=True)
    for x in (torch.rand(n, 3, *sides) for n in (1, 3) for sides in ((32, 32), (96, 160), (128, 64))):
        assert_near(model.run(None, {"input": x.numpy()})[0], net(x))


def test_raw_heads_and_the_metadata(cli):
    randomise(darknet.parse_network_cfg("yolov5n")).save_weights("v.weights")
    cli("export yolov5n v.weights -raw -size 64 -out m")
    facts = {
        key: json.loads(text)
        for key, text in session().get_modelmeta().custom_metadata_map.items()
        if key not in ("cfg", "checksum")
    }
    assert [(y.name, y.shape) for y in session().get_outputs()] == [
        (f"p{n}", [1, 255, 64 >> n, 64 >> n]) for n in (3, 4, 5)
    ]
    assert (facts["strides"], facts["anchors"][2][0], facts["names"][0]) == ([8, 16, 32], [116, 90], "person")
    assert (facts["preprocessing"]["fit"], round(255 * facts["preprocessing"]["fill"])) == ("letterbox", 114)


def assert_same_boxes(found, expected):
    assert found.class_id.tolist() == expected.class_id.tolist() != []
    assert np.allclose(found.confidence, expected.confidence, atol=2e-3)
    assert np.allclose(found.xyxy, expected.xyxy, atol=0.3)


@pytest.mark.parametrize("form", ["", "raw", "nms", "preprocess", "preprocess nms dynamic", "preprocess raw"])
@pytest.mark.parametrize(
    ("net_keys", "head_keys"),
    [("", ""), ("letter_box=1", "best_class=1 clip_boxes=1"), ("", "nms_kind=greedynms new_coords=1 scale_x_y=2")],
)
@pytest.mark.fault(24)
def test_a_detector_gives_the_same_boxes_from_every_form(build, form, net_keys, head_keys):
    cfg = WIDE.replace("[net]", f"[net] {net_keys}").replace("linear", "logistic" if "new" in head_keys else "linear")
    net = randomise(build(f"{cfg} {head_keys}"))
    picture = np.random.default_rng(0).integers(256, size=(50, 41, 3), dtype=np.uint8)
    darknet.export_onnx(net, "m.onnx", names=["a", "é"], thresh=0.1, **dict.fromkeys(form.split(), True))
    detector, expected = darknet.Detector("m.onnx"), darknet.Detector(net).detect(picture, 0.2)
    assert (detector.names, len(expected) < len(darknet.Detector(net).detect(picture, 0.2, nms=0))) == (
        ["a", "é"],
        True,
    )
    if not (net_keys and form == "nms"):  # there the boxes are clipped to the input before they are to the picture
        assert_same_boxes(detector.detect(picture, 0.2), expected)


def test_nms_pads_each_picture_of_a_batch_and_may_find_nothing(build):
    net = randomise(build(WIDE))
    x = torch.rand(2, 3, 32, 48).numpy()
    count, boxes, scores, classes = exported(net, nms=True, dynamic=True, thresh=0.3, max_boxes=200).run(
        None, {"input": x}
    )
    assert (boxes.shape, (scores > 0).sum(1).tolist(), (classes >= 0).sum(1).tolist()) == (
        (2, 200, 4),
        *[count.tolist()] * 2,
    )
    assert np.allclose(run(x[1:])[1][0], boxes[1], atol=1e-3)
    assert exported(net, nms=True, thresh=1).run(None, {"input": x[:1]})[0].tolist() == [0]


@pytest.mark.parametrize("keys", ["channels=3", "channels=1", "channels=3 interpolation=opencv"])
def test_a_classifier_with_its_preprocessing(build, keys):
    net = randomise(build(f"[net] width=12 height=12 {keys} [conv] filters=4 size=3 [connected] output=3 [softmax]"))
    for sides in ((31, 20), (9, 50)):
        picture = np.random.default_rng(0).integers(256, size=(*sides, 3), dtype=np.uint8)
        assert_near(
            exported(net, preprocess=True).run(None, {"input": picture[None]})[0][0],
            darknet.Classifier(net).predict(picture),
            2e-3,
        )


@pytest.mark.fault(21)
def test_no_hidden_floor_on_scores(build):
    net = build("[net] width=1 height=1 channels=3 [conv] filters=6 activation=linear [yolo] classes=1 anchors=1,1")
    net.layers[0].load_state_dict(
        {"weights": torch.zeros(6, 3, 1, 1), "affine.biases": torch.tensor([0, 0, 0, 0, -2, 5])}
    )
    exported(net)
    for source in (net, "m.onnx"):
        assert darknet.Detector(source).detect(np.zeros((4, 4, 3), np.uint8), 0.1).confidence == pytest.approx(
            [0.1184], abs=1e-4
        )


@pytest.mark.usefixtures("project")
@pytest.mark.fault(24)
def test_a_wrong_export_is_not_written(cli, monkeypatch):
    Path("m.onnx").write_text("earlier")
    faults = [
        ("operations._FUNCTIONS", {"leaky": lambda x: x, "linear": lambda x: x}, "network"),
        ("writer.Value.sigmoid", lambda x: x, "decoding"),
        ("nms._kept_by_iou", lambda _, scores, *rest: scores > 0.25, "NMS"),
    ]
    for target, value, stage in faults:
        with monkeypatch.context() as patch:
            patch.setattr(f"darknet.backends.onnx.{target}", value)
            assert f"export's {stage} differs" in cli("export m.cfg m.weights -nms -iou .05 -force", fails=True).err
    assert Path("m.onnx").read_text() == "earlier"


@pytest.mark.usefixtures("project")
def test_the_commands_take_an_onnx_file(cli):
    assert re.search(r"ONNX Runtime: network \d.\de-0[5-9], decoding", cli("export obj.data m.cfg m.weights").out)
    for seed, name in enumerate("abcd"):  # flat pictures give equal scores, whose order is left to rounding
        write_picture(Path(f"d/{name}.png"), np.random.default_rng(seed).integers(0, 256, (64, 96, 3), np.uint8))
    for command, more in (("detector map obj.data", ""), ("detect", "d/a.png -ext_output")):
        results = (
            cli(f"{command} {files} {more}").out.splitlines()[1:]
            for files in ("m.onnx -backend cpu", "m.cfg m.weights -names obj.names" if more else "m.cfg m.weights")
        )
        assert next(results) == next(results)
    for flags, message in (
        ("-backend tensorrt", "tensorrt is not there"),
        ("-half", "only the backend tensorrt"),
        ("-augment", "no augment"),
    ):
        assert message in cli(f"detect m.onnx d/a.png {flags}", fails=True).err
    assert "runs .onnx files" in cli("detect m.cfg m.weights d/a.png -backend cpu", fails=True).err
    assert "pass -overwrite" in cli("export m.cfg m.weights -out .", fails=True).err
    assert "mAP@0.50: " in cli("export obj.data m.cfg m.weights -out n -nms -half").out
    assert "exclude each other" in cli("export m.cfg m.weights -raw -nms -force", fails=True).err
    assert "needs readable pictures" in cli("export m.cfg m.weights -int8 -force", fails=True).err
    Path("m.onnx").write_bytes(Path("m.onnx").read_bytes()[:300])
    assert "cannot load" in cli("detect m.onnx d/a.png", fails=True).err


@pytest.mark.usefixtures("project")
def test_tensorrt_gets_its_options_and_a_provider_that_does_not_start_is_an_error(cli, monkeypatch):
    cli("export m.cfg m.weights -dynamic")
    runtime, asked = sys.modules["onnxruntime"], []
    real = runtime.InferenceSession
    monkeypatch.setattr(runtime, "get_available_providers", lambda: list(onnx_session.PROVIDERS.values()))
    monkeypatch.setattr(
        runtime,
        "InferenceSession",
        lambda data, options, providers, **_: asked.append(providers) or real(data, options, providers[-1:]),
    )
    assert "tensorrt did not start" in cli("detect m.onnx d/a.png -backend tensorrt -half", fails=True).err
    name, options = asked[-1][0]
    assert (name, options["trt_fp16_enable"], options["trt_profile_max_shapes"]) == (
        "TensorrtExecutionProvider",
        True,
        "input:1x3x32x32",
    )
    assert Path(options["trt_engine_cache_path"]).is_dir()


def test_half_and_int8_are_smaller_and_near(cli, project, build):
    net = randomise(
        build(
            WIDE.replace(
                "[convolutional] filters=7", "[conv] filters=64 [conv] filters=64 size=3 pad=1 [conv] filters=7"
            )
        )
    ).eval()
    net.save_weights("net.weights")
    sizes, x = [], torch.from_numpy(read_picture("d/a.png")[::2, ::2, ::-1].transpose(2, 0, 1)[None] / np.float32(255))
    for flag, tolerance in (("", 1e-4), ("-half", 1e-2), ("-int8 d", 0.05)):
        out = cli(f"export net.cfg net.weights -out m.onnx {flag}").out
        assert_near(run(x)[0], net(x), tolerance)
        sizes.append(Path("m.onnx").stat().st_size)
    assert (sizes[1] < 0.6 * sizes[0], sizes[2] < 0.4 * sizes[0], "mAP@0.50: " in out) == (True,) * 3


IN_OPENVINO = """
import sys, numpy as np, openvino
for name in sys.argv[1:]:
    compiled = openvino.Core().compile_model(f"{name}.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.save(f"{name}-openvino.npy", compiled(np.load(f"{name}.npy"))[0])
"""


def real_detector(name):
    net = (
        ready_network(*model(name), None, "cpu") if name in REAL else darknet.import_model(SHARED / f"models/{name}.pt")
    )
    return with_full_padding(net)


@needs_shared
@pytest.mark.fault(23)
def test_the_real_detectors_in_opencv_5_and_openvino():
    import cv2

    picture, expected = read_picture(SHARED / "images/person.jpg"), {}
    for name in [*REAL, "yolov5n"]:
        detector = real_detector(name)
        darknet.export_onnx(detector.model.network(), f"{name}.onnx")
        np.save(f"{name}.npy", x := np.ascontiguousarray(detector.pipeline.inputs([picture])))
        expected[name] = detector.model.engine(torch.from_numpy(x))
        if cv2.__version__ >= "5":
            (net := cv2.dnn.readNetFromONNX(f"{name}.onnx")).setInput(x)
            assert_near(net.forward(), expected[name], 1e-3, name)
    in_peers(IN_OPENVINO, *expected)
    for name, rows in expected.items():
        assert_near(np.load(f"{name}-openvino.npy"), rows, 1e-3, name)


@needs_shared
@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yolo-lite-voc", "yolov5n"])
def test_nms_and_preprocessing_on_real_pictures(name):
    detector = real_detector(name)
    darknet.export_onnx(detector.model.network(), "m.onnx", nms=True, preprocess=name in REAL)
    for picture in (SHARED / "images").glob("[dkp]*.jpg"):
        assert_same_boxes(darknet.Detector("m.onnx").detect(picture), detector.detect(picture))


def test_an_export_carries_its_class_tree(build):
    Path("t.tree").write_text("a -1\nb -1\nc 0\n")
    net = randomise(
        build("[net] width=4 height=4 channels=3 [conv] filters=8 activation=linear [region] classes=3 tree=t.tree")
    )
    darknet.export_onnx(net, "m.onnx")
    Path("t.tree").unlink()
    picture = np.random.default_rng(0).integers(256, size=(4, 4, 3), dtype=np.uint8)
    assert_same_boxes(*(darknet.Detector(source).detect(picture, 0.05) for source in ("m.onnx", net)))
