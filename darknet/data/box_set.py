"""A detector's data set: pictures with their boxes, checked before any work starts."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, warn_once_for, with_cases
from darknet.common.limits import is_much_lost
from darknet.common.objects import Objects
from darknet.common.polygons import Task
from darknet.common.shape import Size
from darknet.data.tool_labels import LEFT_OUT, ToolLabelReader
from darknet.formats.class_names import are_numbers, first_moved, one_name_per_class, positions_in, read_names
from darknet.formats.coco import Annotated, CocoFile
from darknet.formats.data_file import DataFile
from darknet.formats.labels import (
    ORPHANS,
    LabelReader,
    find_labels,
    has_box_rows,
    label_files,
    label_paths,
    orphan_labels,
    points_in,
    row_lengths,
)
from darknet.formats.model_labels import UNCHANGED, unchanged_files
from darknet.formats.paths import is_file
from darknet.formats.picture_list import UNREAD_SUFFIXES, Listed, read_picture_list, require_present
from darknet.formats.tool_set import ToolSet, holds_objects
from darknet.graph.stages import Resize
from darknet.infer.detections import Detections
from darknet.media.orientation import stored_form
from darknet.media.pictures import looks_readable, read_listed, read_picture, size_of_picture

MERGED_NAME = "item"  # of all classes as one
_PICTURES_JUDGED = 200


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
    if task == "boxes" and data.task != "boxes" and data.coco_task != "":
        advice = f"`train -fit -task {data.task}` learns their shapes"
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


def with_labels(
    pictures: list[Listed], classes: int | None, source: Path, data: DataFile | None = None, task: Task = "boxes"
) -> list[Labelled]:
    """As `read_labels`, but an error is raised, and the other findings become warnings. `source` lists the pictures."""
    samples, findings = read_labels(pictures, classes, data, task)
    if fatal := next((finding for finding in findings if finding.fatal), None):
        raise DarknetError(with_cases(fatal.summary, fatal.cases), source)
    for finding in findings:
        warn_once_for(finding.summary, finding.cases)
    return samples


def _some_label_files(pictures: Sequence[Listed]) -> list[Path]:
    return [own for picture in pictures[:: len(pictures) // _PICTURES_JUDGED + 1] if (own := find_labels(picture.path))]


def labels_allow(pictures: Sequence[Listed], data: DataFile, task: Task) -> bool:
    """Whether these pictures' labels seem to have the task's points."""
    if isinstance(data, ToolSet):
        return data.allows(task)
    return task in ("boxes", "rotated") or task == points_in(_some_label_files(pictures), bool(data.keypoint_shape))


def task_of_labels(data: DataFile) -> Task:
    """The task that keeps every object of a set, with as much of its shape as that allows."""
    if isinstance(data, ToolSet):
        return data.task
    files = [own for key in data.set_keys() for picture in data.pictures(key) if (own := find_labels(picture.path))]
    if (task := points_in(files, bool(data.keypoint_shape))) != "masks":
        return task
    lengths = row_lengths(files)
    return "rotated" if 8 in lengths and lengths <= {4, 8} else "boxes" if lengths & {4, 5} else "masks"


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


def _read_difficult(data: DataFile, classes: int | None) -> dict[int | None, Objects]:
    """The boxes to ignore, by the line of their picture in the `valid` list."""
    if "difficult" not in data:
        return {}
    files = {one.line: find_labels(one.path) for one in read_picture_list(data.file("difficult"), tuple(data.folders))}
    reader = LabelReader(classes, keypoint_shape=data.keypoint_shape)
    boxes = {line: reader.read(file) for line, file in files.items() if file}
    reader.report()
    return boxes


def merged(boxes: Objects) -> Objects:
    """The boxes, with every class set to 0."""
    return replace(boxes, class_id=0 * boxes.class_id)


@dataclass(frozen=True)
class ValidationSet:
    samples: list[Labelled]
    names: list[str]  # of the classes that are scored
    difficult: dict[int, Objects] = field(default_factory=dict)  # boxes to ignore, by the sample's index
    annotated: list[Annotated] | None = None  # each sample's entry in a COCO JSON
    coco_path: Path | None = None
    class_numbers: list[int | None] | None = None  # for each of the model's classes, the set's; None if they agree

    def only(self, classes: Sequence[int], model_classes: int) -> "ValidationSet":
        """The set without its other classes. `model_classes` is the count of the model's own."""
        new = {old: index for index, old in enumerate(classes)}
        numbers = [new.get(number) for number in range(len(self.names))]

        def kept_annotations(image: Annotated) -> Annotated:
            return image._replace(
                annotations=[own._replace(label=new[own.label]) for own in image.annotations if own.label in new]
            )

        return ValidationSet(
            [Labelled(sample.picture, sample.objects.renumbered(numbers)) for sample in self.samples],
            [self.names[number] for number in classes],
            {index: boxes.renumbered(numbers) for index, boxes in self.difficult.items()},
            self.annotated and [kept_annotations(image) for image in self.annotated],
            self.coco_path,
            [None if number is None else new.get(number) for number in self.class_numbers or range(model_classes)],
        )

    def as_one_class(self, model_classes: int) -> "ValidationSet":
        """With all classes merged, the model's too."""
        return ValidationSet(
            [Labelled(sample.picture, merged(sample.objects)) for sample in self.samples],
            [MERGED_NAME],
            {index: merged(boxes) for index, boxes in self.difficult.items()},
            self.annotated
            and [
                one._replace(annotations=[own._replace(label=0) for own in one.annotations]) for one in self.annotated
            ],
            self.coco_path,
            [0] * model_classes,
        )

    def renumbered(self, found: Detections) -> Detections:
        """A model's detections in the set's classes, without those of classes that the set lacks."""
        return found if self.class_numbers is None else found.renumbered(self.class_numbers)


