"""What `detector demo` writes for a source."""

import json
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

from darknet.cli.demo_targets import CSV_COLUMNS, DemoTargets
from darknet.cli.detection_output import rounded_rows
from darknet.common.errors import warn
from darknet.formats.csv_table import csv_text
from darknet.formats.output_file import OutputFile, keep_earlier, set_aside
from darknet.formats.replacing import IRREPLACEABLE, OutputKind, is_irreplaceable
from darknet.infer.detections import Detections
from darknet.media.pictures import write_picture
from darknet.media.video import VideoSource
from darknet.media.video_file import VideoFile
from darknet.media.video_input import Frame


def mot_lines(frame_id: int, found: Detections) -> str:
    """MOTChallenge's text: frame, track, left, top, width, height, score, and three unused values."""
    return "".join(
        f"{frame_id},{row['track_id']},{row['left']:.2f},{row['top']:.2f},{row['right'] - row['left']:.2f},"
        f"{row['bottom'] - row['top']:.2f},{row['confidence']:.4f},-1,-1,-1\n"
        for row in found.to_dicts()
    )


class DemoFiles:
    """One source's output files. They are opened at the first frame, so a source that gives none changes nothing.

    A live source's results cannot be made again. So they grow under their own names, where a kill leaves them, and
    earlier files are set aside. A video file's results replace earlier ones only once they are whole.
    """

    def __init__(self, targets: DemoTargets, source: VideoSource, overwrite: bool) -> None:
        self._targets, self._source, self._overwrite = targets, source, overwrite
        self._texts: dict[Path, OutputFile] = {}
        self._video: VideoFile | None = None
        self._is_open = False

    def _must_keep(self, path: Path, kind: OutputKind) -> bool:
        return not self._overwrite and is_irreplaceable(path, IRREPLACEABLE if self._source.live else kind)

    def _open(self) -> None:
        self._is_open, is_live = True, self._source.live
        for path, kind in self._targets.kinds.items():
            keeps_earlier = self._must_keep(path, kind)
            if is_live and keeps_earlier:
                keep_earlier(path)
            elif is_live and path.is_file():
                path.resolve().unlink()
            if path == self._targets.video:
                self._video = VideoFile(path, self._source, keeps_earlier)
            else:
                self._texts[path] = OutputFile(path, is_live or path != self._targets.json_array, keeps_earlier)

    def close(self, is_whole: bool) -> None:
        with ExitStack() as stack:  # each is closed, whatever becomes of the others
            for file in filter(None, (self._video, *self._texts.values())):
                stack.callback(file.close, is_whole)
            if self._targets.json_array in self._texts:
                self._write(self._targets.json_array, "\n]\n")

    def _write(self, path: Path | None, text: str) -> None:
        if path:
            self._texts[path].write_text(text)

    def add(self, frame: Frame, found: Detections, record: dict[str, Any]) -> None:
        """Writes one frame's results to every file. `record` is the frame's JSON object."""
        targets, frame_id, is_first = self._targets, record["frame_id"], not self._is_open
        if is_first:
            self._open()
        clock = datetime.now().astimezone().isoformat(timespec="milliseconds") if self._source.live else ""
        text = json.dumps({"frame_id": frame_id, "clock": clock} | record if clock else record)
        self._write(targets.json_array, ("[\n" if is_first else ",\n") + text)
        self._write(targets.json_lines, text + "\n")
        if targets.table:
            stamp = {"frame": frame_id, "seconds": round(frame.time, 3), "clock": clock, "track_id": ""}
            rows = [(stamp | row).values() for row in rounded_rows(found)]
            self._write(targets.table, csv_text([CSV_COLUMNS, *rows] if is_first else rows))
        if targets.mot:
            self._write(targets.mot, mot_lines(frame_id, found))
        if targets.prefix:
            path = Path(f"{targets.prefix}_{frame_id:08}.jpg")
            if self._source.live and self._must_keep(path, IRREPLACEABLE):
                set_aside(path)
                warn(
                    "earlier frames are kept, with .earlier in their names; -overwrite would replace them", path.parent
                )
            write_picture(path, frame.pixels)
        if self._video:
            self._video.write(frame)
