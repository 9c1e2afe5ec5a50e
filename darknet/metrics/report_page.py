"""One self-contained HTML page of a detector's scores and mistakes, and a CSV of each picture's counts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from darknet.common.errors import DarknetError, import_dependency
from darknet.data.validation_set import ValidationSet
from darknet.formats.csv_table import write_csv
from darknet.formats.output_file import require_writable, write_text
from darknet.formats.replacing import check_output, results
from darknet.graph.stages import Resize
from darknet.infer.detections import Detections
from darknet.media.drawing import as_data_url
from darknet.media.pictures import Pixels, read_ahead
from darknet.metrics.average_precision import CONFIDENT, THRESHOLDS, Outcome, outcomes, threshold_for
from darknet.metrics.detection import NO_AIM, Scores

PAGE, TABLE = "report.html", "pictures.csv"
_COLUMNS = ("file", "labels", "correct", "missed", "false_alarms", "likely_missing_labels")
_FIRST_WORDS = {PAGE: "<!doctype html><!-- darknet-torch -->", TABLE: ",".join(_COLUMNS)}
_MOST_PICTURES, _MOST_CROPS, _MOST_IN_MATRIX = 24, 48, 25
_MOST_PAIRS = 100
_ENOUGH_LABELS = 100  # with fewer, the best threshold is mostly chance
_PICTURE_SIDE, _CROP_SIDE = 1400, 240


def require_report_folder(folder: Path) -> None:
    """Raises DarknetError unless the folder can be written, and the files to be replaced are an earlier report's."""
    require_writable(folder, "folder")
    for name, start in _FIRST_WORDS.items():
        check_output(folder / name, results("report", start))


def _readable(chosen: Sequence[Outcome], resize: Resize) -> Iterator[tuple[Outcome, Pixels]]:
    for outcome, pixels in zip(chosen, read_ahead([own.picture for own in chosen], resize), strict=True):
        if not isinstance(pixels, DarknetError):
            yield outcome, pixels


def _worst_pictures(ranked: Sequence[Outcome], names: Sequence[str], resize: Resize) -> list[dict[str, Any]]:
    def boxes(outcome: Outcome) -> list[dict[str, Any]]:
        """The largest first, so that a small box lies on top, where the pointer finds it."""
        kinds = {"correct": outcome.correct, "false": outcome.false_alarms, "missed": outcome.missed}
        rows = [row | {"kind": kind} for kind, found in kinds.items() for row in replace(found, names=names).to_dicts()]
        return sorted(rows, key=lambda row: (row["left"] - row["right"]) * (row["bottom"] - row["top"]))

    return [
        {
            "name": own.picture.name,
            "size": own.correct.size,
            "jpeg": as_data_url(pixels, _PICTURE_SIDE),
            "boxes": boxes(own),
            "outcome": own,
        }
        for own, pixels in _readable([own for own in ranked[:_MOST_PICTURES] if own.mistakes], resize)
    ]


