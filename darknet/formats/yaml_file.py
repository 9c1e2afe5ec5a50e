"""A YAML file of `key: value` lines. Nothing in it is constructed or run, and `no` or `1e-3` stay the text they are."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import yaml

from darknet.common.errors import DarknetError, PathLike, locate, warn_of_each
from darknet.common.limits import MAX_SETTINGS_BYTES
from darknet.formats.files import is_undecoded, read_lines

_SLIPS = {
    r"\s*\w+\s*=": "write a colon in place of =",
    r"\s*\w+\s*\uff1a": "write a plain colon in place of the full-width one",
    r"\s*(\w{2,}|\d):[^\s#]|\w+:\s*\{\s*\d+:\S": "put a space after the colon",
    r"\s*-[^\s\d.-]": "put a space after the dash",
    r'\s*\w+:\s+"[^"]*\\': "a backslash in double quotes is an escape; use single quotes, or none",
}


def _is_merge(key: yaml.Node) -> bool:
    return key.tag.endswith(":merge")


def _with_merged(first: yaml.Node) -> Iterator[yaml.MappingNode]:
    """The mapping, and each that it takes in with `<<`, once. An earlier one's keys count before a later one's."""
    waiting, seen = [first], set()
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, yaml.MappingNode):
            yield node
            waiting += reversed([value for key, value in node.value if _is_merge(key)])
        elif isinstance(node, yaml.SequenceNode):
            waiting += reversed(node.value)


@dataclass(frozen=True)
class Entry:
    node: yaml.Node
    line: int

    @property
    def text(self) -> str:
        """A scalar's text. A list or a mapping gives "...", or "" if it is empty."""
        if isinstance(self.node, yaml.ScalarNode):
            return "" if self.node.tag.endswith(":null") else self.node.value
        return "..." if self.node.value else ""

    @cached_property
    def value(self) -> str | list[str] | dict[str, str] | None:
        """None for anything more deeply nested. It is made on demand, since a long list may have many aliases."""
        if isinstance(self.node, yaml.ScalarNode):
            return self.text
        leaves = self.node.value
        if isinstance(self.node, yaml.MappingNode):
            pairs = [pair for mapping in reversed([*_with_merged(self.node)]) for pair in mapping.value]
            leaves = [one for pair in pairs if not _is_merge(pair[0]) for one in pair]
        if not all(isinstance(leaf, yaml.ScalarNode) for leaf in leaves):
            return None
        texts = [leaf.value for leaf in leaves]
        return texts if isinstance(self.node, yaml.SequenceNode) else dict(zip(texts[::2], texts[1::2], strict=True))


def near_miss(lines: Sequence[str], path: PathLike, first: int = 1) -> DarknetError | None:
    """The error for the first line, from number `first` on, that has one of the usual slips."""
    for number, line in enumerate(lines[first - 1 :], first):
        for pattern, fix in _SLIPS.items():
            if re.match(pattern, line):
                return DarknetError(f"{line.strip()[:60]!r} is not YAML as it was meant: {fix}", path, number)
    return None


def read_yaml(path: PathLike, what: str) -> dict[str, Entry]:
    """The file's top-level entries, by their keys in lower case. `what` names the file in messages."""
    lines = read_lines(path, what, MAX_SETTINGS_BYTES)
    if bad := next((n for n, line in enumerate(lines, 1) if is_undecoded(re.split(r"(?:^|\s)#", line)[0])), None):
        raise DarknetError(f"this {what} is not in UTF-8, so this line is garbled; save the file as UTF-8", path, bad)
    text = "\n".join(lines).encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    try:
        root = yaml.compose(text.expandtabs(2).replace("\xa0", " "), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        hint = "write `key: value` lines, with paths in single quotes or none"
        fault = DarknetError(f"this is not valid YAML: {error.problem}; {hint}", path, line)
        raise near_miss(lines[:line], path) or fault from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        raise DarknetError("this is not valid YAML; write plain `key: value` lines", path) from None
    if not isinstance(root, yaml.MappingNode):
        raise near_miss(lines, path) or DarknetError(f"this {what} has no `key: value` lines", path)
    entries: dict[str, Entry] = {}
    repeats = []
    for mapping in _with_merged(root):
        own: dict[str, Entry] = {}
        for key, node in (pair for pair in mapping.value if not _is_merge(pair[0])):
            name, line = key.value.strip().lower() if isinstance(key, yaml.ScalarNode) else "", key.start_mark.line + 1
            if name in own:
                cause = f"repeats {name}; as in YOLOv5 the last counts, not the one on line {own[name].line}"
                repeats.append(locate(cause, path, line))
            own[name] = Entry(node, line)
        for name, entry in own.items():
            entries.setdefault(name, entry)
    warn_of_each("keys are repeated", repeats)
    return entries
