"""Engine files: writing them, running them without torch, and refusing bad ones."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from support import DETECTOR, SAMPLES, SHARED, assert_near, cases, load_case, needs_shared, randomise, without_torch

import darknet
from darknet.formats.engine_file import pack_engine, read_engine
from darknet.formats.stock import stock_cfgs
from darknet.media.pictures import read_picture, write_picture
from darknet.nn.layers.recurrent import Recurrent

pytestmark = pytest.mark.usefixtures("quiet")
PICTURE = np.random.default_rng(0).integers(256, size=(75, 110, 3), dtype=np.uint8)
CLI = "from darknet.cli import main\nfor line in sys.argv[1:]:\n    assert main(line.split()) == 0"


def answer(source, is_detector, picture, thresh):
    if not is_detector:
        return darknet.Classifier(source).predict(picture)
    found = darknet.Detector(source).detect(picture, thresh)
    return np.column_stack([found.xyxy, found.confidence, found.class_id])


def assert_the_same_without_torch(net, picture, thresh):
    darknet.export_engine(net, "m.dkengine")
    np.save("picture.npy", picture)
    is_detector = bool(net.head_layers)
    call = f"answer('m.dkengine', {is_detector}, np.load('picture.npy'), {thresh})"
    without_torch(f"import numpy as np, darknet\n{inspect.getsource(answer)}np.save('answer.npy', {call})")
    Path("m.dkengine").unlink()
    expected = answer(net.cpu(), is_detector, picture, thresh)
    assert len(expected)
    assert np.array_equal(np.load("answer.npy"), expected)


@pytest.mark.parametrize("name", [name for name in stock_cfgs() if "rnn" not in name])
@pytest.mark.sweep("yolov4-tiny", "yolo-fastest-1.1", "yolov5n", "yolo26n", "cifar-small")
def test_every_stock_detector_and_classifier(name):
    sections = darknet.read_cfg(name)
    if int(sections.front.options["width"]) > 96:
        sections.front.options.update(width="96", height="64")
    assert_the_same_without_torch(randomise(darknet.parse_network_cfg(sections)), PICTURE, 0.005)


@needs_shared
@pytest.mark.parametrize("cfg", sorted(SHARED.glob("models/*/*.cfg")), ids=lambda path: path.stem)
@pytest.mark.sweep(every=4)
def test_every_real_model(cfg):
    net = darknet.parse_network_cfg(cfg)
    net.load_weights(cfg.with_suffix(".weights"))
    assert_the_same_without_torch(net, read_picture(SHARED / "images/person.jpg"), 0.005)


@pytest.mark.parametrize("folder", cases("forward"))
def test_every_recorded_case_is_held_or_refused_by_name(folder):
    net, _, data = load_case(folder)
    if net.input_shape.flat or net.input_shape.c not in (1, 3, 4):
        with pytest.raises(darknet.DarknetError, match="pictures have 1, 3 or 4 channels"):
            darknet.export_engine(net, "m.dkengine")
    elif recurrent := [layer for layer in net.layers if isinstance(layer, Recurrent)]:
        with pytest.raises(darknet.DarknetError, match=rf"cfg:{recurrent[0].line}: \[{recurrent[0].kind}\] cannot be"):
            darknet.export_engine(net, "m.dkengine")
        assert not list(Path().glob("*m.dkengine*"))
    else:
        darknet.export_engine(net, "m.dkengine")
        x = data["input"].reshape(-1, *net.input_shape.dims)
        stored = (darknet.Detector if net.head_layers else darknet.Classifier)("m.dkengine")
        outputs = net.eval().layer_outputs(torch.from_numpy(x))
        wanted = [head.index - 1 for head in net.head_layers] or [net.output_layer.index]
        for actual, index in zip(stored.model.backend.forward(x).arrays(), wanted, strict=True):
            assert_near(actual.reshape(len(x), -1), outputs[index].flatten(1), 1e-3)


@pytest.mark.parametrize("name", ["m.dkengine", "m.onnx"])
def test_the_detector_commands_run_without_torch(cli, project, name):
    import cv2

    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 5, (96, 64))
    for seed, stem in enumerate("abcd"):  # flat pictures give equal scores, whose order is left to rounding
        write_picture(Path(f"d/{stem}.png"), pixels := np.random.default_rng(seed).integers(0, 256, (64, 96, 3), "u1"))
        video.write(pixels)
    video.release()
    assert "Difference from the source" in cli(f"export obj.data m.cfg m.weights -out {name}").out
    lines = [
        "detect MODEL d/a.png -ext_output -names obj.names",
        "detector test obj.data MODEL d -thresh 0.3",
        "detector map obj.data MODEL",
        "detector recall obj.data MODEL",
        "detector demo obj.data MODEL clip.avi -dont_show -out_filename out.avi -jsonl frames.jsonl",
    ]

    def results(printed):
        frames = [json.loads(line)["objects"] for line in Path("frames.jsonl").read_text().splitlines()]
        timeless = [line for line in printed.splitlines() if "seconds" not in line.lower() and "FPS" not in line]
        return timeless, [[(one["name"], round(one["confidence"], 2)) for one in frame] for frame in frames]

    expected = results("".join(cli(line.replace("MODEL", "m.cfg m.weights")).out for line in lines))
    Path("frames.jsonl").unlink()
    assert results(without_torch(CLI, *(line.replace("MODEL", name) for line in lines))) == expected
    assert (len(expected[1]), all(expected[1])) == (4, True)


@pytest.mark.parametrize("name", ["m.dkengine", "m.onnx"])
def test_classify_runs_without_torch_and_keeps_the_names(cli, project, build, name):
    randomise(build("[net] width=8 height=8 channels=3 [connected] output=2 [softmax]")).save_weights("net.weights")
    cli(f"export net.cfg net.weights -names obj.names -out {name}")
    expected = cli("classify net.cfg net.weights d/a.png -names obj.names").out.splitlines()[1:]
    assert without_torch(CLI, f"classify {name} d/a.png").splitlines()[1:] == expected != []


def test_without_torch_a_cfg_gets_a_hint(project):
    script = "from darknet.cli import main\nsys.stderr = sys.stdout\nprint(main(sys.argv[1:]))"
    assert without_torch(script, "detect", "m.cfg", "m.weights", "d/a.png").endswith("`darknet_cli export`\n1\n")


@pytest.mark.parametrize("stored", [None, True])
@pytest.mark.parametrize("options", [{}, {"letter_box": True}, {"letter_box": False}, {"augment": True}], ids=str)
@pytest.mark.parametrize("kernels", ["", "base", "torch"])
def test_options_and_other_processors(build, monkeypatch, stored, options, kernels):
    net = randomise(build(DETECTOR.replace("32", "64")))
    darknet.export_engine(net, "m.dkengine", letter_box=stored)
    expected = darknet.Detector(net, **{"letter_box": stored, **options}).detect(PICTURE)
    monkeypatch.setenv("DARKNET_KERNELS", kernels)
    assert_near(darknet.Detector("m.dkengine", **options).detect(PICTURE).xyxy, expected.xyxy)


@pytest.mark.usefixtures("project")
def test_misuse_is_explained(cli):
    cli("export m.cfg m.weights -format engine")
    for line, message in [
        ("export m.cfg m.weights -format engine", "pass -overwrite"),
        ("export m.cfg m.weights -out n.dkengine -dynamic", "-dynamic is for the format onnx"),
        ("detect m.dkengine m.weights d/a.png", "holds the whole model"),
        ("detect m.cfg m.dkengine d/a.png", "holds the whole model"),
        ("detect absent.dkengine d/a.png", "not found"),
        ("detect m.dkengine d/a.png -backend cpu", "runs .onnx files"),
        ("classify m.dkengine d/a.png", "this is a detector"),
        (f"detect {SAMPLES}/engine-1-classifier.dkengine d/a.png", "this is a classifier"),
        ("detector train obj.data m.dkengine", "not an engine file"),
    ]:
        assert message in cli(line, fails=True).err, line
    assert "fixed by the export" in cli("detect m.dkengine d/a.png -dialect pjreddie").err
    with pytest.raises(darknet.DarknetError, match="is no cfg"):
        darknet.parse_network_cfg("m.dkengine")


@pytest.mark.parametrize(("last", "user"), [("[softmax]", "Classifier"), ("[yolo] classes=80", "Detector")])
def test_the_names_beside_a_cfg_are_stored_and_guessed_ones_are_not(build, last, user):
    net = build(f"[net] width=1 height=1 channels=3 [conv] filters={80 if user == 'Classifier' else 85} {last}")
    darknet.export_engine(net, "net.dkengine")
    Path("net.names").write_text("".join(f"own{index}\n" for index in range(80)))
    darknet.export_engine(net, "other.dkengine")
    assert [getattr(darknet, user)(f"{name}.dkengine").names[1] for name in ("net", "other")] == ["own1"] * 2


@pytest.mark.usefixtures("project")
def test_a_second_stage_from_an_engine_file(cli, build):
    randomise(build("[net] width=8 height=8 channels=3 [connected] output=2 [softmax]")).save_weights("net.weights")
    cli("export m.cfg m.weights -out m.dkengine")
    cli("export net.cfg net.weights -out net.dkengine")
    expected = cli("detect m.cfg m.weights -classify net.cfg net.weights d/a.png").out.splitlines()[1:]
    for line in ("d/a.png -classify net.dkengine", "-classify net.dkengine d/a.png"):
        assert without_torch(CLI, f"detect m.dkengine {line}").splitlines()[1:] == expected != []


@pytest.mark.usefixtures("project")
def test_a_wrong_engine_file_is_not_written(cli, monkeypatch):
    Path("m.dkengine").write_text("earlier")
    monkeypatch.setattr("darknet.graph.passes._fold_affine", lambda conv, affine: conv)
    assert "network differs" in cli("export m.cfg m.weights -out m.dkengine -force", fails=True).err
    assert Path("m.dkengine").read_text() == "earlier"


def refusal(data):
    Path("bad.dkengine").write_bytes(data)
    with pytest.raises(darknet.DarknetError, match=r"^bad\.dkengine: ") as error:
        darknet.Detector("bad.dkengine")
    return str(error.value)


def test_a_cut_or_a_changed_bit_anywhere_is_noticed():
    data = (SAMPLES / "engine-1-implicit.dkengine").read_bytes()
    for place in range(0, len(data), 3):
        assert "cut off or damaged" in refusal(data[:place])
        assert "engine file" in refusal(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])


def test_other_files_and_later_formats_are_named():
    save_file({"a": np.zeros(1)}, "other.safetensors")
    assert "not an engine file" in refusal(Path("other.safetensors").read_bytes())
    assert "format 99, from a later release" in refusal(pack_engine({"version": 99}, {}))


@pytest.mark.parametrize(
    ("kind", "field", "value", "message"),
    [
        ("Conv", "groups", 2, "needs a picture of 6 channels"),
        ("Conv", "stride", [0, 1], "size or step of 0"),
        ("Conv", "padding", 32768, "too large"),
        ("Conv", "bias", "0", "used twice"),
        ("Conv", "activation", "exec", "unknown activation"),
        ("Conv", "type", "LayerCall", "unknown or misplaced type"),
        ("Slice", "start", 3, "reaches outside"),
        ("MaxPool", "padding", 9, "whole windows outside"),
        ("Resize", "shape", [3, 16, 17.5], "wrong value"),
        ("DecodeYolo", "classes", 4, "gets 8 channels"),
    ],
)
def test_a_crafted_graph_is_refused_with_its_node(kind, field, value, message):
    document, arrays = read_engine(SAMPLES / "engine-1-detector.dkengine")
    position = next(index for index, node in enumerate(document["graph"]) if node["op"]["type"] == kind)
    document["graph"][position]["op"][field] = value
    error = refusal(pack_engine(document, arrays))
    assert (f"node {position} " in error, message in error) == (True, True), error