def _with_surroundings(found: Detections, pixels: Pixels) -> Pixels:
    """One entry's part of the picture, twice as wide and high, with its box drawn."""
    (left, top, right, bottom), (width, height) = found.xyxy[0], found.size
    reach = max(right - left, bottom - top, 16) / 2
    x, y = int(np.clip(left - reach, 0, width - 1)), int(np.clip(top - reach, 0, height - 1))
    crop = pixels[y : max(int(bottom + reach), y + 1), x : max(int(right + reach), x + 1), :3].copy()
    corners = (int(max(left, 0)) - x, int(max(top, 0)) - y), (int(min(right, width)) - x, int(min(bottom, height)) - y)
    return cv2.rectangle(crop, *corners, (0, 160, 255), max(len(crop) // 100, 1))


def _missing_labels(ranked: Sequence[Outcome], names: Sequence[str], resize: Resize) -> list[dict[str, Any]]:
    """The most confident detections that lie far from any label, each with a crop."""
    scores = np.sort(np.concatenate([own.unlabelled.confidence for own in ranked]))[-_MOST_CROPS:]
    chosen = [own for own in ranked if (own.unlabelled.confidence >= scores.min(initial=1)).any()]
    cases = []
    for outcome, pixels in _readable(chosen[:_MOST_CROPS], resize):
        found = replace(outcome.unlabelled, names=names)[outcome.unlabelled.confidence >= scores[0]]
        for index, row in enumerate(found.to_dicts()):
            crop = _with_surroundings(found[index : index + 1], pixels)
            cases.append(row | {"name": outcome.picture.name, "jpeg": as_data_url(crop, _CROP_SIDE)})
    return sorted(cases, key=lambda case: case["confidence"], reverse=True)[:_MOST_CROPS]


def _class_rows(result: Scores, names: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each class, by rising AP. Classes that have false alarms but no labels come last."""
    report = result.darknet
    rows = [
        {
            "name": names[index],
            "labels": int(report.truths[index]),
            "correct": int(report.true[index]),
            "false": int(report.false[index]),
            "ap": float(report.ap[index]),
            "best": threshold_for(report.by_class[index], NO_AIM),
            "coco": float(result.coco.by_class[index, 0]) if result.coco else None,
        }
        for index in np.flatnonzero(report.truths + report.false).tolist()
    ]
    return sorted(rows, key=lambda row: (not row["labels"], row["ap"]))


def _matrix(pairs: Counter[tuple[int, int]], names: Sequence[str]) -> dict[str, Any]:
    """The confusion matrix of the most frequent classes. The others share a row and a column, so that rows add up.

    The background's number is `len(names)`.
    """
    frequency: Counter[int] = Counter()
    for pair, count in pairs.items():
        frequency.update(dict.fromkeys(set(pair) - {len(names)}, count))
    shown = sorted(label for label, _ in frequency.most_common(_MOST_IN_MATRIX))
    joined = len(frequency) - len(shown)
    titles = [*(names[label] for label in shown), *([f"{joined} other classes"] if joined else []), "background"]
    places = {label: place for place, label in enumerate(shown)} | {len(names): len(titles) - 1}
    counts = np.zeros((len(titles), len(titles)), int)
    for (truth, predicted), count in pairs.items():
        counts[places.get(truth, len(shown)), places.get(predicted, len(shown))] += count
    return {"names": titles, "counts": counts.tolist(), "joined": joined}


def _confused_pairs(result: Scores, names: Sequence[str]) -> list[dict[str, Any]]:
    """Over all classes, each labelled class that was taken for another one, the most frequent first."""
    return [
        {"truth": names[truth], "predicted": names[predicted], "count": count, "labels": result.darknet.truths[truth]}
        for (truth, predicted), count in result.confusion.most_common()
        if truth != predicted and len(names) not in (truth, predicted)
    ]


def _table_row(outcome: Outcome) -> tuple[object, ...]:
    """The values of `_COLUMNS`."""
    correct, missed = len(outcome.correct), len(outcome.missed)
    return outcome.picture.name, correct + missed, correct, missed, len(outcome.false_alarms), len(outcome.unlabelled)


def write_report(folder: Path, title: str, result: Scores, truth: ValidationSet, resize: Resize) -> Path:
    """Writes report.html and pictures.csv into the folder, and returns the page's path."""
    report, names, jinja2 = result.darknet, truth.names, import_dependency("jinja2")
    ranked = sorted(outcomes(result.predictions, truth, report.iou_thresh), key=lambda own: -own.mistakes)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("darknet.metrics"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template(PAGE).render(
        title=title,
        report=report,
        coco=result.coco and result.coco.means,
        picture_count=len(ranked),
        classes=_class_rows(result, names),
        thresholds=THRESHOLDS,
        threshold_rows=result.threshold_rows(),
        aim=str(result.aim),
        matrix=_matrix(result.confusion, names),
        worst=_worst_pictures(ranked, names, resize),
        with_mistakes=sum(own.mistakes > 0 for own in ranked),
        missing=_missing_labels(ranked, names, resize),
        missing_count=sum(len(own.unlabelled) for own in ranked),
        confident=max(CONFIDENT, report.thresh),
        pairs=_confused_pairs(result, names),
        most_pairs=_MOST_PAIRS,
        has_few_labels=report.truths.sum() < _ENOUGH_LABELS,
        table=TABLE,
    )
    write_csv(folder / TABLE, _COLUMNS, map(_table_row, ranked))
    write_text(folder / PAGE, page)
    return folder / PAGE
