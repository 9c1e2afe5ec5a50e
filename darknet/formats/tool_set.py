"""A data set in the files of labelme, CVAT, Label Studio, COCO or VOC, read through the interface of a .data file."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from darknet.common.choices import TASKS, Task
from darknet.common.errors import DarknetError, warn_once_for
from darknet.formats.class_names import read_names
from darknet.formats.coco import Annotation, CocoFile
from darknet.formats.cvat import read_cvat
from darknet.formats.data_file import DataFile
from darknet.formats.documents import read_json, read_xml
from darknet.formats.files import read_lines
from darknet.formats.label_studio import own_name, read_label_studio
from darknet.formats.labelme import read_labelme
from darknet.formats.model_labels import FILE_NAME, UNCHANGED, unchanged_files
from darknet.formats.paths import is_file
from darknet.formats.picture_finder import PictureFinder
from darknet.formats.picture_list import TOOL_SUFFIXES, Listed
from darknet.formats.regions import Drawn, annotations_from
from darknet.formats.splits import Splitter, stable_fifth
from darknet.formats.voc import read_voc

TOOLS = "labelme, CVAT, Label Studio, COCO or VOC"
CLASSES_FILE, KEYPOINTS_FILE = "labels.txt", "keypoints.txt"
_NO_CLASSES = ("__ignore__", "_background_")  # which labelme's examples put into the list of labels
_SPLIT = re.compile(r"(?<![a-z])(?:(?P<train>train(ing)?)|(?P<valid>val(id(ation)?)?)|(?P<test>test))(?![a-z])")
_SIGNS_OF_OBJECTS = re.compile(
    rb'"(shapes|annotations|regions|objects|bbox|bndbox|boundingBox|rectanglelabels|polygonlabels)"\s*:\s*[\[{]'
    rb'|"images"\s*:\s*\[\s*\{[^}]*"file_name"|<bndbox>|<annotations>'
)


def holds_objects(path: Path) -> bool:
    """Whether a JSON or XML file has labelled objects in it."""
    with suppress(OSError), path.open("rb") as file:
        return bool(_SIGNS_OF_OBJECTS.search(file.read(1 << 16).replace(b"\0", b"")))
    return False


class Item(NamedTuple):
    """A picture's labels."""

    origin: str  # for messages
    size: tuple[float, float] | None  # that its lengths are measured against
    annotations: Sequence[Annotation]
    strays: Sequence[str]  # the labels of the regions that belong to no object


class _Document(NamedTuple):
    path: Path
    pictures: Sequence[Drawn]
    labels: Sequence[str] = ()  # that it declares
    coco: CocoFile | None = None  # which has the annotations, in place of regions
    is_of_one_picture: bool = False


def _read_document(path: Path) -> _Document | None:
    """None for a file of another kind."""
    if path.suffix.lower() == ".xml":
        if (root := read_xml(path)).tag == "annotation":
            return _Document(path, [read_voc(root, path)], is_of_one_picture=True)
        return _Document(path, *read_cvat(root, path)) if root.tag == "annotations" else None
    content = read_json(path)
    if isinstance(content, dict) and "shapes" in content:
        return _Document(path, [read_labelme(content, path)], is_of_one_picture=True)
    if isinstance(content, dict) and "images" in content and {"annotations", "categories"} & content.keys():
        coco = CocoFile(path, [], content)
        return _Document(path, [Drawn(own.file_name, own.size, ()) for own in coco.images], coco.names, coco)
    tasks = content if isinstance(content, list) else [content]
    if not (tasks and all(isinstance(own, dict) for own in tasks)):
        return None
    are_tasks = all(isinstance(own.get("data"), dict) for own in tasks) or any("annotation_id" in own for own in tasks)
    return _Document(path, read_label_studio(tasks, path)) if are_tasks else None


def _read_documents(files: Sequence[Path]) -> list[_Document]:
    """A file that cannot be read is an error only if it seems to hold labels."""
    documents: list[_Document] = []
    stems = {path.with_suffix("") for path in files if path.suffix.lower() not in TOOL_SUFFIXES}
    for path in (path for path in files if path.suffix.lower() in TOOL_SUFFIXES and path.name != FILE_NAME):
        try:
            documents += filter(None, [_read_document(path)])
        except DarknetError:
            if len(files) == 1 or path.with_suffix("") in stems or holds_objects(path) or "annot" in str(path).lower():
                raise
    return documents


