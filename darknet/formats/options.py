"""Turns a section's text into a typed dataclass, which is the only list of that section's keys and defaults."""

import dataclasses
import math
import re
import types
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from darknet.common.dialect import Dialect
from darknet.common.errors import DarknetError, locate, suggestion, warn_of_each
from darknet.formats.cfg import Section

T = TypeVar("T")
_NUMBER = re.compile(r"([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)f?")
_LARGEST_INT, _LARGEST_FLOAT = 2**31 - 1, 3.4e38
_UNKNOWN = "has no key"
_MOST_HINTS = 100  # each costs a search
_MOST_NOTES = 20  # they are of many kinds, so more of them are shown


@dataclass(frozen=True)
class Rules:
    """What `option` knows about a key besides its type and default."""

    doc: str = ""
    key: str | None = None  # its spelling in a cfg, where that is not the field's name
    least: float | None = None
    most: float | None = None
    choices: Mapping[str, str | None] | None = None  # each with the one dialect that knows it, or None
    only: str | None = None  # the one dialect that reads the key
    identifies_dialect: bool = True  # whether the key's presence shows that dialect
    defaults: Mapping[str, Any] = field(default_factory=dict)  # by dialect
    inert: bool = False  # read but not acted on; `doc` says why
    own: bool = False  # no C Darknet reads the key


def option(default: Any, doc: str = "", *, least: float | None = None, most: float | None = None, **rules: Any) -> Any:
    """A field of an options dataclass, with a line for the reference and the range of valid values."""
    return field(default=default, metadata={"rules": Rules(doc, least=least, most=most, **rules)})


def own(default: Any, doc: str, **rules: Any) -> Any:
    """A key that is ours alone. Without it, a cfg works by Darknet's rules."""
    return option(default, doc, own=True, **rules)


def inert(why: str, only: str | None = None, default: str = "0", identifies_dialect: bool = True) -> Any:
    """A key that Darknet knows and we do not act on. Any value but the default gives a warning."""
    return option(default, why, only=only, inert=True, identifies_dialect=identifies_dialect)


def choices(*names: str) -> dict[str, str | None]:
    return dict.fromkeys(names)


@dataclass(frozen=True)
class Key:
    field: str
    type: Any
    default: Any
    rules: Rules


@cache
def keys_of(options: type) -> dict[str, Key]:
    hints = typing.get_type_hints(options)
    keys = {}
    for one in dataclasses.fields(options):
        kind, rules = hints[one.name], one.metadata.get("rules", Rules())
        if typing.get_origin(kind) in (types.UnionType, typing.Union):  # X | None
            kind = typing.get_args(kind)[0]
        keys[rules.key or one.name.lower()] = Key(one.name, kind, one.default, rules)
    return keys


class Reader:
    """Reads the sections of one cfg, and gathers their warnings so that like ones become one."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._notes: dict[tuple[str, str], list[int]] = {}

    def note(self, section: Section, key: str | None, message: str) -> None:
        self._notes.setdefault((section.path, f"[{section.type}] {message}"), []).append(section.line_of(key))

    def flush(self) -> None:
        kinds: dict[bool, list[str]] = {True: [], False: []}
        for (path, message), lines in self._notes.items():
            more = f" (and on {len(lines) - 1} more lines)" if len(lines) > 1 else ""
            kinds[_UNKNOWN in message].append(locate(message + more, path, lines[0]))
        self._notes.clear()
        warn_of_each("keys of the cfg are unknown", kinds[True])
        warn_of_each("values of the cfg are doubtful", kinds[False], _MOST_NOTES)

    def read(self, options: type[T], section: Section) -> T:
        keys, dialect = keys_of(typing.cast("type", options)), self.dialect.name
        values = {key.field: key.rules.defaults[dialect] for key in keys.values() if dialect in key.rules.defaults}
        for name, raw in section.options.items():
            key, text = keys.get(name), str(raw)
            if key is None:
                hint = suggestion(name, keys) if len(self._notes) < _MOST_HINTS else ""
                self.note(section, name, f"{_UNKNOWN} {name}, so it is ignored{hint}")
            elif key.rules.only not in (None, dialect):
                self.note(section, name, f"{name} is ignored: only the {key.rules.only} dialect reads it")
            elif key.rules.inert:
                if not _same_number(text, key.default):
                    self.note(section, name, f"{name}={text} has no effect: {key.rules.doc}")
            else:
                values[key.field] = self._convert(section, name, key, text)
        for name, key in keys.items():
            if key.default is dataclasses.MISSING and key.field not in values:
                raise section_error(section, None, f"needs {name}=")
        return options(**values)

    def _convert(self, section: Section, name: str, key: Key, text: str) -> Any:
        if key.type is str:
            known = key.rules.choices
            if known is not None and text.lower() not in known:
                hint = suggestion(text.lower(), known) or f"; use one of {', '.join(known)}"
                raise section_error(section, name, f"{name}={text} is unknown{hint}")
            return text if known is None else text.lower()
        if typing.get_origin(key.type) is not tuple:
            return self._number(section, name, key, key.type, text)
        items = [item.split() for item in text.split(",")]
        if not all(items):
            self.note(section, name, f"{name} has an empty item, which is dropped")
        if any(len(item) > 1 for item in items):
            self.note(section, name, f"{name} has numbers with only a space between them, read as separate items")
        kind = typing.get_args(key.type)[0]
        return tuple(self._number(section, name, key, kind, word) for item in items for word in item)

    def _number(self, section: Section, name: str, key: Key, kind: type, text: str) -> Any:
        match = _NUMBER.fullmatch(text.rstrip(", "))
        if not match or not math.isfinite(number := float(match[1])):
            hint = "write the decimal mark as a point" if re.fullmatch(r"-?\d*,\d+", text) else "write one in digits"
            raise section_error(section, name, f"{name}={text} is not a number; {hint}")
        if kind is not float and number != int(number):
            self.note(section, name, f"{name}={text} must be a whole number; read as {int(number)}")
        value = number if kind is float else int(number)
        least, most = key.rules.least, key.rules.most or (_LARGEST_FLOAT if kind is float else _LARGEST_INT)
        if least is not None and value < least:
            raise section_error(section, name, f"{name}={text} is too small; it must be at least {least}")
        if abs(value) > most:
            raise section_error(section, name, f"{name}={text} is too large; it must be at most {most}")
        return kind(value)


def section_error(section: Section, key: str | None, message: str) -> DarknetError:
    return DarknetError(f"[{section.type}] {message}", section.path, section.line_of(key))


def dialect_signs(options: type, section: Section) -> list[tuple[str, str]]:
    """The dialects that this section's keys and values give away, each with the text that does."""
    signs = []
    for name, value in section.options.items():
        if key := keys_of(options).get(name):
            dialect = (key.rules.choices or {}).get(str(value).lower()) or (
                key.rules.identifies_dialect and key.rules.only
            )
            if dialect:
                signs.append((dialect, f"{name}={value} on line {section.line_of(name)}"))
    return signs


def _same_number(text: str, default: str) -> bool:
    try:
        return float(text) == float(default)
    except ValueError:
        return text.lower() == default


def number_in(section: Section, key: str, default: float) -> float:
    """A key's value before the section is parsed. One that is no number is left for the parser to report."""
    with suppress(ValueError):
        if math.isfinite(number := float(section.options.get(key, default))):
            return number
    return default
