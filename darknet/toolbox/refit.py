"""Fits a cfg to another count of classes."""

import copy
from typing import cast

from darknet.common.errors import DarknetError
from darknet.formats.cfg import Section, SectionList
from darknet.formats.options import number_in, section_error
from darknet.nn.heads.base import Head
from darknet.nn.layers.registry import entry_for

_OUTPUT_KEYS = {"convolutional": "filters", "connected": "output"}


def _kind(section: Section) -> str:
    return entry_for(section).names[0]


def last_weighted(sections: SectionList) -> Section | None:
    return next((section for section in reversed(list(sections)[1:]) if _kind(section) in _OUTPUT_KEYS), None)


def head_sections(sections: SectionList) -> list[Section]:
    return [section for section in list(sections)[1:] if issubclass(entry_for(section).layer, Head)]


def _head_type(section: Section) -> type[Head]:
    return cast("type[Head]", entry_for(section).layer)


def _sections_at(sections: SectionList, reader: Section, key: str) -> list[Section]:
    """Those that a key refers to. What refers to none is left for the parser to report."""
    layers = list(sections)[1:]
    own, words = layers.index(reader), reader.options.get(key, "").replace(",", " ").split()
    numbers = [int(word) for word in words if word.removeprefix("-").isdecimal()]
    return [layers[index] for number in numbers if 0 <= (index := number + own * (number < 0)) < own]


def _inputs_of(sections: SectionList, head: Section) -> list[list[Section]]:
    """Each is one layer. A head that names its inputs may also have two that a route joins: boxes, then classes."""
    if not (keys := _head_type(head).source_keys):
        return [[head.prev]] if head.prev and head.prev is not sections.front else []
    sources = [source for key in keys for source in _sections_at(sections, head, key)]
    return [(_kind(source) == "route" and _sections_at(sections, source, "layers")) or [source] for source in sources]


def class_sections(sections: SectionList) -> list[Section]:
    """A detector's layers that give the class scores, and so are new when the classes are."""
    inputs = (parts for head in head_sections(sections) for parts in _inputs_of(sections, head))
    return [parts[-1] for parts in inputs if _kind(parts[-1]) in _OUTPUT_KEYS]


def _fit_head(sections: SectionList, head: Section, classes: int) -> None:
    for *others, last in _inputs_of(sections, head):
        if _kind(last) in _OUTPUT_KEYS:
            channels = classes if others else _head_type(head).input_channels(head, classes)
            last.options[_OUTPUT_KEYS[_kind(last)]] = str(channels)
        elif number_in(head, "classes", 20) != classes:
            fix = f"set classes={classes} and the sizes before it by hand"
            raise section_error(head, None, f"does not follow a convolution, so it cannot be fitted; {fix}")
    _head_type(head).set_classes(head, classes)


def _fit_classifier(sections: SectionList, classes: int) -> None:
    last = last_weighted(sections)
    if last is None:
        raise DarknetError("there is no [convolutional] or [connected] layer to fit to the classes", sections.path)
    key = _OUTPUT_KEYS[_kind(last)]
    if number_in(last, key, 1) != classes:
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
