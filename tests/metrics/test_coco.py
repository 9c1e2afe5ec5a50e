"""COCO's figures, against pycocotools on the JSON that `detector valid` writes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import SHARED, model, needs_shared

import darknet
from darknet.common.objects import Objects
from darknet.formats.coco import Annotation
from darknet.metrics.coco import CocoTally


def printed(cli, files):
    out = cli("detector map", *files).out
    return [np.nan if text == "-" else float(text) for text in re.findall(r"= ([\d.-]+)", out.splitlines()[-1])], out


def by_pycocotools(cli, files, truth):
    coco = pytest.importorskip("pycocotools.coco").COCO(truth)
    cli("detector valid", *files)
    evaluator = pytest.importorskip("pycocotools.cocoeval").COCOeval(
        coco, coco.loadRes("results/coco_results.json"), "bbox"
    )
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return np.where(evaluator.stats[:6] < 0, np.nan, evaluator.stats[:6])


@needs_shared
@pytest.mark.fault(14)
@pytest.mark.sweep
def test_real_pictures_with_crowds_and_areas(cli):
    folder = SHARED / "datasets/coco-val"
    Path("c.data").write_text(
        f"valid = {folder}/valid.txt\nnames = {folder}/coco.names\nannotations = {folder}/instances.json\n"
    )
    files = ["c.data", *model("yolo-fastest-1.1")]
    assert np.allclose(printed(cli, files)[0], by_pycocotools(cli, files, folder / "instances.json"), atol=1e-4)


@pytest.fixture
def annotated(project):
    boxes = [(n, 7 - 4 * (n % 2), [24, 16, 48, 32], 0) for n in range(4)] + [
        (0, 7, [0, 0, 40, 64], 1),
        (1, 3, [60, 5, 30, 30], 0),
    ]
    content = {
        "images": [
            {"id": 10 + n, "file_name": f"x/{name}.jpg", "width": 96, "height": 64} for n, name in enumerate("abcd")
        ],
        "categories": [{"id": 3, "name": "Red"}, {"id": 7, "name": "green"}],
        "annotations": [
            {
                "id": i + 1,
                "image_id": 10 + n,
                "category_id": c,
                "bbox": box,
                "area": box[2] * box[3] * 0.9,
                "iscrowd": crowd,
            }
            for i, (n, c, box, crowd) in enumerate(boxes)
        ],
    }
    Path("t.json").write_text(json.dumps(content))
    Path("obj.data").write_text(Path("obj.data").read_text() + "annotations = t.json\n")
    return content


@pytest.mark.usefixtures("annotated")
def test_a_json_with_its_own_ids_is_the_truth_with_or_without_label_files(cli):
    files = ["obj.data", "m.cfg", "m.weights"]
    expected = by_pycocotools(cli, files, "t.json")
    assert expected[1] > 0.002
    for truths in (4, 5):
        figures, out = printed(cli, files)
        assert np.allclose(figures, expected, atol=1e-4, equal_nan=True)
        assert f"unique_truth_count = {truths}" in out
        for path in Path("d").glob("*.txt"):
            path.unlink()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["images"].pop(), "list.txt:4: d/d.png is not among the images"),
        (lambda c: c["annotations"][0].pop("bbox"), "annotations[0] has no 'bbox'"),
        (lambda c: c["categories"].pop(), "none is called green"),
        (lambda c: c["categories"][1].update(name="lime"), "none is called green"),
    ],
)
def test_a_json_that_does_not_fit_is_refused(cli, annotated, change, message):
    change(annotated)
    Path("t.json").write_text(json.dumps(annotated))
    assert message in cli("detector map obj.data m.cfg m.weights", fails=True).err


@pytest.mark.usefixtures("project")
def test_the_network_runs_once_for_both_kinds_of_figures_and_may_find_nothing(cli, monkeypatch):
    from darknet.backends.cpu import CpuBackend

    forward, calls = CpuBackend.forward, []

    def forward_finding_nothing(backend, batch, thresh):
        calls.append(1)
        outputs = forward(backend, batch)
        outputs.maps = [y - 99 for y in outputs.maps]
        return outputs

    monkeypatch.setattr(CpuBackend, "forward", forward_finding_nothing)
    figures, _ = printed(cli, ["obj.data", "m.cfg", "m.weights"])
    assert (figures[:3], len(calls)) == ([0, 0, 0], 4)


def test_the_confusion_matrix_counts_each_box_and_each_truth_once():
    from darknet import Detections
    from darknet.metrics.detection import _confusions

    boxes = np.array([[0.2, 0.2, 0.2, 0.2]] * 3 + [[0.8, 0.8, 0.1, 0.1]], np.float32)
    found = Detections(
        boxes,
        np.array([1, 0, 0, 1]),
        confidence=np.array([0.9, 0.8, 0.7, 0.6]),
        box_id=np.array([5, 5, 6, 7]),
        size=(9, 9),
    )
    truths = Objects.from_rows([[0.2, 0.2, 0.2, 0.2, 0], [0.5, 0.5, 0.1, 0.1, 1]])
    assert sorted(_confusions(found, truths, 0.5, background=2)) == [(0, 1), (1, 2), (2, 0), (2, 1)]


def test_memory_follows_the_boxes_and_not_classes_times_pictures():
    """The library, given all at once, would take over 50 GB for these."""
    tally, truth = CocoTally(10_000, "labels"), [Annotation(7, (16.0, 16.0, 32.0, 32.0), 1024.0, False)]
    found = darknet.Detections(
        np.full((1, 4), 0.5, "f"), np.array([7]), confidence=np.ones(1, "f"), box_id=np.array([0]), size=(64, 64)
    )
    for _ in range(5000):
        tally.add(found, truth)
    report = tally.report()
    assert (report.means["AP50:95"], np.isnan(report.by_class[:, 0]).sum()) == (pytest.approx(1), 9999)
