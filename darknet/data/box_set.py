"""A detector's data set: pictures with their boxes, checked before any work starts."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet.common.choices import Task
from darknet.common.errors import DarknetError, warn_once_for, with_cases
from darknet.common.limits import is_much_lost
from darknet.common.objects import Objects
from darknet.common.shape import Size
from darknet.data.tool_labels import LEFT_OUT, ToolLabelReader
from darknet.formats.class_names import first_moved, read_names
from darknet.formats.data_file import DataFile
from darknet.formats.labels import (
    ORPHANS,
    LabelReader,
    has_box_rows,
    label_files,
    label_paths,
    orphan_labels,
)
from darknet.formats.model_labels import UNCHANGED, unchanged_files
from darknet.formats.paths import is_file
from darknet.formats.picture_list import UNREAD_SUFFIXES, Listed, require_present
from darknet.formats.tool_set import ToolSet, holds_objects
from darknet.graph.stages import Resize
from darknet.media.orientation import stored_form
from darknet.media.pictures import looks_readable, read_listed, size_of_picture

MERGED_NAME = "item"  # of all classes as one


@dataclass(frozen=True)
class Labelled:
    picture: Listed
    objects: Objects


class Finding(NamedTuple):
    summary: str  # the cause, and the fix
    cases: Sequence[str] = ()
    fatal: bool = False


def listed_pictures(data: DataFile, key: str) -> list[Listed]:
    """The pictures of one of the .data file's lists. A missing one is an error; a few unreadable ones are left out."""
    pictures = data.pictures(key)
    require_present(pictures)
    bad = {picture for picture in pictures if not looks_readable(picture.path)}
    cases = [picture.place for picture in pictures if picture in bad]
    if len(bad) == len(pictures):
        raise DarknetError(f"no picture can be read: {cases[0]} is empty, damaged or not a picture")
    if is_much_lost(len(bad), len(pictures) - len(bad)):
        fault = f"of {len(pictures)} pictures, too many are empty, damaged or not pictures; replace or remove them"
        raise DarknetError(with_cases(fault, cases))
    warn_once_for("skipped pictures that are empty, damaged or not pictures", cases)
    return [picture for picture in pictures if picture not in bad]


def _unread_labels(unlabelled: Sequence[Listed], orphans: Sequence[str], pictures: Sequence[Listed]) -> list[str]:
    """The cases in which someone has labelled a picture, and the labels would not be used."""
    foreign = (picture.path.with_suffix(suffix) for picture in unlabelled for suffix in (".xml", ".json"))
    cases = [f"{path} is in another tool's format" for path in foreign if is_file(path) and holds_objects(path)]
    unread_stems = {
        path.stem
        for folder in {picture.path.parent for picture in pictures if orphans}
        for path in folder.glob("*")
        if path.suffix.lower() in UNREAD_SUFFIXES
    }
    cases += [
        f"{own} is for a picture of a kind that cannot be read" for own in orphans if Path(own).stem in unread_stems
    ]
    misnamed = zip((own for own in orphans if Path(own).stem not in unread_stems), unlabelled, strict=False)
    return cases + [f"{own} has no picture, while {picture.name} has no label file" for own, picture in misnamed]


def _losses(reader: LabelReader, labelled: int, unread: Sequence[str]) -> Iterator[Finding]:
    skipped = {summary: cases for summary, cases in reader.faults.items() if summary.startswith("skipped")}
    causes = "".join(f"; {summary}, such as {cases[0]}" for summary, cases in skipped.items())
    if not reader.rows:
        yield Finding(f"the label files of these pictures hold no usable box{causes}", fatal=True)
    elif is_much_lost(reader.skipped_rows, reader.rows):
        share = f"{reader.skipped_rows} of {reader.skipped_rows + reader.rows} label rows cannot be used"
        yield Finding(f"{share}, so their objects would count as background; mend or delete them{causes}", fatal=True)
    if is_much_lost(len(unread), labelled):
        yield Finding("the labels of too many pictures would be left out; convert or rename them", unread, fatal=True)


def _conflicting_parts(label_folders: set[Path]) -> Iterator[Finding]:
    """Labelling tools leave their class names beside the labels. Two that disagree show sets that were just merged."""
    files = [folder / name for folder in sorted(label_folders) for name in ("classes.txt", "_darknet.labels")]
    lists = {tuple(read_names(path)): path for path in files if is_file(path) and not has_box_rows(path)}
    for one, other in itertools.combinations(lists, 2):
        if moved := first_moved(one, other):
            fix = "name the folder that holds both as DATA, which joins them by name; or delete the outdated file"
            yield Finding(f"{lists[one]} and {lists[other]} number the class {moved} differently; {fix}", fatal=True)
            return


def _read_tool_labels(
    pictures: list[Listed], classes: int | None, data: ToolSet, task: Task
) -> tuple[list[Labelled], list[Finding]]:
    reader = ToolLabelReader(data, task)
    samples = [Labelled(picture, reader.read(picture.path)) for picture in pictures]
    findings = [Finding(summary, cases) for summary, cases in reader.faults.items()]
    if strays := [
        f"{data.items[own.path].origin}: {label}" for own in pictures for label in data.items[own.path].strays
    ]:
        findings.append(Finding(f"{LEFT_OUT} that have no area, and are no object's keypoints", strays))
    if task == "boxes" and (richest := data.richest_task()) != "boxes" and data.coco_task != "":
        advice = f"`train -fit -task {richest}` learns their shapes"
        findings.append(Finding(f"took only the boxes of labels that have more; {advice}", [str(data.path)]))
    if not data.allows(task):
        findings.append(Finding(f"these labels have nothing for the task {task}", fatal=True))
    elif pictures and not any(len(sample.objects) for sample in samples):
        causes = "".join(f"; {summary}, such as {cases[0]}" for summary, cases, _ in findings)
        findings.append(Finding(f"the labels of these pictures hold no usable box{causes}", fatal=True))
    elif classes is not None and classes_used(samples) > classes:
        counts = f"it has {len(data.names())} classes, and the network {classes}"
        findings.append(Finding(f"{counts}; train with -fit", fatal=True))
    return samples, findings