def _in_natural_order(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))


class ToolSet(DataFile):
    """`path` is one such file, or a folder with these `files`. `images` is the pictures' folder, if it is elsewhere.

    A picture that no file mentions is left out, since nobody has said that it is background.
    """

    def __init__(
        self, path: Path, files: Sequence[Path], splitter: Splitter = stable_fifth, images: Path | None = None
    ) -> None:
        self._root, self._images = path if path.is_dir() else path.parent, images
        self._documents = _read_documents(files)
        self.items: dict[Path, Item] = {}  # by picture
        self.objects_without_picture = 0
        super().__init__(path, splitter)

    def _read(self) -> None:
        if not self._documents:
            found = (
                "this folder has no pictures with Darknet's label files, and no" if self.path.is_dir() else "this is no"
            )
            raise DarknetError(f"{found} file of {TOOLS}; export the labels in one of those formats", self.path)
        self._settle_names()
        near = [own / name for own in (self._root, self._root.absolute().parent) for name in ("JPEGImages", "images")]
        homes = [own for document in self._documents if not document.is_of_one_picture for own in self._homes(document)]
        self._finder = PictureFinder([self._images] if self._images else [self._root, *near, *homes])
        self._voc_splits = self._read_voc_splits()
        self._missing: list[str] = []
        paths = [document.path for document in self._documents]
        model_made = set(unchanged_files(paths, (path.parent for path in paths)))
        for document in sorted(self._documents, key=lambda own: own.path in model_made):
            self._add(document, yields=document.path in model_made)
        self._report(sorted(model_made))
        if "valid" not in self._split and "train" in self._split and "test" in self._split:
            self._split["valid"] = self._split.pop("test")
        self._entries = dict.fromkeys(self._split, (str(self.path), 0))

    def _listed_in(self, *file_names: str) -> list[str]:
        files = (path for name in file_names if is_file(path := self._root / name))
        return [name for path in files for name in read_names(path) if name not in _NO_CLASSES]

    def _settle_names(self) -> None:
        """The classes and the keypoints, in the order in which the files declare them, or else sorted."""
        regions = [own for document in self._documents for picture in document.pictures for own in picture.regions]
        points = {own.label for own in regions if own.kind == "point"}
        others = {own.label for own in regions if own.kind not in ("point", "other")}
        declared = [name for document in self._documents for name in document.labels]
        beside = self._listed_in(CLASSES_FILE, "classes.txt") if not declared else []
        of_coco = max((own.coco.keypoint_names for own in self._documents if own.coco), key=len, default=[])
        listed = of_coco or self._listed_in(KEYPOINTS_FILE) or [name for name in declared + beside if name in points]
        self._keypoint_names = list(dict.fromkeys([*listed, *_in_natural_order(points)]))
        only_points = set() if of_coco else set(self._keypoint_names) - others
        self._names = list(
            dict.fromkeys(own for own in [*beside, *declared, *sorted(others)] if own not in only_points)
        )
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._has_rotated = any(own.kind == "rotated" for own in regions)

    def _read_voc_splits(self) -> dict[str, str]:
        """By the pictures' stems, from the lists of VOC's own layout."""
        lists = {key: self._root / f"ImageSets/Main/{name}.txt" for key, name in (("test", "test"), ("valid", "val"))}
        return {own.strip(): key for key, path in lists.items() if is_file(path) for own in read_lines(path, "list")}

    def _homes(self, document: _Document, subset: str = "") -> list[Path]:
        """The folders that a file's pictures most likely lie in: train/ for train.json or instances_train.json."""
        folder, name = document.path.parent, subset or document.path.stem.rpartition("_")[2]
        above = folder.absolute().parent
        named = [
            own / name for own in (folder, folder / "images", above, above / "images") if _SPLIT.search(name.lower())
        ]
        return [self._images] if self._images else [*named, folder, folder / "images"]

    def _picture_of(self, document: _Document, drawn: Drawn) -> Path | None:
        names = [drawn.file_name, own_name(drawn.file_name)]
        if document.is_of_one_picture:  # its own name comes first: the one inside goes stale when pictures are renamed
            names.insert(0, document.path.stem + (Path(drawn.file_name).suffix or ".jpg"))
        homes = self._homes(document, drawn.subset)
        return next(filter(None, (self._finder.find(name, homes) for name in names if name)), None)

    def _split_of(self, document: _Document, drawn: Drawn, picture: Path) -> str:
        inner = document.path.relative_to(self._root)
        words = [drawn.subset, str(inner.parent if document.is_of_one_picture else inner)]
        words += [str(picture.parent.relative_to(self._root))] if picture.is_relative_to(self._root) else []
        named = _SPLIT.search(" ".join(words).lower())
        return self._voc_splits.get(picture.stem) or (named and named.lastgroup) or "train"

    def _add(self, document: _Document, yields: bool) -> None:
        """With `yields`, it leaves a picture to another file that has it too."""
        for index, drawn in enumerate(document.pictures):
            origin = str(document.path) if document.is_of_one_picture else f"{document.path}: {drawn.file_name}"
            annotations, strays = annotations_from(drawn.regions, self._numbers, self._keypoint_names)
            if document.coco:
                numbers = [self._numbers[name] for name in document.labels]
                annotations = [
                    own._replace(label=numbers[own.label]) for own in document.coco.images[index].annotations
                ]
            if (picture := self._picture_of(document, drawn)) is None:
                self._missing.append(origin)
                self.objects_without_picture += len(annotations)
            elif picture not in self.items:
                self.items[picture] = Item(origin, drawn.size, annotations, [own.label for own in strays])
                listed = Listed(picture, str(picture))
                self._split.setdefault(self._split_of(document, drawn, picture), []).append(listed)
            elif (first := self.items[picture]).origin == origin:  # one file lists the picture twice
                more = [own for own in annotations if own not in first.annotations]
                self.items[picture] = first._replace(annotations=[*first.annotations, *more])
            elif not yields:
                both = f"both {first.origin} and {origin} label this picture"
                raise DarknetError(f"{both}; name the file that you mean, or remove the other", picture)

    def _report(self, model_made: Sequence[Path]) -> None:
        if not self.items and self._missing:
            folders = ", ".join(map(str, self._finder.folders))
            fix = "put them there, or give `dataset convert` their folder with -images"
            raise DarknetError(f"none of its pictures is in {folders}; {fix}", self.path)
        if not self.items:
            raise DarknetError(
                "it has no labelled picture; in Label Studio, submit each one and export again", self.path
            )
        warn_once_for("left out labels whose picture is not found, or not once", self._missing)
        warn_once_for(UNCHANGED, list(map(str, model_made)))
        if self.path.is_dir():
            homes = {picture.parent for picture in self.items}
            others = [str(own) for own in self._finder.pictures if own.parent in homes and own not in self.items]
            warn_once_for("left out pictures that have no labels", others)

    def allows(self, task: Task, key: str = "train") -> bool:
        field = "keypoints" if task == "keypoints" else "segmentation"
        annotations = (own for item in self.items.values() for own in item.annotations)
        return task in ("boxes", "rotated") or any(getattr(own, field) for own in annotations)

    def richest_task(self) -> Task:
        if stated := next((task for task in TASKS if task == self.coco_task), None):
            return stated
        annotations = [own for item in self.items.values() for own in item.annotations if not own.crowd]
        outlines = [own.segmentation for own in annotations if own.segmentation]
        if self.allows("keypoints"):
            return "keypoints"
        if outlines and all(isinstance(own, list) and list(map(len, own)) == [8] for own in outlines):
            return "rotated" if self._has_rotated or len(outlines) == len(annotations) else "boxes"
        return "masks" if outlines and len(outlines) == len(annotations) else "boxes"

    @property
    def coco_task(self) -> str | None:
        """For COCO's files, the task that they state, or "". None for the other tools'."""
        return next((str(own.coco.task or "") for own in self._documents if own.coco), None)

    def sources(self, key: str) -> list[Path]:
        if key not in self:
            fix = "name the folder that holds both sets" if key == "train" else "add some"
            raise DarknetError(f"by the names of its files and folders, it has no {key} pictures; {fix}", self.path)
        return [self.path]

    def source_of(self, key: str) -> Path:
        return self.path

    def named_files(self) -> list[Path]:
        return [document.path for document in self._documents]

    def names(self) -> list[str]:
        return self._names

    def keypoint_names(self, count: int) -> list[str]:
        return self._keypoint_names

    @property
    def keypoint_shape(self) -> Sequence[int]:
        lengths = (len(own.keypoints or ()) // 3 for item in self.items.values() for own in item.annotations)
        return (count, 3) if (count := max(lengths, default=0)) else ()
