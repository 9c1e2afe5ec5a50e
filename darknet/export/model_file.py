"""An export in whichever format its name asks for."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from darknet.common.choices import DEFAULT_SCORE, require_fractions
from darknet.common.errors import DarknetError, PathLike, suggestion, warn_once_for
from darknet.export.engine_file import export_engine
from darknet.export.ncnn_file import check_ncnn_outputs, export_ncnn
from darknet.export.onnx_file import export_onnx
from darknet.export.opencv_file import export_opencv
from darknet.export.source import with_keys
from darknet.formats.class_names import positions_in
from darknet.formats.replacing import EXPORT, check_output
from darknet.formats.runs import EXPORT_SUFFIXES
from darknet.nn.network import Network

_WRITERS: dict[str, Any] = {"engine": export_engine, "onnx": export_onnx, "opencv": export_opencv, "ncnn": export_ncnn}


def with_thresholds(net: Network, names: Sequence[str], by_name: Mapping[str, float | None]) -> Network:
    """A copy of a detector with a lowest score for each class. One that is not given any gets the usual one."""
    if not isinstance(by_name, Mapping):
        raise DarknetError("thresholds is a dictionary from class names to scores, as `Scores.thresholds` gives")
    values = [float(DEFAULT_SCORE)] * len(names)
    for (name, value), number in zip(by_name.items(), positions_in(list(map(str, by_name)), names), strict=True):
        if value is not None:
            require_fractions(threshold=value)
            if number is None:
                raise DarknetError(f"the model has no class {name}{suggestion(str(name), names)}")
            values[number] = float(value)
    unreached = [name for name, value in by_name.items() if value is None]
    warn_once_for(f"no threshold was found for these classes, so they keep {DEFAULT_SCORE:g}", unreached)
    return with_keys(net, class_thresh=",".join(map(str, values)))


def export_model(
    net: Network, path: PathLike, overwrite: bool = False, format: str | None = None, **options: Any
) -> dict[str, float]:
    """By default the name's suffix gives the format. Only `overwrite` replaces a file that is no earlier export."""
    if format not in (None, *EXPORT_SUFFIXES):
        raise DarknetError(f"format is one of {', '.join(EXPORT_SUFFIXES)}, not {format!r}")
    suffixes = {name: own for name, own in EXPORT_SUFFIXES.items() if format in (None, name)}
    suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else None
    if not (format := next((name for name, own in suffixes.items() if own == suffix), None)):
        raise DarknetError(f"an export's name ends in {' or '.join(dict.fromkeys(suffixes.values()))}", path)
    writer, options = _WRITERS[format], {name: own for name, own in options.items() if own is not None}
    known = list(inspect.signature(writer).parameters)[2:]
    if unknown := next((name for name in options if name not in known), None):
        raise DarknetError(f"this format has no option {unknown}{suggestion(unknown, known)}", path)
    if format == "ncnn":
        check_ncnn_outputs(Path(path), overwrite)
    else:
        check_output(Path(path), EXPORT, overwrite=overwrite)
    return writer(net, path, **options)