def read_labels(
    pictures: list[Listed], classes: int | None, data: DataFile | None, task: Task = "boxes"
) -> tuple[list[Labelled], list[Finding]]:
    """Each picture with its boxes, and what is wrong with the labels. A picture without a label file has no boxes."""
    if isinstance(data, ToolSet):
        return _read_tool_labels(pictures, classes, data, task)
    found = {picture: own for picture in pictures if (own := label_files(picture.path))}
    reader = LabelReader(classes, [own[0] for own in found.values()], data.keypoint_shape if data else (), task)
    samples, findings = [], []
    for picture in pictures:
        boxes = reader.objects()
        try:
            if picture in found:
                boxes = reader.read(
                    found[picture][0], data.class_numbers(picture.path, found[picture][0]) if data else None
                )
        except DarknetError as error:
            findings.append(Finding(str(error), fatal=True))
        if task == "rotated" and boxes.point_count != 4:
            boxes = boxes.as_rectangles(picture_sizes([Labelled(picture, boxes)])[0])
        samples.append(Labelled(picture, boxes))

    if found and task == "keypoints" and not reader.keypoint_shape[0]:
        fix = "each row needs a box and then x y visibility for each, and kpt_shape states their count"
        findings.append(Finding(f"these labels have no keypoints; {fix}", fatal=True))
    unlabelled = [picture for picture in pictures if picture not in found]
    orphans = orphan_labels(picture.path for picture in pictures)
    if pictures and not found:
        tried = " or ".join(map(str, label_paths(pictures[0].path)))
        findings.append(
            Finding(f"none of these pictures has a label file; the first one's would be {tried}", fatal=True)
        )
    elif pictures:
        findings += _losses(reader, len(found), _unread_labels(unlabelled, orphans, pictures))
    if not (data and any(data.class_numbers(one.path, own[0]) for one, own in itertools.islice(found.items(), 1))):
        findings += _conflicting_parts({own[0].parent for own in found.values()})
    several = [own for own in found.values() if len(own) > 1 and len({path.read_bytes() for path in own}) > 1]
    doubts = {
        "pictures have two different label files, and the first is used": [
            f"{own[0]}, not {own[1]}" for own in several
        ],
        "pictures have no label file, and count as background; an empty file says so on purpose": [
            f"{picture.place}: no {' or '.join(map(str, label_paths(picture.path)))}" for picture in unlabelled
        ],
        ORPHANS: orphans,
        UNCHANGED: list(
            map(str, unchanged_files((own[0] for own in found.values()), (own.path.parent for own in found)))
        ),
    }
    return samples, findings + [Finding(summary, cases) for summary, cases in (doubts | reader.faults).items() if cases]


def report_findings(findings: Sequence[Finding], source: Path) -> None:
    """Raises the first fatal finding, or else warns of each. `source` lists the pictures."""
    if fatal := next((finding for finding in findings if finding.fatal), None):
        raise DarknetError(with_cases(fatal.summary, fatal.cases), source)
    for finding in findings:
        warn_once_for(finding.summary, finding.cases)


def with_labels(
    pictures: list[Listed], classes: int | None, source: Path, data: DataFile | None = None, task: Task = "boxes"
) -> list[Labelled]:
    """As `read_labels`, with the findings reported."""
    samples, findings = read_labels(pictures, classes, data, task)
    report_findings(findings, source)
    return samples


def read_box_set(data: DataFile, key: str, classes: int | None, task: Task = "boxes") -> list[Labelled]:
    return with_labels(listed_pictures(data, key), classes, data.source_of(key), data, task)


def classes_used(samples: Iterable[Labelled]) -> int:
    """One more than the highest class number in the labels."""
    return 1 + int(max((sample.objects.class_id.max(initial=0) for sample in samples), default=0))


def picture_sizes(samples: Sequence[Labelled]) -> list[Size]:
    """The pictures' sizes, from their headers where those can be read. A damaged picture counts as one pixel."""

    def size_of(sample: Labelled) -> Size:
        if stored := stored_form(sample.picture.path):
            return stored.upright_size
        pixels = read_listed(sample.picture)
        return (1, 1) if isinstance(pixels, DarknetError) else size_of_picture(pixels)

    with ThreadPoolExecutor(4) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's, of large pictures; and ours, which come again in training
        return list(pool.map(size_of, samples))


def sizes_in_input(samples: Sequence[Labelled], resize: Resize) -> NDArray[np.float64]:
    """The width and height of every box, as fractions of the network's input: (boxes, 2)."""
    sizes = [sample.objects.sides.astype(float) for sample in samples]
    if resize.mode != "stretch" or resize.tile:
        for own, size in zip(sizes, picture_sizes(samples), strict=True):
            own *= np.divide(resize.scaled_size(size), resize.size)
    return np.concatenate(sizes).clip(max=1)


def merged(boxes: Objects) -> Objects:
    """The boxes, with every class set to 0."""
    return replace(boxes, class_id=0 * boxes.class_id)
