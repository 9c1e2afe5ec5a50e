"""The JSON and XML files of labelling tools, with errors that say where they are wrong."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from darknet.common.errors import DarknetError
from darknet.common.limits import MAX_LIST_BYTES
from darknet.formats.files import read_lines


def read_json(path: Path) -> Any:
    try:
        return json.loads("\n".join(read_lines(path, "JSON file", MAX_LIST_BYTES)))
    except (ValueError, RecursionError) as error:
        cause, line = getattr(error, "msg", error), getattr(error, "lineno", None)
        raise DarknetError(f"this is not JSON: {cause}", path, line) from None


def read_xml(path: Path) -> ElementTree.Element:
    text = "\n".join(read_lines(path, "XML file", MAX_LIST_BYTES)).encode("utf-8", "surrogateescape")
    if b"<!ENTITY" in text:
        raise DarknetError("this XML defines entities, which label files do not; remove them", path)
    try:
        return ElementTree.fromstring(text.decode("utf-8").lstrip())
    except UnicodeDecodeError:
        raise DarknetError("this XML is not in UTF-8; save it as that", path) from None
    except ElementTree.ParseError as error:
        raise DarknetError(f"this is not valid XML: {str(error).partition(':')[0]}", path, error.position[0]) from None


def xml_text(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


@contextmanager
def reading_part(path: Path, place: str, tool: str) -> Iterator[None]:
    """Reports what goes wrong in the block as a fault at that place of the file."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else "has a value of the wrong form"
        raise DarknetError(f"{place} {cause}; compare it with {tool}'s format", path) from None


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """A picture's size as a file states it, or None if the file leaves it open."""
    size = float(width or 0), float(height or 0)
    return size if all(0 < side < math.inf for side in size) else None
