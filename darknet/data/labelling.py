"""Labels new pictures with a model, as a folder for a person to correct."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet.backends.protocol import Thresholds
from darknet.common.errors import DarknetError, PathLike, warn_once_for
from darknet.common.keypoints import keypoint_names_for
from darknet.common.objects import Objects
from darknet.common.shape import Size
from darknet.common.table import Row, Table
from darknet.data import ranking
from darknet.data.set_writer import (
    Entry,
    Files,
    Schema,
    label_texts,
    names_file,
    plain_stem,
    require_format,
    schema_texts,
)
from darknet.formats import model_labels
from darknet.formats.class_names import joined_names, positions_in, read_names
from darknet.formats.labels import find_labels, has_box_rows
from darknet.formats.output_file import require_writable
from darknet.formats.paths import DistinctStems, is_file
from darknet.formats.picture_list import PICTURE_SUFFIXES, TOOL_SUFFIXES, Listed, expand_source, require_present
from darknet.formats.splits import content_identities
from darknet.formats.tool_set import holds_objects
from darknet.infer.class_choice import of_classes
from darknet.infer.detections import above, as_labels, best_of_each_box
from darknet.infer.pipeline import DetectionPipeline
from darknet.media.pictures import Pixels
from darknet.metrics.evaluation import processed


@dataclass(frozen=True, repr=False)
class Labelling(Table, os.PathLike[str]):
    """What `Detector.label` has written, which serves as DATA. `to_dicts` has its pictures, the most useful first."""

    path: Path
    rows: list[Row]

    def __fspath__(self) -> str:
        return str(self.path)

    def to_dicts(self) -> list[Row]:
        return self.rows

    def __repr__(self) -> str:
        return f"<Labelling of {len(self.rows)} pictures in {self.path}>"


def _has_labels(picture: Path) -> bool:
    of_tools = (picture.with_suffix(suffix) for suffix in TOOL_SUFFIXES)
    return bool(find_labels(picture)) or any(is_file(path) and holds_objects(path) for path in of_tools)


def _new_pictures(sources: PathLike | Sequence[PathLike], out: Path) -> list[Listed]:
    """Without copies, and without those that have labels or that `out` has got already."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    if not (isinstance(paths, Sequence) and paths and all(isinstance(own, str | os.PathLike) for own in paths)):
        raise DarknetError("the pictures to label are a folder, a pattern or a list file, or several of those")
    pictures = [picture for source in paths for picture in expand_source(os.fspath(source))]
    require_present(pictures)
    recorded, given = model_labels.read_entries(out), {own.path.resolve() for own in pictures}
    in_out = [path for path in out.glob("*") if path.suffix.lower() in PICTURE_SUFFIXES]
    done = [path for path in in_out if path.name in recorded or path.resolve() not in given]
    done += [own.path for own in pictures if _has_labels(own.path)]
    identity = content_identities({*done, *(own.path for own in pictures)})
    known, new, passed = {identity[path] for path in done}, [], []
    for picture in sorted(pictures, key=lambda own: own.path.resolve().parent != out.resolve()):
        if identity[picture.path] in known:
            passed.append(picture.place)
        else:
            new.append(picture)
        known.add(identity[picture.path])
    warn_once_for(f"passed over pictures that have labels, are in {out} already, or are copies of others", passed)
    return new


def _names_for(out: Path, format: str, wanted: Sequence[str]) -> list[str]:
    """The folder's own classes keep their numbers."""
    if is_file(path := names_file(format, out)):
        return joined_names([read_names(path), wanted])
    if format == "yolo" and (labels := next(filter(has_box_rows, out.glob("*.txt")), None)):
        raise DarknetError(f"no {path.name} says what this file's classes are; add one, or choose another -out", labels)
    return list(wanted)


def _require_one_format(out: Path, format: str) -> None:
    """A folder's label files hide a tool's files, and a tool's hide each other."""
    kinds = {"yolo": any(map(has_box_rows, out.glob("*.txt"))), "cvat": any(out.glob("annotations*.xml"))}
    kinds["labelme"] = any(is_file((out / name).with_suffix(".json")) for name in model_labels.read_entries(out))
    kinds["json"] = any(out.glob("annotations*.json"))
    if any(is_there for kind, is_there in kinds.items() if kind != (format if format in kinds else "json")):
        raise DarknetError("this folder holds labels in another format; use that -format, or another -out", out)


