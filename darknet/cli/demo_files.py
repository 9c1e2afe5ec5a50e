"""What `detector demo` writes. Earlier results stay unless the demo ends well, or is asked to stop."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from darknet.cli.arguments import Args
from darknet.cli.targets import require_json_target, require_new
from darknet.common.errors import DarknetError
from darknet.formats.files import name_for_partial, require_writable, write_error, writing
from darknet.media.pictures import write_picture
from darknet.media.video import VideoSource
from darknet.media.video_file import VideoFile, require_video_name
from darknet.media.video_input import Frame


def _array_and_lines(args: Args) -> tuple[Path | None, Path | None]:
    array, lines = args.json_file_output, args.jsonl
    return (None, array) if array and array.suffix.lower() in (".jsonl", ".ndjson") and not lines else (array, lines)


def require_demo_targets(args: Args, inputs: list[Path], source: str | int) -> None:
    targets = list(filter(None, (args.out_filename, args.jsonl, args.json_file_output)))
    for out in targets:
        require_new(out, *inputs)
    if len({os.path.realpath(out) for out in targets}) < len(targets):
        raise DarknetError("two of the results would go to the same file; give each its own", targets[-1])
    for path in filter(None, _array_and_lines(args)):
        require_json_target(path)
    if args.out_filename:
        require_video_name(args.out_filename)
    start, numbered, _ = str(source).partition("%")
    if args.prefix and numbered and Path(f"{args.prefix}_").resolve() == Path(start).resolve():
        raise DarknetError("-prefix would replace the frames that are read; give another one", args.prefix)
    if args.prefix:
        require_writable(Path(f"{args.prefix}_").parent, "folder")


class _JsonLines:
    """Others may read it as it grows, so it has its name from the start. Earlier results wait under another."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path)) if path.is_file() else path
        self._earlier = self._path.with_name(f"{self._path.name}.earlier")
        self._file: BinaryIO | None = None
        self._has_earlier = False

    def write(self, record: str) -> None:
        try:
            if self._file is None:
                if self._path.is_file():
                    self._path.replace(self._earlier)
                    self._has_earlier = True
                self._file = self._path.open("wb", buffering=0)
            line = f"{record}\n".encode()
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise write_error(error, self._path) from None

    def close(self, is_whole: bool) -> None:
        if self._file:
            self._file.close()
        if self._has_earlier and is_whole:
            self._earlier.unlink()
        elif self._has_earlier:
            if self._path.exists():
                self._path.replace(name_for_partial(self._path))
            self._earlier.replace(self._path)


class _JsonArray:
    """The records wait in a file without a name, which goes with the process."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._records = tempfile.TemporaryFile()  # noqa: SIM115
        self._separator = "\n"

    def write(self, record: str) -> None:
        self._records.write((self._separator + record).encode())
        self._separator = ",\n"

    def close(self, is_whole: bool) -> None:
        with self._records:
            if self._records.tell():
                self._records.seek(0)
                with writing(self._path if is_whole else name_for_partial(self._path)) as file:
                    file.write(b"[")
                    shutil.copyfileobj(self._records, file)
                    file.write(b"\n]\n")


class DemoFiles:
    def __init__(self, args: Args, source: VideoSource) -> None:
        array, lines = _array_and_lines(args)
        self._prefix = args.prefix
        self._video = VideoFile(args.out_filename, source) if args.out_filename else None
        self._json: list[_JsonArray | _JsonLines] = [
            *([_JsonArray(array)] if array else []),
            *([_JsonLines(lines)] if lines else []),
        ]

    def __enter__(self) -> "DemoFiles":
        return self

    def __exit__(self, _: object, ending: BaseException | None, __: object) -> None:
        with ExitStack() as stack:  # each is closed, whatever becomes of the others
            for file in filter(None, (*self._json, self._video)):
                stack.callback(file.close, not isinstance(ending, Exception))

    def add(self, frame: Frame, record: dict[str, Any]) -> None:
        if self._video:
            self._video.write(frame)
        if self._prefix:
            write_picture(Path(f"{self._prefix}_{record['frame_id']:08}.jpg"), frame.pixels)
        for file in self._json:
            file.write(json.dumps(record))
