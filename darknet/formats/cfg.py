"""A cfg file as a doubly linked list of sections, which can be edited and written back with its comments."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyparsing as pp

from darknet.common.errors import DarknetError, PathLike, locate, warn_of_each
from darknet.common.limits import MAX_LAYERS, MAX_SETTINGS_BYTES
from darknet.formats.files import read_lines
from darknet.formats.output_file import write_text
from darknet.formats.paths import find
from darknet.formats.runs import EXPORT_SUFFIXES, model_suffix
from darknet.formats.stock import find_cfg


@cache
def _line_grammar() -> pp.ParserElement:
    comment = pp.Regex(r"(?:[#;]|//).*")
    header = pp.Suppress("[") + pp.Regex(r"[^\[\]=]+")("type") + pp.Suppress("]")
    value = pp.Regex(r"(?:(?!\s//|(?<=\d)//)[^#;])*")
    option = pp.Regex(r"(?!//)[^\[=#;][^=#;]*")("key") + pp.Suppress("=") + value("value")
    return (pp.Opt(option | header) + pp.Opt(comment)).parse_with_tabs()


@dataclass(frozen=True)
class _Line:
    text: str
    number: int
    key: str | None = None  # None for comments, blank lines and repeats of a key
    value: str = ""


class Section:
    """One `[type]` and its options. The type and the keys are in lower case; the values are text."""

    def __init__(self, type: str, options: dict[str, str] | None = None, line: int = 0, path: str = "<cfg>") -> None:
        self.type = type
        self.options = dict(options or {})
        self.line = line
        self.path = path
        self.next: Section | None = None
        self.prev: Section | None = None
        self.header_line = _Line("", line)
        self.body: list[_Line] = []
        self.key_lines: dict[str | None, int] = {}

    def line_of(self, key: str | None) -> int:
        """The line of a key, or the section's own if the file does not have the key."""
        return self.key_lines.get(key, self.line)

    def text_lines(self) -> list[str]:
        """As the cfg's file has it, with its comments."""
        lines = [self.header_line.text if self.header_line.value == self.type else f"[{self.type}]"]
        end = 1  # new keys go after the last old one, ahead of the comments that introduce the next section
        for line in self.body:
            if line.key is None:
                lines.append(line.text)
            elif line.key in self.options:
                key, _, rest = line.text.partition("=")
                lines.append(f"{key}={rest.replace(line.value, str(self.options[line.key]), 1)}")
                end = len(lines)
        written = {line.key for line in self.body}
        lines[end:end] = [f"{key}={value}" for key, value in self.options.items() if key not in written]
        return lines if self.header_line.text else [*lines, ""]

    def __repr__(self) -> str:
        return f"Section({self.type!r}, {self.options!r}, line={self.line})"


class SectionList:
    """The sections of a cfg, from `front` to `back`. `str()` gives the file's text."""

    def __init__(self, path: str = "<cfg>") -> None:
        self.path = path
        self.front: Section | None = None
        self.back: Section | None = None
        self.size = 0
        self.preamble: list[_Line] = []

    def insert_after(self, place: Section | None, section: Section) -> None:
        """Link `section` in after `place`, or at the front if that is None."""
        section.prev, section.next = place, place.next if place else self.front
        self._link(section.prev, section)
        self._link(section, section.next)
        self.size += 1

    def append(self, section: Section) -> None:
        """At the end."""
        self.insert_after(self.back, section)

    def remove(self, section: Section) -> None:
        """Takes it out of the list."""
        self._link(section.prev, section.next)
        section.prev = section.next = None
        self.size -= 1

    def _link(self, first: Section | None, second: Section | None) -> None:
        if first:
            first.next = second
        else:
            self.front = second
        if second:
            second.prev = first
        else:
            self.back = first

    def write(self, path: PathLike) -> None:
        """Saves the cfg, with its comments and its order."""
        write_text(path, str(self))

    def __repr__(self) -> str:
        return f"<SectionList of {self.path}: {self.size} sections>"

    def __iter__(self) -> Iterator[Section]:
        section = self.front
        while section:
            following = section.next
            yield section
            section = following

    def __len__(self) -> int:
        return self.size

    def __str__(self) -> str:
        lines = [line.text for line in self.preamble] + [line for section in self for line in section.text_lines()]
        return "".join(f"{line}\n" for line in lines)

    def __reduce__(self) -> tuple[Any, ...]:
        # Copying node by node would recurse once per section.
        return cfg_from_text, (str(self), self.path)