def _boxes_of(image: Annotated, picture: Listed, crowd: bool) -> Objects:
    size = image.size or read_picture(picture.path).shape[1::-1]
    rows = np.array([(*a.box, a.label) for a in image.annotations if a.crowd == crowd]).reshape(-1, 5)
    return Objects.from_rows(
        np.column_stack([(rows[:, :2] + rows[:, 2:4] / 2) / size, rows[:, 2:4] / size, rows[:, 4]])
    )


def classes_in_set(data: DataFile, names: list[str]) -> tuple[list[str], list[int | None] | None]:
    """The set's classes, and the number there of each of a model's `names`; None for the numbers if they agree."""
    listed = data.listed_names()
    if not listed and isinstance(file := data.names(), Path) and not are_numbers(names):
        raise DarknetError("this names file is empty, so the set's classes cannot be matched with the model's", file)
    has_more = len(names) < len(listed) == data.count("classes", len(listed))  # and not just names to spare
    is_the_same = names == one_name_per_class(listed, len(names)) and not has_more
    if are_numbers(listed) or is_the_same or len(names) == len(listed) == 1:
        return names, None
    numbers = positions_in(names, listed)
    if all(number is None for number in numbers):
        lists = f"the model finds {', '.join(names[:3])}, and this set has {', '.join(listed[:3])}"
        fix = "if they are the same classes under other names, pass those as -names, in the model's order"
        raise DarknetError(f"the model and the set have no class name in common: {lists}; {fix}", data.path)
    unknown = [name for name, number in zip(listed, positions_in(listed, names), strict=True) if number is None]
    warn_once_for(f"{data.path}: the model has no class of these names, so it finds none of them", unknown)
    return listed, numbers


def read_validation_set(
    data: DataFile, names: list[str], single_class: bool = False, split: str = "valid", task: Task = "boxes"
) -> ValidationSet:
    """Reads the validation pictures and their truths, for a model whose classes have these `names`.

    A COCO JSON is the truth for COCO's figures, and for Darknet's too where there are no label files.
    """
    model_classes, (names, numbers) = len(names), (names, None) if single_class else classes_in_set(data, names)
    if split not in ("train", "valid"):
        raise DarknetError(f"split is train or valid, not {split!r}")
    key, classes = data.validation_key() if split == "valid" else split, None if single_class else len(names)
    pictures, annotated, path = listed_pictures(data, key), None, None
    if "annotations" in data and key == "valid" and "valid" in data:
        path = data.file("annotations")
        coco = CocoFile(path, None if single_class else names)
        annotated = [coco.of(picture) for picture in pictures]
    if annotated and not any(label_files(picture.path) for picture in pictures):
        pairs = list(zip(annotated, pictures, strict=True))
        samples = [Labelled(picture, _boxes_of(image, picture, crowd=False)) for image, picture in pairs]
        difficult = {index: _boxes_of(*pair, crowd=True) for index, pair in enumerate(pairs)}
    else:
        task = task if labels_allow(pictures, data, task) else "boxes"
        samples = with_labels(pictures, classes, data.source_of(key), data, task)
        by_line = _read_difficult(data, classes) if split == "valid" else {}
        difficult = {index: by_line[picture.line] for index, picture in enumerate(pictures) if picture.line in by_line}
    if isinstance(data, ToolSet):
        marked = enumerate(map(ToolLabelReader(data, "boxes").read_difficult, (own.path for own in pictures)))
        difficult = {index: boxes for index, boxes in marked if len(boxes)}
    valid = ValidationSet(samples, names, difficult, annotated, path, numbers)
    return valid.as_one_class(model_classes) if single_class else valid
