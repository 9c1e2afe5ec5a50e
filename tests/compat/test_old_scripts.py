"""darknet.py and cv2.dnn, as old scripts use them. Rows 16, 22, 23 and 27 of the users' faults are here."""

import pickle
import re
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import SHARED, assert_near, in_peers, model, needs_shared, randomise
from training_support import TRAIN, settings

import darknet

cv2 = pytest.importorskip("cv2")
SCRIPT = """
import pickle, sys, cv2
dnn, results = cv2.dnn, []
for cfg, weights, picture in zip(*[iter(ARGUMENTS)] * 3):
    net, frame = dnn.readNetFromDarknet(cfg, weights), cv2.imread(picture)
    names = [net.getLayerNames()[i - 1] for i in net.getUnconnectedOutLayers()]
    detects = net.getLayer(net.getLayerId(names[-1])).type == "Region"
    for count in (1, 2):
        frames, size = [frame, frame[::-1].copy()][:count], (256, 224) if detects else (224, 224)
        net.setInput(dnn.blobFromImages(frames, 1 / 255, size, swapRB=True))
        results += [*net.forward(net.getUnconnectedOutLayersNames()), net.forward()]
    if detects:
        results.append(names)
        model = dnn.DetectionModel(net)
        model.setInputParams(1 / 255, (320, 320), swapRB=True)
        results += [*model.detect(frame, 0.21, 0.4), *model.detect(frame, 0.3), model.detect(frame, 1.5)]
        results += model.setNmsAcrossClasses(True).detect(frame, 0.21, 0.2)
"""


def assert_same_as_opencv_4(*arguments):
    in_peers(SCRIPT.replace("ARGUMENTS", "sys.argv[1:]") + "pickle.dump(results, open('4.pickle', 'wb'))", *arguments)
    scope = {"ARGUMENTS": [str(one) for one in arguments]}
    exec(SCRIPT.replace("dnn, results = cv2.dnn,", "from darknet import dnn; results ="), scope)
    for ours, theirs in zip(scope["results"], pickle.loads(Path("4.pickle").read_bytes()), strict=True):
        if isinstance(theirs, np.ndarray):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert np.allclose(ours, theirs, rtol=1e-3, atol=1e-3 if theirs.dtype.kind == "f" else 1)
        else:
            assert ours == theirs
    return scope["results"]


@needs_shared
@pytest.mark.usefixtures("quiet")
@pytest.mark.fault(23)
def test_one_changed_line_gives_opencv_4s_results():
    names = ["yolo-fastest-1.1", "yolo-lite-voc", "mobilenetv2-yolov3-nano-voc", "tiny-darknet"]
    assert (
        len(assert_same_as_opencv_4(*(one for name in names for one in (*model(name), SHARED / "images/dog.jpg")))) > 40
    )


@pytest.mark.usefixtures("project")
@pytest.mark.fault(27)
def test_weights_that_we_trained_find_the_same_box_in_opencv_4(cli):
    settings("max_batches=200 learning_rate=.02 adam=1 policy=poly power=1 flip=0", "jitter=0")
    cli(TRAIN)
    script = """import cv2, numpy as np
model = cv2.dnn_DetectionModel("m.cfg", "out/m_final.weights")
model.setInputParams(1 / 255, (32, 32), swapRB=True)
labels, _, boxes = model.detect(cv2.imread("d/b.png"), 0.5, 0.4)
assert labels[0] == 1 and np.allclose(boxes[0], [24, 16, 48, 32], atol=5), (labels, boxes)"""
    in_peers(script)
    exec(script.replace("cv2.dnn_D", "darknet.dnn.D"), {"darknet": darknet})


@pytest.mark.usefixtures("project")
@pytest.mark.fault(22)
def test_indices_of_both_ages_buffers_and_the_floor_key():
    Path("m.cfg").write_text(Path("m.cfg").read_text() + "thresh=.5\n")
    net = darknet.dnn.readNetFromDarknet(np.fromfile("m.cfg", np.uint8), Path("m.weights").read_bytes())
    layers = net.getUnconnectedOutLayers()
    assert (
        [net.getLayerNames()[i[0] - 1] for i in layers]
        == [net.getLayerNames()[i - 1] for i in layers.flatten()]
        == ["yolo_2"]
    )
    assert [i[0] for i in darknet.dnn.NMSBoxes([[0, 0, 9, 9], [0, 0, 9, 8]], [0.6, 0.9], 0.5, 0.4)] == [1]
    assert {
        label[0] for label in darknet.dnn.DetectionModel("m.cfg", "m.weights").detect(cv2.imread("d/a.png"), 0.1)[0]
    } <= {0, 1}
    floors = []
    for one in (net, darknet.dnn.readNet("m.weights", "net.cfg")):
        one.setInput(darknet.dnn.blobFromImage(cv2.imread("d/a.png"), 1 / 255, (32, 32)))
        floors.append(one.forward()[:, 5:].min())
    assert (floors[0], floors[1] > 0.2, net.forward("conv_0").shape) == (0, True, (1, 4, 4, 4))


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("keys", [("", ""), ("letter_box=1", "nms_kind=greedynms"), ("interpolation=opencv", "")])
@pytest.mark.fault(16)
def test_both_generations_of_darknet_py_agree_with_the_command(cli, keys, capsys):
    settings(*keys)
    cv2.imwrite("d/a.png", np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8))  # no equal scores
    printed = sorted(re.findall(r"(\w+): (\d+)%", cli("detector test obj.data m.cfg m.weights d/a.png").out))
    network, names, colours = darknet.load_network("m.cfg", "obj.data", "m.weights", batch_size=1)
    frame, image = cv2.imread("d/a.png"), darknet.make_image(96, 64, 3)
    rgb = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
    darknet.copy_image_from_bytes(image, rgb.ctypes.data_as(darknet.c_char_p) if keys[0] else rgb.tobytes())
    found = darknet.detect_image(network, names, image, thresh=0.25)
    darknet.free_image(image)
    assert sorted((name, f"{float(text):.0f}") for name, text, _ in found) == printed != []
    assert [text for _, text, _ in found] == sorted(text for _, text, _ in found)
    assert (darknet.draw_boxes(found, frame, colours) != cv2.imread("d/a.png")).any()
    darknet.print_detections(found[:1], True)
    assert capsys.readouterr().out.startswith(
        f"\nObjects:\n{found[0][0]}: {found[0][1]}%    (left_x: {found[0][2][0]:.0f}   top_y:  "
    )
    old = darknet.detect(darknet.load_net(b"m.cfg", b"m.weights", 0), darknet.load_meta(b"obj.data"), b"d/a.png", 0.25)
    expected = darknet.Detector("m.cfg", "m.weights").detect("d/a.png")
    assert [name for name, *_ in old] == [names[label].encode() for label in expected.class_id]
    assert_near([box for *_, box in old], expected.xywh * [96, 64, 96, 64])
    assert darknet.performDetect("d/a.png", 0.25, "m.cfg", "m.weights", "obj.data")["image"].shape == (64, 96, 3)


