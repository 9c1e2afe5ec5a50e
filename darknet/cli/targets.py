"""What a command may replace: earlier results of the same kind. Never a file that its inputs name."""

import re
from collections.abc import Sequence
from pathlib import Path

from darknet.cli.arguments import Args
from darknet.cli.files import Files
from darknet.common.errors import DarknetError
from darknet.formats.data_file import DataFile
from darknet.formats.data_yaml import DATA_SUFFIXES
from darknet.formats.files import reading, require_writable
from darknet.formats.model_files import ENGINE_SUFFIX, ONNX_SUFFIX
from darknet.formats.paths import exists
from darknet.formats.picture_list import LIST_SUFFIXES, PICTURE_SUFFIXES, VIDEO_SUFFIXES

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_NOT_WEIGHTS = {".cfg", ".names", ".pt", ".pth", ".safetensors", ".zip", ENGINE_SUFFIX, ONNX_SUFFIX}
_NOT_WEIGHTS |= {*DATA_SUFFIXES, *LIST_SUFFIXES, *PICTURE_SUFFIXES, *VIDEO_SUFFIXES, *_JSON_SUFFIXES}


def input_files(args: Args, files: Files, data: DataFile | None) -> list[Path]:
    """The files that a command reads: those on its command line, and those that its .data file names."""
    flags = [getattr(args, "names", None), getattr(args, "calibrate", None), *(getattr(args, "classify", None) or ())]
    return [
        *files.roles.values(),
        *map(Path, filter(None, [*files.rest, *flags])),
        *(data.named_files() if data else ()),
    ]


def require_new(out: Path, *inputs: Path) -> None:
    """Raises DarknetError if `out` is a folder, or is one of the inputs."""
    if out.is_dir():
        raise DarknetError("this is a folder; name the file to write", out)
    if out.exists() and any(exists(path) and out.samefile(path) for path in inputs):
        raise DarknetError("the result would replace a file that it is made from; give another name", out)


def _start_of(path: Path) -> bytes:
    with reading(path, "file") as file:
        return file.read(256).removeprefix(b"\xef\xbb\xbf").lstrip()


def require_json_target(path: Path, first_key: str = "frame_id") -> None:
    """Raises DarknetError unless JSON results may go there. Earlier results are known by their first key."""
    if not path.exists():
        if path.suffix.lower() in PICTURE_SUFFIXES | VIDEO_SUFFIXES:
            raise DarknetError("these results are JSON, so end the name in .json; -h shows the flag for drawings", path)
        require_writable(path.parent, "folder")
    elif path.is_file():
        start = _start_of(path)
        holds_results = re.match(rb'\[?\s*(\{\s*"%s"|\]|$)' % first_key.encode(), start)
        is_other_kind = start.startswith((b"{", b"[")) or path.suffix.lower() not in _JSON_SUFFIXES
        if is_other_kind and not holds_results:
            raise DarknetError("the results would replace this file, which holds something else; name another", path)


def require_csv_target(path: Path, header: Sequence[str]) -> None:
    """Raises DarknetError unless the table may go there. Earlier results are known by their header."""
    if not path.exists():
        require_writable(path.parent, "folder")
    elif path.is_file() and (start := _start_of(path)) and not start.startswith(",".join(header).encode()):
        raise DarknetError("the table would replace this file, which holds something else; name another", path)


def require_drawing_target(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise DarknetError(f"a drawing's name must end in one of {', '.join(suffixes)}", path)
    require_new(path)
    require_writable(path.parent, "folder")


def require_mot_target(path: Path) -> None:
    """Raises DarknetError unless the tracks may go there.

    Earlier results are known by their decimals, since MOT's own truth and detections have the same columns.
    """
    if not path.exists():
        require_writable(path.parent, "folder")
    elif path.is_file() and not re.match(rb"\d+,\d+,(-?\d+\.\d\d,){4}\d\.\d{4},-1,-1,-1\n|$", _start_of(path)):
        raise DarknetError("the tracks would replace this file, which holds something else; name another", path)


def require_weights_target(path: Path) -> None:
    if path.is_file() and path.suffix != ".weights":
        start = _start_of(path)
        if path.suffix.lower() in _NOT_WEIGHTS or (start and b"\0" not in start):
            raise DarknetError("the weights would replace this file, which holds something else; name another", path)
