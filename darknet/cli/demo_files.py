"""What `detector demo` writes."""

import json
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from darknet.cli.arguments import Args
from darknet.cli.detection_output import require_json_target
from darknet.cli.files import Files
from darknet.cli.rewriting import require_new
from darknet.common.errors import DarknetError
from darknet.formats.files import require_writable, writing
from darknet.media.pictures import Pixels, write_picture
from darknet.media.video import VideoFile


def require_inputs_spared(args: Args, files: Files, source: str | int) -> None:
    inputs = list(files.roles.values())
    if isinstance(source, str) and "://" not in source:
        inputs.append(Path(source))
    for out in filter(None, (args.out_filename, args.jsonl, args.json_file_output)):
        require_new(out, *inputs)
    start, numbered, _ = str(source).partition("%")
    if args.prefix and numbered and Path(f"{args.prefix}_").resolve() == Path(start).resolve():
        raise DarknetError("-prefix would replace the frames that are read; give another one", args.prefix)


class DemoFiles:
    """The stack closes them, whole, however it ends."""

    def __init__(self, args: Args, fps: float, stack: ExitStack) -> None:
        array, lines, self._prefix = args.json_file_output, args.jsonl, args.prefix
        if array and array.suffix.lower() in (".jsonl", ".ndjson") and not lines:
            array, lines = None, array
        for path in filter(None, (array, lines)):
            require_json_target(path)
        if self._prefix:
            require_writable(Path(f"{self._prefix}_").parent, "folder")
        self._video = args.out_filename and stack.enter_context(closing(VideoFile(args.out_filename, fps)))
        self._lines = lines and stack.enter_context(lines.open("a", encoding="utf-8", buffering=1))
        self._array, self._separator = None, "\n"
        if array:
            whole = ExitStack()  # which never sees the error that ends a demo, and so keeps the file
            self._array = whole.enter_context(writing(array))
            self._array.write(b"[")
            stack.callback(whole.close)
            stack.callback(self._array.write, b"\n]\n")

    def add(self, pixels: Pixels, record: dict[str, Any]) -> None:
        if self._video:
            self._video.write(pixels)
        if self._prefix:
            write_picture(Path(f"{self._prefix}_{record['frame_id']:08}.jpg"), pixels)
        if self._lines:
            if record["frame_id"] == 1 and self._lines.seekable():  # earlier results stay until there are new ones
                self._lines.truncate(0)
            print(json.dumps(record), file=self._lines)
        if self._array:
            self._array.write((self._separator + json.dumps(record)).encode())
            self._separator = ",\n"
