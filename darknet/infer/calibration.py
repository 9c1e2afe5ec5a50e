"""From what a user gives as `int8` to the pictures that are calibrated on."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from darknet.backends.int8 import CalibrationPictures
from darknet.common.errors import DarknetError, PathLike
from darknet.formats.data_folder import open_data
from darknet.formats.picture_list import DATA_SUFFIXES, TOOL_SUFFIXES, expand_source, require_present
from darknet.graph.stages import Resize
from darknet.media.levels import is_blank
from darknet.media.pictures import Pixels, looks_readable
from darknet.media.sources import as_pixels

Int8Source = PathLike | Sequence[PathLike | Pixels]  # folders, lists, patterns, .data files, pictures and BGR arrays
_MOST_PICTURES, _SPARE_PICTURES = 100, 4


def is_given(int8: object) -> bool:
    """Whether an `int8` argument asks for INT8. None, False and an empty list do not, and True is an error."""
    if int8 is True:
        raise DarknetError("int8 takes the pictures to calibrate on: a folder, a list or a .data file")
    return int8 is not None and int8 is not False and not (isinstance(int8, list | tuple) and not int8)


def _files_of(source: PathLike) -> list[Path]:
    if Path(source).suffix.lower() in (*DATA_SUFFIXES, *TOOL_SUFFIXES):
        data = open_data(source)
        listed = data.pictures(data.set_keys()[0])
    else:
        listed = expand_source(os.fspath(source))
    require_present(listed)
    return [picture.path for picture in listed]


def calibration_pictures(int8: Int8Source, resize: Resize) -> CalibrationPictures:
    """At most 100 of the pictures that `int8` names, picked at even steps.

    A .data file gives its training pictures, or its validation pictures if it has no others.
    """
    sources: Any = int8
    is_one = isinstance(int8, str | os.PathLike) or (isinstance(int8, np.ndarray) and int8.ndim < 4)
    if not (is_one or isinstance(int8, Sequence | np.ndarray)):
        raise DarknetError(f"int8 takes a folder, a list, a .data file or BGR arrays, not {type(int8).__name__}")
    found: list[Path | Pixels] = []
    for source in [sources] if is_one else sources:
        found += _files_of(source) if isinstance(source, str | os.PathLike) else [as_pixels(source, resize)]
    count = min(len(found), _MOST_PICTURES)
    chosen = [index * len(found) // count for index in range(count)]
    others = sorted(set(range(len(found))) - set(chosen))

    def readable(indices: list[int]) -> list[Path | Pixels]:
        own = (found[index] for index in indices)
        copies = [one.absolute() if isinstance(one, Path) else one.copy() for one in own]
        return [one for one in copies if not isinstance(one, Path) or looks_readable(one)]

    if not (pictures := readable(chosen)):
        raise DarknetError("int8 needs readable pictures to calibrate on; name a .data file, a folder or a list")
    if all(is_blank(as_pixels(one, resize)) for one in pictures):
        fix = "give it pictures like those that the model will see, with objects in them"
        raise DarknetError(f"the pictures for int8 are blank, or nearly so, and it would find nothing in others; {fix}")
    return CalibrationPictures(
        pictures, resize.with_full_padding(), readable(others[:: len(others) // _SPARE_PICTURES + 1])
    )