@pytest.mark.usefixtures("project")
def test_the_low_level_calls_through_a_star_import():
    exec("from darknet import *", d := {})
    net, names, _ = d["load_network"]("m.cfg", "obj.data", "m.weights")
    image, count = d["load_image"](b"d/a.png", 0, 0), d["pointer"](d["c_int"](0))
    assert len(d["predict_image"](net, image)[:]) == 7 * 16
    dets = d["get_network_boxes"](net, image.w, image.h, 0.25, 0.5, None, 0, count, 0)
    before = len(d["remove_negatives"](dets, names, count[0]))
    d["do_nms_sort"](dets, count[0], 2, 0.2)
    found = d["decode_detection"](d["remove_negatives"](dets, names, count[0]))
    assert sorted(row[:2] for row in found) == sorted(
        row[:2] for row in d["detect_image"](net, names, image, 0.25, nms=0.2)
    )
    assert before > len(found)
    small = d["resize_image"](image, d["network_width"](net), d["network_height"](net))
    batch = np.array([np.zeros(3072), small.data[:3072]], np.float32)
    both, alive = d["IMAGE"](32, 32, 3, batch.ctypes.data_as(d["POINTER"](d["c_float"]))), weakref.ref(batch)
    del batch
    assert alive() is not None
    pair = d["network_predict_batch"](net, both, 2, 96, 64, 0.25, 0.5, None, 0, 0)[1]
    assert [one.bbox.x for one in pair.dets] == pytest.approx([one.bbox.x for one in dets], abs=1e-3)
    d["do_nms_obj"](pair.dets, pair.num, 2, 0.01)
    assert 0 < sum(one.objectness > 0 for one in pair.dets) < pair.num
    assert (
        len(
            d["non_max_suppression_fast"](
                [("a", 1, 0, (5, 5, 4, 4)), ("b", 1, 0, (5, 6, 9, 9)), ("c", 1, 0, (50, 5, 4, 4))], 0.5
            )
        )
        == 2
    )
    with pytest.raises(darknet.DarknetError, match="resize the frame"):
        d["copy_image_from_bytes"](image, b"123")


@pytest.mark.usefixtures("project")
def test_classify(build):
    net = randomise(build("[net] width=6 height=4 channels=3 [conv] filters=2 activation=linear [avgpool] [softmax]"))
    net.save_weights("net.weights")
    ranked = darknet.classify(
        darknet.load_net(b"net.cfg", b"net.weights", 0),
        darknet.load_meta(b"obj.data"),
        darknet.load_image(b"d/a.png", 0, 0),
    )
    chances = darknet.Classifier(net).predict("d/a.png")
    assert (dict(ranked), ranked[0][1] > 0.5) == (
        pytest.approx({b"green": chances[0], b"red": chances[1]}, abs=1e-5),
        True,
    )


@pytest.mark.parametrize("start", ["from darknet import darknet as d", "import darknet.darknet as d"])
@pytest.mark.sweep(every=2)
def test_scripts_that_lay_beside_a_clone(start):
    code = f"{start}; import darknet; from darknet.darknet import BOX; assert d is darknet and BOX is d.BOX"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.usefixtures("project")
def test_a_script_for_hank_ais_darknet(capsys):
    darknet.set_verbose(False)
    darknet.set_output_stream(b"output.log")
    darknet.show_version_info()
    assert darknet.__version__ in capsys.readouterr().out
    network, image = darknet.load_network("m.cfg", "obj.names", "m.weights"), darknet.load_image(b"d/a.png", 0, 0, 3)
    handle, names, _ = network
    assert darknet.network_width(network) == 32
    assert darknet.detect_image(network, names, image, 0.1) == darknet.detect_image(handle, names, image, 0.1) != []