def _file_names(pictures: Sequence[Path], out: Path) -> list[str]:
    """A picture keeps its name, unless a file in the folder has taken that."""
    stems, own = DistinctStems(), {path.resolve() for path in pictures}
    for stem in {path.stem for path in out.glob("*") if path.resolve() not in own} | {"classes", "model_labels"}:
        stems.take(stem)
    in_place = {path: stems.take(path.stem) for path in pictures if path.resolve().parent == out.resolve()}
    if twin := next((path for path, stem in in_place.items() if stem != path.stem), None):
        raise DarknetError("another file here has the same name but for its suffix; rename one", twin)
    return [(in_place.get(path) or stems.take(plain_stem(path))) + path.suffix for path in pictures]


def _write(entries: Sequence[Entry], schema: Schema, out: Path, format: str) -> None:
    """A picture in which nothing was found gets no label file, and no entry in a tool's."""
    stems = (f"annotations{number if number > 1 else ''}" for number in itertools.count(1))
    document = next(out / stem for stem in stems if not any(out.glob(f"{stem}.*")))
    labelled = [own for own in entries if len(own.objects) or format == "labelstudio"]  # whose tasks are no labels yet
    texts = label_texts(format, labelled, schema, out, document, is_model_made=True) if labelled else {}
    files = Files(texts, {out / own.name: own.source for own in entries})
    files.refuse_to_replace(overwrite=False)
    digests = {path.stem: model_labels.text_digest(text) for path, text in texts.items()}
    records = {
        own.name: model_labels.Entry(
            len(own.objects), digests.get(Path(own.name).stem) or digests.get(document.name, "")
        )
        for own in entries
    }
    model_labels.add_entries(out, records)  # first, so that no picture is ever there as background
    Files(schema_texts(format, schema, out) | texts, files.copies).write()


def label_pictures(
    pipeline: DetectionPipeline,
    names: Sequence[str],
    sources: PathLike | Sequence[PathLike],
    out: Path,
    format: str,
    count: int | None,
    thresholds: Thresholds,
    classes: Sequence[int] | None,
) -> Labelling:
    """`classes` are the numbers of those of the model's `names` that are wanted; None stands for all."""
    require_format(format)
    if count is not None and not (isinstance(count, int) and count > 0):
        raise DarknetError(f"count is a whole number above 0, not {count!r}")
    require_writable(out, "folder")
    _require_one_format(out, format)
    folder_names = _names_for(out, format, list(dict.fromkeys(names[own] for own in classes or range(len(names)))))
    if not (pictures := _new_pictures(sources, out)):
        return Labelling(out, [])
    low = thresholds._replace(score=min(thresholds.score, ranking.LOWEST_SCORE), by_class=())

    def look_at(pixels: Pixels) -> tuple[Size, Objects, ranking.Evidence]:
        views = pipeline.detect([pixels, np.ascontiguousarray(pixels[:, ::-1])], low)
        found, in_mirror = (best_of_each_box(of_classes(own, classes)) for own in views)
        labels = as_labels(above(found, thresholds.by_class or thresholds.score))
        labels = labels if labels.task == "rotated" else labels.clipped(0, 0, 1, 1)
        labels = labels[(labels.sides > 0).all(1)].renumbered(positions_in(names, folder_names))
        return found.size, labels, ranking.evidence_of(pixels, found, in_mirror)

    indices, results = zip(*processed(look_at, pictures, "Labelling", pipeline.resize), strict=True)
    chosen = ranking.ranked([evidence for *_, evidence in results])[:count]
    paths = [pictures[indices[index]].path for index, _ in chosen]
    entries = [
        Entry(path, name, *results[index][:2])
        for path, name, (index, _) in zip(paths, _file_names(paths, out), chosen, strict=True)
    ]
    keypoints = entries[0].objects.point_count if pipeline.nms.task == "keypoints" else 0
    _write(entries, Schema(folder_names, pipeline.nms.task, keypoint_names_for(keypoints)), out, format)
    return Labelling(
        out,
        [
            {"file": own.name, "usefulness": round(worth, 3), "objects": len(own.objects), "source": str(own.source)}
            for own, (_, worth) in zip(entries, chosen, strict=True)
        ],
    )
