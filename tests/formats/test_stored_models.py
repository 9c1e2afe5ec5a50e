"""Exports of every released format. The .npy beside each has what the same network gave in float32."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import SAMPLES, assert_near, without_torch

import darknet
from darknet.formats.engine_file import read_engine
from darknet.graph.serialization import STORABLE

PICTURE = (np.arange(4500) ** 2 % 251).astype(np.uint8).reshape(30, 50, 3)
ONNX_DETECTORS = [
    f"export-{name}.onnx" for name in ("1-gaussian", "1-tree", "1-grid", "1-recurrent", "2", "2-nms", "3")
]
ENGINE_DETECTORS = [f"engine-1-{name}.dkengine" for name in ("detector", "implicit", "anchor-free")] + [
    "engine-2.dkengine"
]


def test_the_plain_export_of_format_1_still_runs():
    found = darknet.Detector(SAMPLES / "export-1.onnx").detect(PICTURE)
    assert_near(np.column_stack([found.xyxy, found.confidence]), np.load(SAMPLES / "export-1.npy"))


@pytest.mark.parametrize("name", [*ONNX_DETECTORS, *ENGINE_DETECTORS])
def test_a_stored_detector_still_runs(name):
    found = darknet.Detector(SAMPLES / name).detect(PICTURE, 0.05)
    expected = np.load((SAMPLES / name).with_suffix(".npy"))
    assert_near(found.xyxy, expected[:, :4])
    assert_near(found.confidence, expected[:, 4])
    assert found.class_id.tolist() == expected[:, 5].tolist()


@pytest.mark.parametrize("suffix", [".dkengine", ".onnx"])
@pytest.mark.parametrize("task", ["masks", "keypoints", "rotated"])
def test_a_stored_detector_with_a_task_still_runs(task, suffix):
    name = f"{'export-3' if suffix == '.onnx' else 'engine-2'}-{task}{suffix}"
    found, expected = darknet.Detector(SAMPLES / name).detect(PICTURE, 0.05)[:5], np.load(SAMPLES / f"{task}.npy")
    own = {"masks": found.masks, "keypoints": found.keypoints, "rotated": found.corners}[task]
    assert (own != expected).sum() <= 2 if task == "masks" else own == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("precision", "tolerance"), [("half", 0.005), ("int8", 0.02)])
def test_a_stored_narrow_classifier_still_runs(precision, tolerance):
    predicted = darknet.Classifier(SAMPLES / f"engine-1-{precision}.dkengine").predict(PICTURE)
    assert_near(predicted, np.load(SAMPLES / "engine-1-narrow.npy"), tolerance)


def test_a_stored_classifier_still_runs():
    classifier = darknet.Classifier(SAMPLES / "engine-1-classifier.dkengine")
    assert classifier.names == ["a", "é", "c"]
    assert_near(classifier.predict(PICTURE), np.load(SAMPLES / "engine-1-classifier.npy"))


def test_the_stored_engine_files_hold_every_operation():
    text = json.dumps([read_engine(path)[0] for path in SAMPLES.glob("*.dkengine")])
    assert [name for name in STORABLE if f'"type": "{name}"' not in text] == []


def test_onnx_files_of_every_format_run_without_torch():
    np.save("picture.npy", PICTURE)
    script = "import numpy, darknet\nfor name in sys.argv[1:]:\n"
    script += "    print(len(darknet.Detector(name).detect(numpy.load('picture.npy'), 0.05)))"
    paths = [SAMPLES / name for name in ONNX_DETECTORS if "recurrent" not in name]
    assert without_torch(script, *paths).split() == [str(len(np.load(Path(p).with_suffix(".npy")))) for p in paths]
