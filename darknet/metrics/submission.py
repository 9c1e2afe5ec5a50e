"""The result files of `detector valid`, in the forms that the COCO and VOC evaluators read."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from darknet.formats.files import write_text, writing
from darknet.formats.picture_list import Listed
from darknet.infer.detector import Detections, Detector
from darknet.metrics.evaluation import readable

_FLOOR, _NMS = 0.001, 0.6
_COCO_IDS = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]

Results = Iterable[tuple[int, Detections]]  # by the picture's index


def detect_all(
    detector: Detector, pictures: Sequence[Listed], class_map: list[int] | None
) -> Iterator[tuple[int, Detections]]:
    """`class_map` gives the network's class for each class of the results."""
    for index, pixels in readable(pictures, "valid"):
        inputs, size = detector._run(pixels), pixels.shape[1::-1]
        if class_map is None:
            found = detector._scored(inputs, size, _FLOOR)
        else:
            parts = [(rows, rows[:, 4:5] * rows[:, 5:][:, class_map]) for rows in detector._rows(inputs, _FLOOR)]
            found = detector._above(parts, _FLOOR, size)
        yield index, detector._suppressed(found, _NMS, in_pixels=True)


def _image_ids(pictures: Sequence[Listed]) -> list[int | str]:
    """The numbers in the file names, as COCO has them, if each has its own; else the names."""
    stems = [picture.path.stem for picture in pictures]
    numbers = [int(match[1]) for stem in stems if (match := re.search(r"(?:^|_)([0-9]+)$", stem))]
    return [*numbers] if len(set(numbers)) == len(set(stems)) and len(numbers) == len(stems) else [*stems]


def write_coco(path: Path, pictures: Sequence[Listed], results: Results, classes: int) -> None:
    ids, separator = _image_ids(pictures), "\n"
    with writing(path) as file:
        file.write(b"[")
        for index, found in results:
            corners = found.xyxy.astype(float).clip(0, found.size * 2)
            boxes = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1).round(4).tolist()
            for box, label, score in zip(boxes, found.class_id.tolist(), found.confidence.tolist(), strict=True):
                category = _COCO_IDS[label] if classes == len(_COCO_IDS) else label + 1
                record = {"image_id": ids[index], "category_id": category, "bbox": box, "score": round(score, 6)}
                file.write((separator + json.dumps(record)).encode())
                separator = ",\n"
        file.write(b"\n]\n")


def write_voc(folder: Path, prefix: str, pictures: Sequence[Listed], results: Results, names: Sequence[str]) -> None:
    stems = [re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", name) for name in names]  # a name must not choose the folder
    lines: dict[str, list[str]] = {stem: [] for stem in stems}
    for index, found in results:
        for box, label, score in zip(
            (found.xyxy + 1).clip(1, found.size * 2), found.class_id, found.confidence, strict=True
        ):
            lines[stems[label]].append(
                f"{pictures[index].path.stem} {score:f} {' '.join(f'{edge:f}' for edge in box)}\n"
            )
    for stem, own in lines.items():
        write_text(folder / f"{prefix}{stem}.txt", "".join(own))
