"""The exports for OpenCV's dnn module and for ncnn, and the example that runs ncnn."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import DETECTOR, ROOT, SHARED, assert_near, in_peers, model, needs_shared, randomise
from task_support import DETECTORS
from video_support import with_spots, write_spot_finder

import darknet
from darknet.export import ncnn_file
from darknet.media.pictures import write_picture
from darknet.toolbox.task_branches import with_task

pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("quiet")
BODY = "[net] width=64 height=32 channels=3 [convolutional] filters=8 size=3 stride=8 pad=1 activation=leaky"
OUT = "[convolutional] filters=14 size=1 stride=1 activation=linear"
HEAD = "classes=2 num=4 anchors=5,6,9,12,20,15,30,30"
FOR_OPENCV_4 = {
    "yolo": f"{BODY} {OUT} [yolo] mask=0,1 {HEAD} scale_x_y=1.1 "
    f"[route] layers=0 [upsample] stride=2 {OUT} [yolo] mask=2,3 {HEAD} thresh=0.3",
    "region": f"{BODY} {OUT} [region] classes=2 num=2 coords=4 anchors=1,1,2,3 softmax=1",
}
IN_OPENCV_4 = """
import cv2, numpy as np
net = cv2.dnn.readNetFromDarknet("net.cfg", "net.weights")
net.setInput(np.load("x.npy"))
names = net.getUnconnectedOutLayersNames()
np.savez("old.npz", **dict(zip(names, net.forward(names))))
"""


@pytest.mark.parametrize("kind", FOR_OPENCV_4)
def test_the_outputs_are_the_old_readers_at_any_size(cli, build, kind):
    randomise(net := build(FOR_OPENCV_4[kind]))
    net.save_weights("net.weights")
    np.save("x.npy", x := np.random.default_rng(0).random((1, 3, 96, 64), np.float32))
    in_peers(IN_OPENCV_4)
    cli("export net.cfg net.weights -out m.onnx -format opencv")
    opened, old = cv2.dnn.readNetFromONNX("m.onnx"), np.load("old.npz")
    names = [opened.getLayerNames()[index - 1] for index in opened.getUnconnectedOutLayers()]  # as tutorials do it
    assert names == list(opened.getUnconnectedOutLayersNames()) == list(old)
    opened.setInput(x)
    for name, rows in zip(names, opened.forward(names), strict=True):
        assert old[name][:, 5:].any()
        assert_near(rows * (old[name] != 0) if kind == "region" else rows, old[name])  # a [region] also had NMS inside
    assert "for OpenCV's dnn module" in cli("detect m.onnx x.jpg", fails=True).err


def test_an_export_with_its_own_resizing_and_nms_runs_in_the_opencv_that_it_names(cli):
    write_spot_finder()
    assert "5.1 or later" in cli("export spots.cfg spots.weights -out m.onnx -nms -preprocess").err
    if tuple(map(int, cv2.__version__.split(".")[:2])) < (5, 1):
        pytest.skip("this OpenCV is older")
    (opened := cv2.dnn.readNetFromONNX("m.onnx")).setInput(with_spots([(5, 5)], [(15, 10)])[None])
    assert opened.forward("count").item() == 2


@pytest.mark.parametrize("format", ["opencv", "ncnn"])
def test_what_a_format_cannot_hold_is_refused_by_name(cli, build, format):
    pytest.importorskip("ncnn")
    export = f"export net.cfg net.weights -format {format} -out m"
    build(DETECTOR.replace("[yolo]", "[crnn] output=7 hidden=4 size=1 pad=0 [yolo]")).save_weights("net.weights")
    assert "[crnn] cannot be held" in cli(export, fails=True).err
    assert "-nms is for the format onnx" in cli(f"{export} -nms", fails=True).err
    assert not list(Path().glob("m.*"))


def test_the_layer_that_ncnn_gets_wrong_is_found(cli, build, monkeypatch):
    pytest.importorskip("ncnn")
    build(DETECTOR.replace("[yolo]", "[maxpool] size=3 stride=1 [activation] activation=tanh [yolo]")).save_weights(
        "net.weights"
    )
    in_ncnn = ncnn_file._in_ncnn  # noqa: SLF001

    def without_pools(model, *others):
        return None if any(node.op_type == "MaxPool" for node in model.graph.node) else in_ncnn(model, *others)

    monkeypatch.setattr(ncnn_file, "_in_ncnn", without_pools)
    assert "[maxpool] cannot be held in an ncnn file" in cli("export net.cfg net.weights -out m.param", fails=True).err
    assert not list(Path().glob("m.*"))


def found_by_the_example(param, picture):
    command = [sys.executable, ROOT / "examples/detect_with_ncnn.py", param, picture]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return np.array([line.split()[:6] for line in lines], float)


def test_ncnns_three_files_serve_the_example_and_replace_only_an_earlier_export(cli):
    pytest.importorskip("ncnn")
    write_spot_finder()
    Path("spots.cfg").write_text(Path("spots.cfg").read_text().replace("stride=4", "stride=4\npadding=0"))
    write_picture(Path("a.png"), with_spots([(5, 5)], [(15, 10)]))
    Path("m.bin").write_text("mine")
    assert "m.bin: this file exists" in cli("export spots.cfg spots.weights -out m.param", fails=True).err
    cli("export spots.cfg spots.weights -out m.param -overwrite -raw -half")
    assert json.loads(Path("m.json").read_text())["anchors"] == [[[24, 24]]]
    darknet.Detector("spots.cfg", "spots.weights").export("m.param")
    assert np.allclose(
        sorted(found_by_the_example("m.param", "a.png").tolist()),
        [[0, 1, 10, 10, 24, 24], [1, 1, 50, 30, 24, 24]],
        atol=0.06,
    )


@pytest.mark.parametrize("task", ["masks", "keypoints", "rotated"])
@pytest.mark.sweep(every=3)
def test_ncnn_holds_each_task(build, task):
    pytest.importorskip("ncnn")
    plain = build(DETECTORS["anchor_free"])
    randomise(net := darknet.parse_network_cfg(with_task(plain.sections(), plain, task, 2, ())))
    assert ncnn_file.export_ncnn(net, "m.param")["decoding"] < 1e-3
    assert len(json.loads(Path("m.json").read_text())["outputs"]) == 1 + (task == "masks")


@needs_shared
@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yolov4-tiny", "yolov5n.pt", "yolo11n.pt"])
@pytest.mark.sweep(every=4)
def test_ncnn_gives_our_boxes_for_the_real_models(name):
    pytest.importorskip("ncnn")
    files = [SHARED / "models" / name] if name.endswith(".pt") else model(name)
    darknet.Detector(*files).export("m.param")
    darknet.Detector(*files).export("m.onnx")  # which is padded to the full square too
    for picture in sorted((SHARED / "images").glob("*.jpg")):
        ours, theirs = darknet.Detector("m.onnx").detect(picture), found_by_the_example("m.param", picture)
        assert len(theirs) == len(ours) > 0 or not len(ours) + len(theirs)
        edges = np.hstack([theirs[:, 2:4], theirs[:, 2:4] + theirs[:, 4:]]) if len(theirs) else np.zeros((0, 4))
        edges = edges.clip(0, ours.size * 2) if name.endswith(".pt") else edges
        for label, score, box in zip(ours.class_id, ours.confidence, ours.xyxy, strict=True):
            assert ((theirs[:, 0] == label) & (abs(theirs[:, 1] - score) < 0.01) & (abs(edges - box).max(1) < 1)).any()
