"""Fits a cfg to another count of classes."""

import copy
import math
from contextlib import suppress

from darknet.common.errors import DarknetError
from darknet.formats.cfg import Section, SectionList
from darknet.formats.options import section_error
from darknet.nn.heads.base import Head
from darknet.nn.layers.registry import entry_for

_OUTPUT_KEYS = {"convolutional": "filters", "connected": "output"}


def _kind(section: Section) -> str:
    return entry_for(section).names[0]


def last_weighted(sections: SectionList) -> Section | None:
    return next((section for section in reversed(list(sections)[1:]) if _kind(section) in _OUTPUT_KEYS), None)


def head_sections(sections: SectionList) -> list[Section]:
    return [section for section in list(sections)[1:] if issubclass(entry_for(section).layer, Head)]


def _number(section: Section, key: str, default: float) -> float:
    """A value that is no number is left for the parser to report."""
    with suppress(ValueError):
        if math.isfinite(number := float(section.options.get(key, default))):
            return number
    return default


def _outputs_for(head: Section, classes: int) -> int:
    num, kind = int(_number(head, "num", 1)), _kind(head)
    if kind == "detection":
        return int(_number(head, "side", 7)) ** 2 * (classes + 5 * num)
    if kind == "region":
        return num * (int(_number(head, "coords", 4)) + 1 + classes)
    anchors = len(head.options.get("mask", "").replace(",", " ").split()) or num
    box_values = 8 if kind == "gaussian_yolo" else 4
    return anchors * (box_values + 1 + classes)


def _sections_at(sections: SectionList, reader: Section, key: str) -> list[Section]:
    """Those that a key refers to. What refers to none is left for the parser to report."""
    layers = list(sections)[1:]
    own, words = layers.index(reader), reader.options.get(key, "").replace(",", " ").split()
    numbers = [int(word) for word in words if word.removeprefix("-").isdecimal()]
    return [layers[index] for number in numbers if 0 <= (index := number + own * (number < 0)) < own]


def _anchor_free_inputs(sections: SectionList, head: Section) -> list[list[Section]]:
    """Each is one convolution, or two that a route joins: for the boxes, then for the classes."""
    sources = [source for key in ("layers", "one_to_many") for source in _sections_at(sections, head, key)]
    return [(_kind(source) == "route" and _sections_at(sections, source, "layers")) or [source] for source in sources]


def class_sections(sections: SectionList) -> list[Section]:
    """A detector's layers that give the class scores, and so are new when the classes are."""
    found: list[Section | None] = []
    for head in head_sections(sections):
        if _kind(head) == "anchor_free":
            found += [parts[-1] for parts in _anchor_free_inputs(sections, head)]
        elif head.prev is not sections.front:
            found.append(head.prev)
    return [section for section in found if section and _kind(section) in _OUTPUT_KEYS]


def _fit_anchor_free(sections: SectionList, head: Section, classes: int) -> None:
    for *others, last in _anchor_free_inputs(sections, head):
        if _kind(last) == "convolutional":
            last.options["filters"] = str(classes + (0 if others else 4 * int(_number(head, "bins", 16))))
        elif _number(head, "classes", 20) != classes:
            fix = f"set classes={classes} and the sizes before it by hand"
            raise section_error(head, None, f"has an input that no convolution gives, so it cannot be fitted; {fix}")


def _fit_head(sections: SectionList, head: Section, classes: int) -> None:
    before, feeder = _number(head, "classes", 20), head.prev
    if _kind(head) == "anchor_free":
        _fit_anchor_free(sections, head, classes)
    elif feeder is not None and feeder is not sections.front and _kind(feeder) in _OUTPUT_KEYS:
        feeder.options[_OUTPUT_KEYS[_kind(feeder)]] = str(_outputs_for(head, classes))
    elif before != classes:
        fix = f"set classes={classes} and the sizes before it by hand"
        raise section_error(head, None, f"does not follow a convolution, so it cannot be fitted; {fix}")
    if before != classes:
        for key in ("tree", "map", "counters_per_class"):
            head.options.pop(key, None)
        if head.options.get("loss") == "yolov5":  # whose class loss is a mean over the classes
            head.options["cls_gain"] = f"{_number(head, 'cls_gain', 0.5) * classes / max(before, 1):.6g}"
    head.options["classes"] = str(classes)


def _fit_classifier(sections: SectionList, classes: int) -> None:
    last = last_weighted(sections)
    if last is None:
        raise DarknetError("there is no [convolutional] or [connected] layer to fit to the classes", sections.path)
    key = _OUTPUT_KEYS[_kind(last)]
    if _number(last, key, 1) != classes:
        last.options[key] = str(classes)
        list(sections)[-1].options.pop("tree", None)


def with_classes(sections: SectionList, classes: int) -> SectionList:
    """A copy of a detector's or a classifier's cfg, for that many classes."""
    sections = copy.deepcopy(sections)
    heads = head_sections(sections)
    for head in heads:
        _fit_head(sections, head, classes)
    if not heads:
        _fit_classifier(sections, classes)
    return sections
