"""`half` and `int8` as users meet them: in Python, in the commands, and in exported files."""

import itertools
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DETECTOR, SHARED, cfg_text, model, needs_shared, randomise, without_torch

import darknet
from darknet.formats.engine_file import pack_engine, read_engine
from darknet.media.pictures import write_picture
from darknet.runtime.library import active_kernels

WIDE = DETECTOR.replace("32", "64").replace("filters=4", "filters=32")
WIDE = WIDE.replace("[convolutional] filters=7", "[conv] filters=96 size=3 pad=1 activation=leaky [conv] filters=7")
PICTURES = list(np.random.default_rng(0).integers(256, size=(4, 64, 96, 3), dtype=np.uint8))


@pytest.fixture
def net(project, build):
    """It is also the project's m.cfg and m.weights."""
    Path("m.cfg").write_text(cfg_text(WIDE))
    for name, pixels in zip("abcd", PICTURES, strict=True):
        write_picture(Path(f"d/{name}.png"), pixels)
    randomise(net := build(WIDE).eval()).save_weights("m.weights")
    return net


def head(detector):
    return detector.pipeline.backend.forward(detector.pipeline.inputs(PICTURES)).arrays()[0]


def error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - np.asarray(expected)) / np.linalg.norm(expected)


def test_an_int8_engine_takes_other_sizes_follows_the_weights_and_is_pickled(net):
    engine, x = darknet.Engine(net, int8=torch.rand(3, 3, 64, 64)), torch.rand(2, 3, 96, 32)
    assert "int8" in engine.backend
    for seed in range(2):
        randomise(net, seed)
        assert 1e-3 < error(engine.heads(x)[0], darknet.Engine(net).heads(x)[0]) < 0.05
    assert torch.equal(pickle.loads(pickle.dumps(engine))(x), engine(x))


def test_every_kind_of_source_calibrates_alike(net):
    expected = head(darknet.Detector(net, int8=PICTURES))
    assert 1e-3 < error(expected, head(darknet.Detector(net))) < 0.05
    for source in ("d", Path("list.txt"), "obj.data", "d/*.png", ["d/a.png", *PICTURES[1:]], np.stack(PICTURES)):
        assert np.array_equal(head(darknet.Detector("m.cfg", "m.weights", int8=source)), expected), source


@pytest.mark.parametrize("kernels", ["", "base", "torch"])
@pytest.mark.parametrize(
    ("options", "share", "limit"), [({"half": True}, 0.6, 0.01), ({"int8": "d"}, 0.4, 0.05)], ids=str
)
@pytest.mark.usefixtures("quiet")
def test_a_narrow_engine_file_is_smaller_and_runs_on_any_processor(net, monkeypatch, kernels, options, share, limit):
    darknet.export_engine(net, "exact.dkengine")
    darknet.export_engine(net, "narrow.dkengine", **options)
    assert Path("narrow.dkengine").stat().st_size < share * Path("exact.dkengine").stat().st_size
    monkeypatch.setenv("DARKNET_KERNELS", kernels)
    assert 0 < error(*(head(darknet.Detector(f"{name}.dkengine")) for name in ("narrow", "exact"))) < limit
    assert len(darknet.Detector("narrow.dkengine", augment=True, letter_box=True).detect(PICTURES[0], 0.1))


def test_an_engine_file_is_calibrated_without_torch(net):
    darknet.export_engine(net, "m.dkengine")
    script = "import darknet; print(darknet.Detector('m.dkengine', int8='d').detect('d/a.png').xyxy.tolist())"
    assert without_torch(script) == f"{darknet.Detector(net, int8='d').detect('d/a.png').xyxy.tolist()}\n"


def test_weights_that_would_saturate_are_refused(net):
    darknet.export_engine(net, "m.dkengine", int8="d")
    document, arrays = read_engine("m.dkengine")
    arrays = {key: np.full_like(array, 65) if array.dtype == np.int8 else array for key, array in arrays.items()}
    Path("m.dkengine").write_bytes(pack_engine(document, arrays))
    with pytest.raises(darknet.DarknetError, match="could saturate"):
        darknet.Detector("m.dkengine")


def test_onnx_gets_the_same_whole_weights_in_qdq_form(net):
    import onnx

    darknet.export_onnx(net, "m.onnx", int8="d")
    darknet.export_engine(net, "m.dkengine", int8="d")
    graph = onnx.load("m.onnx").graph
    assert {"QuantizeLinear", "DequantizeLinear"} < {node.op_type for node in graph.node}
    (kernel,) = (onnx.numpy_helper.to_array(one) for one in graph.initializer if list(one.dims) == [96, 32, 3, 3])
    assert any(np.array_equal(kernel, array) for array in read_engine("m.dkengine")[1].values())


