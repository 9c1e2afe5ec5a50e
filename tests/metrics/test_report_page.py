"""The report of a model with many classes, in a browser."""

from pathlib import Path

import numpy as np
import pytest
from browser_support import browser_page, needs_browser

import darknet
from darknet.data.validation_set import read_validation_set
from darknet.formats.data_folder import open_data
from darknet.media.pictures import write_picture
from darknet.metrics.detection import evaluate
from darknet.metrics.report_page import write_report

pytestmark = [needs_browser, pytest.mark.usefixtures("project")]
ROWS = "all => all.map(row => [...row.children].map(cell => cell.innerText))"


def report(monkeypatch, labels, found, thresh=0.25):
    """For one picture, from rows of class, cx, cy, w and h. Each detection scores 0.9."""
    names, rows = [f"class {index}" for index in range(80)], np.array(found, "f")
    write_picture(Path("set/a.png"), np.zeros((400, 400, 3), np.uint8))
    np.savetxt("set/a.txt", labels, "%g")
    Path("s.data").write_text("valid = set\n")
    count, detector = len(rows), darknet.Detector("m.cfg", "m.weights")
    given = darknet.Detections(
        rows[:, 1:],
        rows[:, 0].astype(int),
        confidence=np.full(count, 0.9, "f"),
        box_id=np.arange(count),
        size=(400, 400),
    )
    monkeypatch.setattr(detector.pipeline, "candidates_in", lambda *_: given)
    truth = read_validation_set(open_data(Path("s.data")), names)
    result = evaluate(detector.pipeline, truth, thresh, 0.5, 0)
    return write_report(Path("r"), "title", result, truth, detector.model.resize).absolute().as_uri()


def test_every_confusion_among_80_classes_is_listed_and_the_rows_add_up(monkeypatch):
    labels = [(n % 80, (n % 16 + 0.5) / 16, (n // 16 + 0.5) / 10, 0.05, 0.05) for n in range(160)]
    address = report(monkeypatch, labels, [((label + (n < 57)) % 80, *box) for n, (label, *box) in enumerate(labels)])
    with browser_page(width=390) as page:
        page.goto(address)
        pairs, matrix = (page.eval_on_selector_all(f"#{own} tbody tr", ROWS) for own in ("pairs", "confusion"))
        targets = page.eval_on_selector_all("nav a", "all => all.map(own => !!document.querySelector(own.hash))")
        summary, width = page.inner_text("#summary"), page.evaluate("document.documentElement.scrollWidth")
        page.set_viewport_size({"width": 1000, "height": 800})
        assert page.eval_on_selector("#confusion .wide", "own => own.scrollWidth <= own.clientWidth")
    assert pairs == [[f"class {n}", f"class {n + 1}", "1", "2"] for n in range(57)]
    assert [sum(int(cell or 0) for cell in row[1:-1]) for row in matrix] == [2] * 25 + [110, 0]
    assert ("103 of the 160" in summary, "rough" in summary, targets, width) == (True, False, [True] * 6, 390)


def test_a_small_box_is_found_under_a_large_one_and_the_text_is_true(monkeypatch):
    labels = [(0, 0.5, 0.5, 0.9, 0.9)]
    address = report(monkeypatch, labels, [(1, 0.5, 0.5, 0.1, 0.1), (2, 0.1, 0.1, 0.1, 0.1), *labels], thresh=0.7)
    with browser_page() as page:
        page.goto(address)
        page.hover("#worst svg")
        assert page.text_content("rect:hover") == "class 1 90%"
        assert ("0.7" in page.inner_text("#missing"), "0.5" in page.inner_text("#missing")) == (True, False)
        assert "rests on only 1 labelled object" in page.inner_text("#thresholds")
