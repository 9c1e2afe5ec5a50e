"""The files that a source's results are written to. All are checked before the first frame."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet.common.choices import Task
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
from darknet.infer.detections import COLUMNS, TASK_COLUMNS, Detections
from darknet.infer.tracking import has_ended
from darknet.media.pictures import Pixels, write_picture
from darknet.media.video import VideoSource
from darknet.media.video_file import VIDEO, VideoFile, require_video_name
from darknet.media.video_input import Frame
from darknet.outputs.results import Result
from darknet.outputs.writers import CropFolder, TextWriter, Writer, close_all

CSV_COLUMNS = ("frame", "seconds", "clock", "track_id", *COLUMNS)

_HEADER = ",".join(CSV_COLUMNS)
_EDGE, _CUT_FACTOR = 0.005, 0.25  # a box within this share of the frame's edge is taken to be cut off, and counts less
_JSON = json_results("frame_id")
_KINDS = {
    "video": VIDEO,
    "json_array": _JSON,
    "json_lines": _JSON,
    # A live source's rows have a clock in the third column.
    "table": OutputKind("table", starts_with(_HEADER), starts_with(rf"{_HEADER}[,\w]*\s*($|[^,]*,[^,]*,,)")),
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
        return {path: kind for name, kind in _KINDS.items() if (path := getattr(self, name))}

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


@dataclass(frozen=True, kw_only=True)
class FrameResult(Result):
    frame: Frame  # with the results drawn on it
    clock: str = ""  # for a live source
    further: dict[str, Any] = field(default_factory=dict)  # keys of its JSON record

    def json_record(self, with_clock: bool = True) -> dict[str, Any]:
        clock = {"clock": self.clock} if self.clock and with_clock else {}
        return {"frame_id": self.number, **clock, "objects": self.json_objects(), **self.further}


def mot_lines(frame_id: int, found: Detections) -> str:
    """MOTChallenge's text: frame, track, left, top, width, height, score, and three unused values."""
    return "".join(
        f"{frame_id},{row['track_id']},{row['left']:.2f},{row['top']:.2f},{row['right'] - row['left']:.2f},"
        f"{row['bottom'] - row['top']:.2f},{row['confidence']:.4f},-1,-1,-1\n"
        for row in found.to_dicts()
    )


def _table_text(result: FrameResult) -> str:
    seconds = round(result.frame.time, 3)
    return csv_text(result.table_rows(frame=result.number, seconds=seconds, clock=result.clock, track_id=""))


def _text_forms(task: Task) -> dict[str, tuple[Callable[[FrameResult], str], str, str, str]]:
    """For each kind of text file: a frame's text, and what stands before the first, between two, and after the last."""
    return {
        "json_array": (lambda result: json.dumps(result.json_record()), "[\n", ",\n", "\n]\n"),
        "json_lines": (lambda result: json.dumps(result.json_record()) + "\n", "", "", ""),
        "table": (_table_text, csv_text([(*CSV_COLUMNS, *TASK_COLUMNS[task])]), "", ""),
        "mot": (lambda result: mot_lines(result.number, result.found), "", "", ""),
    }


class DemoFiles(Writer):
    """One source's output files. They are opened at the first frame, so a source that gives none changes nothing.

    A live source's results cannot be made again. So they grow under their own names, where a kill leaves them, and
    earlier files are set aside. A video file's results replace earlier ones only once they are whole.
    """

    def __init__(self, targets: DemoTargets, source: VideoSource, task: Task, overwrite: bool) -> None:
        self._targets, self._source, self._overwrite = targets, source, overwrite
        self._video: VideoFile | None = None
        self._texts = [
            TextWriter(partial(self._open_text, kind), *form, writes_at_once=True)
            for kind, form in _text_forms(task).items()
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


@dataclass
class _View:
    quality: float
    crop: Pixels
    label: int = 0
    time: float = 0  # when its track was last seen
    frame: int = 0


class BestViews(Writer):
    """Keeps each track's best crop, and writes it once the track has ended.

    The best crop is large, confident, and clear of the frame's edges.
    """

    def __init__(self, folder: CropFolder, stem: str) -> None:
        self.folder, self._stem = folder, stem
        self._views: dict[int, _View] = {}
        self._frame = 0

    def add(self, result: FrameResult) -> None:
        found, pixels, time = result.found, result.pixels, result.frame.time
        assert found.tracker_id is not None
        assert pixels is not None
        is_cut = (abs(found.centres - 0.5) + found.sides / 2 > 0.5 - _EDGE).any(1)
        qualities = found.confidence**2 * found.sides.prod(1) ** 0.5 * np.where(is_cut, _CUT_FACTOR, 1)
        for index, (track, quality) in enumerate(zip(found.tracker_id.tolist(), qualities.tolist(), strict=True)):
            if track not in self._views or quality > self._views[track].quality:
                self._views[track] = _View(quality, found[index : index + 1].crops(pixels)[0])
            view = self._views[track]
            view.label, view.time, view.frame = int(found.class_id[index]), time, self._frame
        self._write([own for own, view in self._views.items() if has_ended(time - view.time, self._frame - view.frame)])
        self._frame += 1

    def close(self, is_whole: bool) -> None:
        self._write(list(self._views))

    def _write(self, tracks: list[int]) -> None:
        for track in tracks:
            view = self._views.pop(track)
            self.folder.add_named(f"{self._stem}_track{track}", view.label, view.crop)
