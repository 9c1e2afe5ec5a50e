"""Tables, crops and the report."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from browser_support import browser_page, needs_browser

import darknet
from darknet.common.objects import Objects
from darknet.data.box_set import Labelled
from darknet.data.validation_set import ValidationSet
from darknet.formats.picture_list import Listed
from darknet.metrics.average_precision import Tally, outcomes

pytestmark = pytest.mark.usefixtures("project")
FILES = "obj.data m.cfg m.weights"


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def test_the_table_and_the_crops_hold_what_is_printed(cli):
    Path("obj.names").write_text("=1+1\n../red\n")
    result = cli(f"detector test {FILES} d -size 64x32 -thresh 0.1 -csv o.csv -out o.json -save_crops -save_dir seen")
    rows = table("o.csv")
    found = darknet.Detector("m.cfg", "m.weights", size=(64, 32)).detect("d/a.png", 0.1)
    assert [float(row["left"]) for row in rows[: len(found)]] == pytest.approx(found.xyxy[:, 0], abs=1e-3)
    assert len(rows) == result.out.count("%") == len(list(Path("seen/crops").glob("*/*.jpg")))
    assert {row["class_name"] for row in rows} == {"'=1+1", "../red"}
    assert all(place in result.err for place in ("o.csv", "o.json", str(Path("seen/crops"))))
    cli(f"detector test {FILES} d -thresh 0.1 -classes 1 -csv o.csv -out o.json -dont_save")
    in_json = {entry["class_id"] for frame in json.loads(Path("o.json").read_text()) for entry in frame["objects"]}
    assert ({row["class_id"] for row in table("o.csv")}, in_json) == ({"1"}, {1})


def test_the_drawing_flags(cli):
    cv2.imwrite("d/a.png", cv2.resize(cv2.imread("d/a.png"), (960, 640)))  # which has room for labels

    def drawn_share(flags):
        assert "The drawn picture is predictions.jpg" in cli(f"detect m.cfg m.weights d/a.png {flags}").err
        return (np.abs(cv2.imread("predictions.jpg").astype(int) - cv2.imread("d/a.png")) > 40).mean()

    assert drawn_share("") > drawn_share("-hide_labels") < drawn_share("-hide_labels -line_width 9")


@pytest.mark.parametrize("line", [f"detector test {FILES} d -csv pictures.csv", f"detector map {FILES} -report ."])
def test_another_table_is_not_replaced(cli, line):
    Path("pictures.csv").write_text("my,own\n")
    assert "would replace this file" in cli(line, fails=True).err
    assert Path("pictures.csv").read_text() == "my,own\n"


def test_each_detection_and_label_has_its_outcome():
    labels = np.array([[0.2, 0.2, 0.2, 0.2, 0], [0.6, 0.6, 0.2, 0.2, 1]], "f")
    xywh = np.array(
        [[0.2, 0.2, 0.2, 0.2]] * 2 + [[0.6, 0.6, 0.2, 0.2], [0.9, 0.1, 0.1, 0.1], [0.1, 0.9, 0.1, 0.1]], "f"
    )
    scores = np.array([0.905, 0.805, 0.705, 0.605, 0.305], "f")
    found = darknet.Detections(xywh, np.zeros(5, int), confidence=scores, box_id=np.arange(5), size=(9, 9))
    labels = Objects.from_rows(labels)
    (outcome,) = outcomes({0: found}, ValidationSet([Labelled(Listed(Path("a"), "a"), labels)], ["a", "b"]), 0.5)
    kinds = outcome.correct, outcome.false_alarms, outcome.unlabelled, outcome.missed
    assert [kind.box_id.tolist() for kind in kinds] == [[0], [1, 2, 3, 4], [3], [1]]
    (tally := Tally(2, 0.5)).add(found, labels)
    assert tally.report(0.25, 0).best_threshold == pytest.approx((0.86, 1, 0.5, 2 / 3))


@pytest.mark.parametrize("flags", ["-thresh 0.05", "-thresh 1", "-single_cls -size 64 -tile 48"])
def test_the_report_adds_up_to_darknets_counts(cli, flags):
    cli(f"detector map {FILES} -report r")
    out = cli(f"detector map {FILES} -report r {flags}").out
    counts = tuple(
        sum(int(row[key]) for row in table("r/pictures.csv")) for key in ("correct", "false_alarms", "missed")
    )
    assert "TP = {}, FP = {}, FN = {},".format(*counts) in out
    assert "<b>d/a.png</b>" in Path("r/report.html").read_text("utf-8")


_INSPECTOR = """() => {
  const place = element => JSON.stringify(element.getBoundingClientRect());
  return {
    decoded: document.images.length > 0 && [...document.images].every(image => image.naturalWidth > 0),
    aligned: [...document.querySelectorAll(".picture")].every(own => place(own.children[0]) == place(own.children[1])),
    fits: document.documentElement.scrollWidth <= 400,
    as_text: document.querySelector("#classes").innerText.includes("<img src=x>")
      && !document.querySelector("table img"),
    self_contained: performance.getEntriesByType("resource").length == 0,
  };
}"""


@needs_browser
def test_the_report_in_a_browser(cli, tmp_path):
    Path("obj.names").write_text("<img src=x>\nred\n")
    cli(f"detector map {FILES} -report r")
    with browser_page(width=400) as page:
        page.goto((tmp_path / "r/report.html").as_uri())
        facts = page.evaluate(_INSPECTOR)
    assert facts == dict.fromkeys(("decoded", "aligned", "fits", "as_text", "self_contained"), True)
