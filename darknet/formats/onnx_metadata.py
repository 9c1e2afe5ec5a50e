"""What our ONNX files say about themselves. Every entry is JSON, except `cfg`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from darknet.common.errors import DarknetError, PathLike
from darknet.common.shape import Shape
from darknet.formats.cfg import SectionList, pin_files
from darknet.formats.files import read_lines

VERSION = 3
OWN_KEY = "darknet_torch"
OPENCV_KEY = "darknet_torch_for_opencv"  # in its place, in a file with the outputs of OpenCV's Darknet reader


@dataclass(frozen=True)
class Selection:
    """The settings of the NMS inside an export: the lowest score, the overlap, and the most boxes."""

    thresh: float
    nms: float
    most: int

    def __post_init__(self) -> None:
        if not (0 <= self.thresh <= 1 and 0 <= self.nms <= 1 and self.most >= 1):
            raise DarknetError("thresh and iou lie between 0 and 1, and max_boxes is at least 1")


@dataclass(frozen=True)
class ExportOptions:
    """Which of the export's options were taken."""

    free_batch: bool = False
    free_size: bool = False
    raw: bool = False
    preprocess: bool = False
    half: bool = False
    int8: bool = False
    selection: Selection | None = None

    def other_size(self, shape: Shape) -> Shape:
        """A second input shape to test a free-size export on. It is twice as wide, so swapped axes would show."""
        return shape._replace(w=2 * shape.w) if self.free_size else shape


class Metadata(NamedTuple):
    version: int
    form: ExportOptions
    names: list[str]
    entries: Mapping[str, str]  # all of them, as text

    def decoded(self, key: str) -> Any:
        return json.loads(self.entries[key])


def lacks_metadata(path: PathLike) -> DarknetError:
    return DarknetError("this ONNX file lacks our metadata, or it is damaged; make it with `darknet_cli export`", path)


def as_metadata(
    sections: SectionList, dialect: str, form: ExportOptions, resize_mode: str, facts: Mapping[str, object]
) -> dict[str, str]:
    pin_files(sections)
    trees: dict[str, str] = {}
    for section in sections:
        section.options.pop("map", None)  # which only training reads
        if "tree" in section.options:
            trees[name := f"tree{len(trees)}.txt"] = "\n".join(read_lines(section.options["tree"], "tree file"))
            section.options["tree"] = name
    own = {"version": VERSION, "dialect": dialect, "fit": resize_mode, **asdict(form)}
    cfg = str(sections).encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    return {key: json.dumps(value) for key, value in {**facts, "trees": trees, OWN_KEY: own}.items()} | {"cfg": cfg}


def read_metadata(entries: Mapping[str, str], path: PathLike) -> Metadata:
    if OPENCV_KEY in entries:
        raise DarknetError("this export is for OpenCV's dnn module; to run it here, export without -format", path)
    try:
        own: dict[str, Any] = json.loads(entries[OWN_KEY])
        if (version := own["version"]) > VERSION:
            raise DarknetError(f"this export has format {version}, from a later release; upgrade darknet-torch", path)
        switches = {field.name: own[field.name] for field in fields(ExportOptions) if field.name != "selection"}
        form = ExportOptions(**switches, selection=own["selection"] and Selection(**own["selection"]))
        return Metadata(version, form, [str(name) for name in json.loads(entries["names"])], entries)
    except (KeyError, ValueError, TypeError, RecursionError):
        raise lacks_metadata(path) from None
