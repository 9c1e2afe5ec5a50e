"""What `detector demo` writes for a source. Earlier results stay unless the demo ends well, or is asked to stop."""

import json
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

from darknet.cli.demo_targets import CSV_COLUMNS, DemoTargets
from darknet.cli.detection_output import rounded_rows
from darknet.formats.csv_table import csv_text
from darknet.formats.record_files import GrowingFile, JsonArrayFile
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
    """One source's output files. After an error they are closed as incomplete, and replace no earlier results."""

    def __init__(self, targets: DemoTargets, source: VideoSource) -> None:
        self._prefix, self._is_live = targets.prefix, source.live
        self._video = VideoFile(targets.video, source) if targets.video else None
        self._array = JsonArrayFile(targets.json_array) if targets.json_array else None
        self._lines, self._table, self._mot = (
            GrowingFile(path) if path else None for path in (targets.json_lines, targets.table, targets.mot)
        )

    def __enter__(self) -> "DemoFiles":
        return self

    def __exit__(self, _: object, ending: BaseException | None, __: object) -> None:
        is_whole = not isinstance(ending, Exception)  # Ctrl-C is no error
        with ExitStack() as stack:  # each is closed, whatever becomes of the others
            for file in (self._array, self._lines, self._table, self._mot, self._video):
                if file:
                    stack.callback(file.close, is_whole)

    def _table_rows(self, frame_id: int, frame: Frame, found: Detections) -> list[list[object]]:
        clock = datetime.now().astimezone().isoformat(timespec="milliseconds") if self._is_live else ""
        stamp = {"frame": frame_id, "seconds": round(frame.time, 3), "clock": clock, "track_id": ""}
        return [list((stamp | row).values()) for row in rounded_rows(found)]

    def add(self, frame: Frame, found: Detections, record: dict[str, Any]) -> None:
        """Writes one frame's results to every file. `record` is the frame's JSON object."""
        frame_id = record["frame_id"]
        if self._video:
            self._video.write(frame)
        if self._prefix:
            write_picture(Path(f"{self._prefix}_{frame_id:08}.jpg"), frame.pixels)
        if self._array:
            self._array.write(json.dumps(record))
        if self._lines:
            self._lines.write(json.dumps(record) + "\n")
        if self._table:
            header = [CSV_COLUMNS] if frame_id == 1 else []
            self._table.write(csv_text([*header, *self._table_rows(frame_id, frame, found)]))
        if self._mot:
            self._mot.write(mot_lines(frame_id, found))
