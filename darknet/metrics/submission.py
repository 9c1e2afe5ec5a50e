"""The result files of `detector valid`, in the forms that the COCO and VOC evaluators read."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from darknet.backends.protocol import HeadRows
from darknet.common.terminal import one_line
from darknet.data.box_set import listed_pictures
from darknet.data.validation_set import classes_in_set
from darknet.formats.coco import CocoFile, usual_category_ids
from darknet.formats.data_file import DataFile
from darknet.formats.output_file import require_writable, write_text, writing
from darknet.formats.paths import file_stems
from darknet.formats.picture_list import Listed
from darknet.formats.replacing import check_output, json_results, results
from darknet.formats.tree import read_class_map
from darknet.graph.decoding import class_scores
from darknet.graph.values import Floats
from darknet.infer.detections import Detections
from darknet.infer.pipeline import DetectionPipeline
from darknet.metrics.evaluation import readable

VALID_FLOOR, VALID_NMS = 0.001, 0.6

_VOC_RESULTS = results("results", r"[^\n]+( -?\d+\.\d+){5}\r?\n")
Results = Iterable[tuple[int, Detections]]  # by the picture's index


def _detect_all(
    pipeline: DetectionPipeline, pictures: Sequence[Listed], class_map: list[int] | None
) -> Iterator[tuple[int, Detections]]:
    """Yields each picture's index and detections. `class_map` gives the network's class for each result class."""

    def mapped_scores(head: HeadRows) -> Floats:
        return class_scores(head.rows)[:, class_map]

    for index, pixels in readable(pictures, "valid", pipeline.resize):
        found = pipeline.candidates_in(pixels, VALID_FLOOR, VALID_NMS, mapped_scores if class_map else None)
        yield index, pipeline.suppress(found, VALID_NMS, in_pixels=True)


def _picture_ids(pictures: Sequence[Listed]) -> list[str]:
    """The file names without their suffixes. Where different pictures share one, as much of the path as it takes."""
    paths = [picture.path.absolute() for picture in pictures]
    if len({path.stem for path in paths}) == len(set(paths)):
        return [path.stem for path in paths]
    shared_parts = len(
        list(takewhile(lambda names: len(set(names)) == 1, zip(*(path.parent.parts for path in paths), strict=False)))
    )
    keeps_suffix = len({path.with_suffix("") for path in paths}) < len(set(paths))
    return ["/".join((path if keeps_suffix else path.with_suffix("")).parts[shared_parts:]) for path in paths]


def _image_ids(pictures: Sequence[Listed]) -> list[int | str]:
    """The numbers in the file names, as COCO has them, if each has its own; else the names."""
    stems = _picture_ids(pictures)
    numbers = [int(match[1]) for stem in stems if (match := re.search(r"(?:^|_)([0-9]+)$", stem))]
    numbered = len(numbers) == len(stems) and len(set(numbers)) == len(set(stems))
    return [*numbers] if numbered else [*stems]


def coco_boxes(found: Detections) -> Iterator[tuple[int, list[float], float]]:
    """Class, box and score as the JSON file holds them: left, top, width and height, clipped and rounded."""
    corners = found.xyxy.astype(float).clip(0, found.size * 2)
    boxes = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1).round(4).tolist()
    return zip(found.class_id.tolist(), boxes, found.confidence.astype(float).round(6).tolist(), strict=True)


def write_coco(
    path: Path, pictures: Sequence[Listed], detections: Results, classes: int, truth: CocoFile | None = None
) -> None:
    """Writes COCO's results JSON. Image and category ids come from `truth`, if that is given."""
    categories: Sequence[int]
    if truth:
        ids = [truth.of(picture).id for picture in pictures]
        categories = truth.category_ids
    else:
        ids = _image_ids(pictures)
        categories = usual_category_ids(classes)
    separator = "\n"
    with writing(path) as file:
        file.write(b"[")
        for index, found in detections:
            for label, box, score in coco_boxes(found):
                record = {"image_id": ids[index], "category_id": categories[label], "bbox": box, "score": score}
                file.write((separator + json.dumps(record)).encode())
                separator = ",\n"
        file.write(b"\n]\n")


def _voc_paths(folder: Path, prefix: str, names: Sequence[str]) -> list[Path]:
    """A distinct results file for each class, even if its name has characters that a file's name cannot hold."""
    return [folder / f"{prefix}{stem}.txt" for stem in file_stems(names)]


def _write_voc(paths: Sequence[Path], pictures: Sequence[Listed], detections: Results) -> None:
    lines: list[list[str]] = [[] for _ in paths]
    ids = _picture_ids(pictures)
    for index, found in detections:
        boxes = (found.xyxy + 1).clip(1, found.size * 2)  # VOC counts pixels from 1
        for box, label, score in zip(boxes, found.class_id, found.confidence, strict=True):
            edges = " ".join(f"{edge:f}" for edge in box)
            lines[label].append(f"{one_line(ids[index])} {score:f} {edges}\n")
    for path, own in zip(paths, lines, strict=True):
        write_text(path, "".join(own))


def write_results(pipeline: DetectionPipeline, names: list[str], data: DataFile, name: str | None) -> Path:
    """Writes the files that the data's `eval` asks for, for a model with these `names`. Returns their folder."""
    if (kind := data.text("eval", "coco" if "annotations" in data else "voc").lower()) not in ("voc", "coco"):
        raise data.error("eval", f"eval = {kind} is not supported; use voc or coco")
    folder = data.folder("results", "results")
    require_writable(folder, "results folder")
    class_map = read_class_map(data.file("map"), len(names)) if "map" in data else None
    names = [names[index] for index in class_map] if class_map else names
    numbers = None
    if class_map is None:
        names, numbers = classes_in_set(data, names)
    pictures = listed_pictures(data, data.validation_key())
    found = _detect_all(pipeline, pictures, class_map)
    if numbers:
        found = ((index, own.renumbered(numbers)) for index, own in found)
    if kind == "coco":
        truth = CocoFile(data.file("annotations"), names) if "annotations" in data else None
        path = folder / f"{(name or 'coco_results').removesuffix('.json')}.json"
        check_output(path, json_results("image_id"), data.named_files())
        write_coco(path, pictures, found, len(names), truth)
    else:
        paths = _voc_paths(folder, name or "comp4_det_test_", names)
        for path in paths:
            check_output(path, _VOC_RESULTS, data.named_files())
        _write_voc(paths, pictures, found)
    return folder
