"""The one rule for what an output may replace.

- Never a file that the command reads, or a file of another kind.
- An earlier result that a command can make again: always.
- Anything else of its kind, such as weights or a live recording: only with -overwrite.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from darknet.common.errors import DarknetError
from darknet.formats.files import reading
from darknet.formats.output_file import require_writable
from darknet.formats.paths import DRAWING_MARK, exists, is_drawing, is_file
from darknet.formats.picture_list import DATA_SUFFIXES, LIST_SUFFIXES, PICTURE_SUFFIXES, VIDEO_SUFFIXES
from darknet.formats.runs import ENGINE_SUFFIX, ONNX_SUFFIX

FileTest = Callable[[Path], bool]

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_NOT_WEIGHTS = {".cfg", ".names", ".pt", ".pth", ".safetensors", ".zip", ENGINE_SUFFIX, ONNX_SUFFIX}
_NOT_WEIGHTS |= {*DATA_SUFFIXES, *LIST_SUFFIXES, *PICTURE_SUFFIXES, *VIDEO_SUFFIXES, *_JSON_SUFFIXES}


def starts_with(pattern: str) -> FileTest:
    """A test of a file's first bytes against a regular expression."""

    def test(path: Path) -> bool:
        with reading(path, "file") as file:
            return bool(re.match(pattern.encode(), file.read(512).removeprefix(b"\xef\xbb\xbf").lstrip(), re.DOTALL))

    return test


@dataclass(frozen=True)
class OutputKind:
    """How to tell what an existing file is. By default any file is of the kind, and none can be made again."""

    name: str
    is_of_kind: FileTest = lambda _: True
    is_repeatable: FileTest = lambda _: False


def results(name: str, start: str) -> OutputKind:
    """Results that can always be made again, and are known by how they start."""
    return OutputKind(name, starts_with(start), starts_with(start))


def json_results(first_key: str) -> OutputKind:
    """JSON records, known by their first key. A live source's have `clock` as the second."""

    def is_of_kind(path: Path) -> bool:
        if starts_with(r"[\[{]")(path):
            return starts_with(rf'\[?\s*(\{{\s*"{first_key}"|\]|$)')(path)
        return path.suffix.lower() in _JSON_SUFFIXES

    return OutputKind("JSON results", is_of_kind, starts_with(r'(?![^,]*,\s*"clock")'))


def _holds_weights(path: Path) -> bool:
    return path.suffix == ".weights" or (path.suffix.lower() not in _NOT_WEIGHTS and starts_with(r".*\x00")(path))


WEIGHTS = OutputKind("weights", _holds_weights)
EXPORT = OutputKind("export", is_repeatable=starts_with(r".{,32}(darknet-torch|darknet_engine)"))
DRAWING = OutputKind("drawing", is_repeatable=is_drawing)
IRREPLACEABLE = OutputKind("file")
REPEATABLE = OutputKind("file", is_repeatable=lambda _: True)


def is_irreplaceable(path: Path, kind: OutputKind) -> bool:
    """Whether there is a file that only -overwrite may replace."""
    return is_file(path) and path.stat().st_size > 0 and not kind.is_repeatable(path)


def check_output(path: Path, kind: OutputKind, inputs: Iterable[Path] = (), overwrite: bool = False) -> None:
    """Raises DarknetError unless an output of this kind may be written there. Call it before the work is done."""
    if not exists(path):
        require_writable(Path(os.path.realpath(path)).parent, "folder")
    elif path.is_dir():
        raise DarknetError("this is a folder; name the file to write", path)
    elif any(exists(own) and path.samefile(own) for own in inputs):
        raise DarknetError("the result would replace a file that it is made from; give another name", path)
    elif path.is_file() and path.stat().st_size and not kind.is_of_kind(path):
        raise DarknetError(f"the {kind.name} would replace this file, which holds something else; name another", path)
    elif not overwrite and is_irreplaceable(path, kind):
        fix = "give another name, or pass -overwrite (or -force) to replace it"
        raise DarknetError(f"this file exists, and may be the only copy; {fix}", path)


def check_json_name(path: Path) -> None:
    if path.suffix.lower() in PICTURE_SUFFIXES | VIDEO_SUFFIXES:
        raise DarknetError("these results are JSON, so end the name in .json; -h shows the flag for drawings", path)


def _is_chart(path: Path) -> bool:
    """By the marks of the libraries that draw ours."""
    content = path.read_bytes()
    return any(mark in content for mark in (b"Matplotlib", b"graphviz", b"cairo", b"digraph network", DRAWING_MARK))


def check_chart_output(path: Path, suffixes: Sequence[str], overwrite: bool) -> None:
    if path.suffix.lower() not in suffixes:
        raise DarknetError(f"a drawing's name must end in one of {', '.join(suffixes)}", path)
    check_output(path, OutputKind("chart", is_repeatable=_is_chart), overwrite=overwrite)


def check_result_files(
    out: Path | None, first_key: str, csv: Path | None, header: str, inputs: list[Path], overwrite: bool = False
) -> None:
    """Raises DarknetError if -out or -csv would replace an input, each other, or a file of another kind.

    Earlier results are known by the JSON's `first_key`, and by the start of the table's `header`.
    """
    if out:
        check_json_name(out)
        check_output(out, json_results(first_key), inputs, overwrite)
    if csv:
        check_output(csv, results("table", header), inputs)
        if out and out.resolve() == csv.resolve():
            raise DarknetError("-out and -csv name the same file", csv)