def _parse(lines: list[str], path: str, quiet: bool = False) -> SectionList:
    sections = SectionList(path)
    strays: list[str] = []
    repeats: list[str] = []
    parsed: dict[str, dict[str, str] | None] = {}  # most lines of a cfg are repeats
    for number, text in enumerate(lines, 1):
        if text not in parsed:
            try:
                parsed[text] = _line_grammar().parse_string(text.strip(), parse_all=True).as_dict()
            except pp.ParseException:
                parsed[text] = None
        parts, section, line = parsed[text], sections.back, _Line(text, number)
        if parts is None:
            strays.append(_judge_stray(text.strip(), path, number, section is not None))
        elif "type" in parts:
            section = Section("".join(parts["type"].split()).lower(), line=number, path=path)
            section.header_line = _Line(text, number, value=section.type)
            sections.append(section)
            continue
        elif "key" in parts:
            key, value = "".join(parts["key"].split()).lower(), parts.get("value", "").strip()
            if section is None:
                raise DarknetError(f"{key}= comes before any section; a cfg starts with [net]", path, number)
            if key not in section.options:
                section.options[key] = value
                section.key_lines[key] = number
                line = _Line(text, number, key, value)
            else:
                first = f"{key}={section.options[key]} on line {section.line_of(key)}"
                cause = f"[{section.type}] repeats {key}; as in Darknet the first counts, {first}"
                repeats.append(locate(cause, path, number))
        (section.body if section else sections.preamble).append(line)
    if not quiet:
        warn_of_each("lines of the cfg are skipped", strays)
        warn_of_each("keys of the cfg are repeated", repeats)
    return sections


def _judge_stray(text: str, path: str, number: int, in_section: bool) -> str:
    """The warning. Darknet skips what it cannot parse, which is harmless for prose but not for a header or option."""
    shown = repr(text[:60])
    if text.startswith("<") and not in_section:
        raise DarknetError("this is a web page, not a cfg; download the raw file", path, number)
    if text.startswith("[") or re.fullmatch(r"\w+\]", text):
        raise DarknetError(f"{shown} is not a section header; write [name] on a line of its own", path, number)
    if re.match(r"\w+(\s*:\s*\S+$|\s+[-.\d]+$)|[-.\d,][-.\d,\s]*$|=", text):
        raise DarknetError(f"cannot read {shown}; write key=value on one line", path, number)
    return locate(f"skipped {shown}, which is not key=value; start a comment with #", path, number)


def pin_files(sections: SectionList) -> None:
    """Makes the cfg's `tree` and `map` paths absolute, in place, so that it works from any folder."""
    folder = Path(sections.path).absolute().parent
    for section in sections:
        for key in {"tree", "map"} & set(section.options):
            section.options[key] = str(find(section.options[key], [folder, folder.parent], any_case=True).absolute())


def cfg_from_text(text: str, path: str) -> SectionList:
    """Parses cfg text that ends in a newline. It gives no warnings: the text was read before, or we wrote it."""
    return _parse(text.split("\n")[:-1], path, quiet=True)


def read_cfg(path: PathLike) -> SectionList:
    """Read a cfg file, or the stock network of that name.

        sections = darknet.read_cfg("my.cfg")
        sections.front.options["width"] = "608"
        sections.write("wide.cfg")

    The result keeps the file's comments and order, and `parse_network_cfg` takes it.
    """
    if model_suffix(path):
        raise DarknetError("this file holds a whole model, and is no cfg; `Detector` or `Classifier` runs it", path)
    if Path(path).suffix.lower() == EXPORT_SUFFIXES["ncnn"]:
        raise DarknetError("this is an export for ncnn, which only ncnn runs; name the cfg and weights", path)
    file = find_cfg(Path(path))
    lines = read_lines(file, "cfg file", MAX_SETTINGS_BYTES)
    headers = [number for number, line in enumerate(lines, 1) if line.lstrip().startswith("[")]
    if len(headers) > MAX_LAYERS + 1:
        cause = f"too many layers: {len(headers) - 1:,}, where the limit is {MAX_LAYERS:,}"
        raise DarknetError(cause, file, headers[MAX_LAYERS + 1])
    return _parse(lines, str(file))
