"""What our ONNX files say about themselves. Every entry is JSON, except `cfg`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from darknet.common.errors import DarknetError, PathLike
from darknet.common.shape import Shape
from darknet.formats.cfg import SectionList, cfg_from_text, pin_files
from darknet.formats.files import read_lines

VERSION = 1
_KEY = "darknet_torch"


@dataclass(frozen=True)
class Selection:
    thresh: float
    nms: float
    most: int

    def __post_init__(self) -> None:
        if not (0 <= self.thresh <= 1 and 0 <= self.nms <= 1 and self.most >= 1):
            raise DarknetError("thresh and iou lie between 0 and 1, and max_boxes is at least 1")


@dataclass(frozen=True)
class Form:
    """Which of the export's options were taken."""

    free_batch: bool = False
    free_size: bool = False
    raw: bool = False
    preprocess: bool = False
    half: bool = False
    int8: bool = False
    selection: Selection | None = None

    def other_size(self, shape: Shape) -> Shape:
        """One that a network with a free size should take, and that tells height from width."""
        return shape._replace(w=2 * shape.w) if self.free_size else shape


class Metadata(NamedTuple):
    sections: SectionList
    dialect: str
    form: Form
    letter_box: bool
    names: list[str]
    trees: dict[str, str]  # the text of each file that the cfg names


def as_metadata(
    sections: SectionList, dialect: str, form: Form, fit: str, facts: Mapping[str, object]
) -> dict[str, str]:
    pin_files(sections)
    trees: dict[str, str] = {}
    for section in sections:
        section.options.pop("map", None)  # which only training reads
        if "tree" in section.options:
            trees[name := f"tree{len(trees)}.txt"] = "\n".join(read_lines(section.options["tree"], "tree file"))
            section.options["tree"] = name
    own = {"version": VERSION, "dialect": dialect, "fit": fit, **asdict(form)}
    cfg = str(sections).encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    return {key: json.dumps(value) for key, value in {**facts, "trees": trees, _KEY: own}.items()} | {"cfg": cfg}


def read_metadata(entries: Mapping[str, str], path: PathLike) -> Metadata:
    try:
        own: dict[str, Any] = json.loads(entries[_KEY])
        if (version := own.pop("version")) > VERSION:
            raise DarknetError(f"this export has format {version}, from a later release; upgrade darknet-torch", path)
        dialect, fit, selection = own.pop("dialect"), own.pop("fit"), own.pop("selection")
        form = Form(**own, selection=selection and Selection(**selection))
        names = [str(name) for name in json.loads(entries["names"])]
        trees = {str(name): str(text) for name, text in json.loads(entries["trees"]).items()}
        return Metadata(cfg_from_text(entries["cfg"], str(path)), dialect, form, fit == "letterbox", names, trees)
    except (KeyError, ValueError, TypeError, AttributeError):
        raise DarknetError("this ONNX file lacks our metadata; make it with `darknet_cli export`", path) from None
