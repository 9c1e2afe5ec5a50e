"""A YAML file of `key: value` lines. Nothing in it is constructed or run, and `no` or `1e-3` stay the text they are."""

from typing import NamedTuple

import yaml

from darknet.common.errors import DarknetError, PathLike, locate, warn_of_each
from darknet.common.limits import MAX_SETTINGS_BYTES
from darknet.formats.files import read_lines


class Entry(NamedTuple):
    value: str | list[str] | dict[str, str] | None  # None for anything more deeply nested
    line: int


def _value(node: yaml.Node) -> str | list[str] | dict[str, str] | None:
    if isinstance(node, yaml.ScalarNode):
        return "" if node.tag.endswith(":null") else node.value
    leaves = node.value if isinstance(node, yaml.SequenceNode) else [one for pair in node.value for one in pair]
    if not all(isinstance(leaf, yaml.ScalarNode) for leaf in leaves):
        return None
    texts = [leaf.value for leaf in leaves]
    return texts if isinstance(node, yaml.SequenceNode) else dict(zip(texts[::2], texts[1::2], strict=True))


def read_yaml(path: PathLike, what: str) -> dict[str, Entry]:
    """By key, in lower case."""
    lines = read_lines(path, what, MAX_SETTINGS_BYTES)
    text = "\n".join(lines).encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    try:
        root = yaml.compose(text.expandtabs(2).replace("\xa0", " "), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        hint = "write `key: value` lines, with paths in single quotes or none"
        raise DarknetError(f"this is not valid YAML: {error.problem}; {hint}", path, line) from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        raise DarknetError("this is not valid YAML; write plain `key: value` lines", path) from None
    if not isinstance(root, yaml.MappingNode):
        raise DarknetError(f"this {what} has no `key: value` lines; mind the space after the colon", path)
    entries: dict[str, Entry] = {}
    repeats = []
    for key, node in root.value:
        name, line = key.value.strip().lower() if isinstance(key, yaml.ScalarNode) else "", key.start_mark.line + 1
        if name in entries:
            cause = f"repeats {name}; as in YOLOv5 the last counts, not the one on line {entries[name].line}"
            repeats.append(locate(cause, path, line))
        entries[name] = Entry(_value(node), line)
    warn_of_each("keys are repeated", repeats)
    return entries
