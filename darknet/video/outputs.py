"""The files that a source's results are written to. All are checked before the first frame."""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from darknet.common.errors import DarknetError, warn
from darknet.formats.csv_table import csv_text
from darknet.formats.output_file import OutputFile, keep_earlier, require_writable, set_aside
from darknet.formats.replacing import (
    IRREPLACEABLE,
    OutputKind,
    check_json_name,
    check_output,
    is_irreplaceable,
    json_results,
    results,
    starts_with,
)
from darknet.infer.detections import COLUMNS
from darknet.media.pictures import write_picture
from darknet.media.video import VideoSource
from darknet.media.video_file import VIDEO, VideoFile, require_video_name
from darknet.outputs.results import FrameResult, mot_lines
from darknet.outputs.writers import TextWriter, Writer, close_all

CSV_COLUMNS = ("frame", "seconds", "clock", "track_id", *COLUMNS)

_HEADER = ",".join(CSV_COLUMNS)
_JSON = json_results("frame_id")
_KINDS = {
    "video": VIDEO,
    "json_array": _JSON,
    "json_lines": _JSON,
    # A live source's rows have a clock in the third column.
    "table": OutputKind("table", starts_with(_HEADER), starts_with(rf"{_HEADER}\s*($|[^,]*,[^,]*,,)")),
    # MOT's own truth and detections have the same columns, but other decimals.
    "mot": results("tracks", r"\d+,\d+,(-?\d+\.\d\d,){4}\d\.\d{4},-1,-1,-1\n"),
}


class DemoTargets(NamedTuple):
    """The output paths of one source."""

    video: Path | None
    json_array: Path | None
    json_lines: Path | None
    table: Path | None
    mot: Path | None
    prefix: str | None  # of the frames as pictures

    @property
    def files(self) -> list[Path]:
        return list(self.kinds)

    @property
    def kinds(self) -> dict[Path, OutputKind]:
        return {path: kind for field, kind in _KINDS.items() if (path := getattr(self, field))}

    def marked(self, mark: str) -> "DemoTargets":
        """With `mark` added to each name before its suffix."""
        marked: dict[str, Any] = {
            name: path.parent / f"{path.stem}{mark}{path.suffix}" for name in _KINDS if (path := getattr(self, name))
        }
        return self._replace(**marked, prefix=self.prefix and self.prefix + mark)


def _check(targets: DemoTargets, inputs: list[Path], sources: Sequence[str | int]) -> None:
    paths = [path for path in targets if isinstance(path, Path)]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise DarknetError("two of the results would go to the same file; give each its own", paths[-1])
    for path in filter(None, (targets.json_array, targets.json_lines)):
        check_json_name(path)
    if targets.video:
        require_video_name(targets.video)
    for path, kind in targets.kinds.items():
        check_output(path, kind, inputs, overwrite=True)  # what cannot be made again is set aside, not refused
    if targets.prefix:
        first_letters = Path(f"{targets.prefix}_")
        numbered = [Path(str(source).partition("%")[0]).resolve() for source in sources if "%" in str(source)]
        if first_letters.resolve() in numbered:
            raise DarknetError("-prefix would replace the frames that are read; give another one", targets.prefix)
        require_writable(first_letters.parent, "folder")


def checked_targets(targets: DemoTargets, inputs: list[Path], sources: Sequence[str | int]) -> list[DemoTargets]:
    """Each source's output paths. With several sources, out.mp4 becomes out-1.mp4, out-2.mp4 and so on."""
    if targets.json_array and targets.json_array.suffix.lower() in (".jsonl", ".ndjson") and not targets.json_lines:
        targets = targets._replace(json_array=None, json_lines=targets.json_array)
    by_source = [targets.marked(f"-{index + 1}") for index in range(len(sources))] if len(sources) > 1 else [targets]
    for own in by_source:
        _check(own, inputs, sources)
    return by_source


def _table_text(result: FrameResult) -> str:
    seconds = round(result.frame.time, 3)
    return csv_text(result.table_rows(frame=result.number, seconds=seconds, clock=result.clock, track_id=""))


# For each kind of text file: a frame's text, and what stands before the first, between two, and after the last.
_TEXTS: dict[str, tuple[Callable[[FrameResult], str], str, str, str]] = {
    "json_array": (lambda result: json.dumps(result.json_record()), "[\n", ",\n", "\n]\n"),
    "json_lines": (lambda result: json.dumps(result.json_record()) + "\n", "", "", ""),
    "table": (_table_text, csv_text([CSV_COLUMNS]), "", ""),
    "mot": (lambda result: mot_lines(result.number, result.found), "", "", ""),
}


class DemoFiles(Writer):
    """One source's output files. They are opened at the first frame, so a source that gives none changes nothing.

    A live source's results cannot be made again. So they grow under their own names, where a kill leaves them, and
    earlier files are set aside. A video file's results replace earlier ones only once they are whole.
    """

    def __init__(self, targets: DemoTargets, source: VideoSource, overwrite: bool) -> None:
        self._targets, self._source, self._overwrite = targets, source, overwrite
        self._video: VideoFile | None = None
        self._texts = [
            TextWriter(partial(self._open_text, kind), *form, writes_at_once=True)
            for kind, form in _TEXTS.items()
            if getattr(targets, kind)
        ]
        self._has_frames = False

    def _must_keep(self, path: Path, kind: OutputKind) -> bool:
        return not self._overwrite and is_irreplaceable(path, IRREPLACEABLE if self._source.live else kind)

    def _make_room(self, path: Path) -> bool:
        """Returns whether an earlier file is to be kept."""
        keeps_earlier = self._must_keep(path, self._targets.kinds[path])
        if self._source.live and keeps_earlier:
            keep_earlier(path)
        elif self._source.live and path.is_file():
            path.resolve().unlink()
        return keeps_earlier

    def _open_text(self, kind: str) -> OutputFile:
        path = getattr(self._targets, kind)
        return OutputFile(path, grows=self._source.live or kind != "json_array", keeps_earlier=self._make_room(path))

    def add(self, result: FrameResult) -> None:
        self._has_frames = True
        for text in self._texts:
            text.add(result)
        if self._targets.prefix:
            path = Path(f"{self._targets.prefix}_{result.number:08}.jpg")
            if self._source.live and self._must_keep(path, IRREPLACEABLE):
                set_aside(path)
                warn(
                    "earlier frames are kept, with .earlier in their names; -overwrite would replace them", path.parent
                )
            write_picture(path, result.frame.pixels)
        if video := self._targets.video:
            self._video = self._video or VideoFile(video, self._source, self._make_room(video))
            self._video.write(result.frame)

    def close(self, is_whole: bool) -> None:
        try:
            close_all(self._texts, is_whole and self._has_frames)
        finally:
            if self._video:
                self._video.close(is_whole)