@pytest.mark.usefixtures("net")
def test_the_commands_say_what_runs_and_what_it_costs(cli):
    assert ", int8" in cli("info m.cfg -int8").out
    assert ", int8" in cli("speed m.cfg 2 -int8").err
    assert re.search(
        r"What INT8 changes:\nmAP@0.75: ", cli("detector map obj.data m.cfg m.weights -int8 -iou_thresh 0.75").out
    )
    assert "mAP@0.50: " in cli("export obj.data m.cfg m.weights -out m.dkengine -int8").out
    lines = ("m.dkengine", "m.cfg m.weights -int8 -calibrate d -names obj.names")
    stored, calibrated = (cli(f"detect {line} d/a.png -ext_output").out.splitlines()[1:] for line in lines)
    assert stored == calibrated != []
    assert "already" in cli("detect m.dkengine d/a.png -int8 -calibrate d").err


@pytest.mark.usefixtures("net")
def test_misuse_is_explained(cli, build):
    Path("empty").mkdir()
    cli("export m.cfg m.weights -out m.onnx")
    for line, message in [
        ("detect m.cfg m.weights d/a.png -int8", "name them with -calibrate"),
        ("detect m.cfg m.weights d/a.png -calibrate d", "add that"),
        ("detect m.cfg m.weights d/a.png -int8 -calibrate absent", "absent"),
        ("detect m.cfg m.weights d/a.png -int8 -calibrate empty", "pictures"),
        ("detect m.cfg m.weights d/a.png -int8 -calibrate d -half", "exclude each other"),
        ("detect m.onnx d/a.png -int8 -calibrate d", "export it again with -int8"),
        ("export m.cfg m.weights d -out n.dkengine -int8 -half", "exclude each other"),
    ]:
        assert message in cli(line, fails=True).err, line
    with pytest.raises(darknet.DarknetError, match="takes the pictures to calibrate on"):
        darknet.Detector("m.cfg", "m.weights", int8=True)
    with pytest.raises(darknet.DarknetError, match="int8 runs on the CPU"):
        darknet.Detector("m.cfg", "m.weights", device=0, int8="d")
    with pytest.raises(darknet.DarknetError, match="recurrent"):
        darknet.Engine(build("[net] inputs=4 [rnn] output=4 hidden=4"), int8=torch.rand(2, 4))


def test_it_warns_where_int8_is_only_simulated(net, monkeypatch):
    monkeypatch.setenv("DARKNET_KERNELS", "torch")
    with pytest.warns(darknet.DarknetWarning, match="only simulated"):
        darknet.Detector(net, int8="d")


@needs_shared
def test_a_real_detector_and_classifier_give_the_same_answers():
    picture, folder = SHARED / "images/dog.jpg", SHARED / "images"
    exact, narrow = (
        darknet.Detector(*model("yolov4-tiny"), device="cpu", int8=own).detect(picture, 0.5) for own in (None, folder)
    )
    exact, narrow = (found[found.class_id.argsort()] for found in (exact, narrow))
    assert narrow.class_id.tolist() == exact.class_id.tolist() != []
    assert np.abs(narrow.xyxy - exact.xyxy).max() < 20  # of 768 pixels
    exact, narrow = (
        darknet.Classifier(*model("tiny-darknet"), device="cpu", int8=own).predict(picture) for own in (None, folder)
    )
    assert (narrow.argmax(), narrow.max()) == (exact.argmax(), pytest.approx(exact.max(), abs=0.05))


@pytest.mark.skipif(not active_kernels(), reason="needs the kernels")
@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("long_job", "gain", "flag", "is_said"),
    [(0, 1.7, "", True), (0, 1.4, "", False), (20, 1.7, "", False), (0, 1.7, "-half", False)],
)
def test_a_long_job_says_when_half_would_pay(cli, monkeypatch, long_job, gain, flag, is_said):
    monkeypatch.setattr("darknet.cli.load_model._LONG_JOB_SECONDS", long_job)
    monkeypatch.setattr(active_kernels(), "has_vnni", True)
    times = itertools.cycle([gain, 1])
    monkeypatch.setattr("darknet.backends.cpu.timeit", lambda call, number: call() and next(times))
    last_line = cli(f"detector map obj.data m.cfg m.weights -nogpu {flag}").err.splitlines()[-1]
    assert last_line.startswith("With -half, this network runs 1.7 times as fast") == is_said
