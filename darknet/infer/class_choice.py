"""The classes that a user asks for, by name or number."""

from collections.abc import Iterable, Sequence

import numpy as np

from darknet.common.errors import DarknetError, suggestion
from darknet.infer.detections import Detections

Classes = Iterable[str | int] | str | int | None
_MOST_DIGITS = 20  # `int` raises ValueError for a text of thousands


def class_numbers(classes: Classes, names: Sequence[str]) -> list[int] | None:
    """The numbers of the classes that are given by name or number. None, which means all classes, stays None.

    A name matches in any letter case, unless some class has exactly that spelling.
    """
    if classes is None:
        return None
    numbers = []
    for wanted in classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]:
        text, matches = str(wanted), []
        if isinstance(wanted, str):
            matches = [index for index, name in enumerate(names) if name == text]
            matches = matches or [index for index, name in enumerate(names) if name.lower() == text.lower()]
        if not matches and text.isdecimal() and len(text) <= _MOST_DIGITS and int(text) < len(names):
            matches = [int(text)]
        if not matches:
            raise DarknetError(f"there is no class {text}{suggestion(text, names)}")
        numbers += matches
    return numbers


def of_classes(found: Detections, numbers: Sequence[int] | None) -> Detections:
    """The detections of these classes; all of them if `numbers` is None."""
    return found if numbers is None else found[np.isin(found.class_id, numbers)]


def classes_in_text(text: str, names: Sequence[str]) -> list[int] | None:
    """Names or numbers with commas between them."""
    is_one_name = text.lower() in (name.lower() for name in names)  # which may hold a comma
    return class_numbers([text] if is_one_name else [part.strip() for part in text.split(",") if part.strip()], names)


def chosen_classes(classes: Classes, names: Sequence[str]) -> list[int] | None:
    """From a list, or from a flag's text."""
    return classes_in_text(classes, names) if isinstance(classes, str) else class_numbers(classes, names)


def wanted_classes(text: str | None, names: Sequence[str]) -> list[int] | None:
    """The classes that -classes names or, without it, all but those that Darknet hides."""
    if text is None:
        return [index for index, name in enumerate(names) if not name.startswith("dont_show")]
    try:
        return classes_in_text(text, names)
    except DarknetError as error:
        raise DarknetError(f"-classes: {error}") from None
