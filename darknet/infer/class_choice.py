"""The classes that a user asks for, by name or number."""

from collections.abc import Iterable, Sequence

import numpy as np

from darknet.common.errors import DarknetError, suggestion
from darknet.infer.detections import Detections

Classes = Iterable[str | int] | str | int | None
_MOST_DIGITS = 20  # `int` raises ValueError for a text of thousands


def _listed(classes: Iterable[str | int] | str | int, names: Sequence[str]) -> Iterable[str | int]:
    if not isinstance(classes, str):
        return classes if isinstance(classes, Iterable) else [classes]
    is_one_name = classes.lower() in (name.lower() for name in names)  # which may hold a comma
    parts = [part.strip() for part in classes.split(",") if part.strip()]
    return [classes] if is_one_name or not parts else parts


def chosen_classes(classes: Classes, names: Sequence[str]) -> list[int] | None:
    """The numbers of the classes that are given by name or number, in a list or with commas between them.

    None, which means all classes, stays None.
    A name matches in any letter case, unless some class has exactly that spelling.
    """
    if classes is None:
        return None
    numbers = []
    for wanted in _listed(classes, names):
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


def wanted_classes(text: str | None, names: Sequence[str]) -> list[int] | None:
    """The classes that -classes names or, without it, all but those that Darknet hides."""
    if text is None:
        return [index for index, name in enumerate(names) if not name.startswith("dont_show")]
    try:
        return chosen_classes(text, names)
    except DarknetError as error:
        raise DarknetError(f"-classes: {error}") from None
