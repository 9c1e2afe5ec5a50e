"""Writers take results one by one with `add`, and end with `close`. `detector test` and `demo` each have a list."""

import json
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from darknet.common.choices import Task
from darknet.formats.csv_table import csv_text
from darknet.formats.output_file import OutputFile
from darknet.formats.paths import DistinctStems, file_stems
from darknet.formats.picture_list import Listed
from darknet.formats.replacing import DRAWING, check_output
from darknet.infer.detections import COLUMNS, TASK_COLUMNS
from darknet.media.pictures import Pixels, write_picture
from darknet.outputs.results import PictureResult

CSV_COLUMNS = ("file", *COLUMNS)
DEFAULT_FOLDER = Path("predictions")
_LARGEST_JPEG_SIDE = 65_500


class Writer:
    def add(self, result: Any) -> None:
        raise NotImplementedError

    def close(self, is_whole: bool) -> None:
        """Results that are not whole, as after Ctrl-C, replace no earlier ones."""


def close_all(writers: Iterable[Writer], is_whole: bool) -> None:
    """Closes each, whatever becomes of the others."""
    with ExitStack() as stack:
        for writer in writers:
            stack.callback(writer.close, is_whole)


@dataclass
class TextWriter(Writer):
    """A file with a text for each result. A job that fails before its first result changes nothing."""

    open_file: Callable[[], OutputFile]
    text_of: Callable[[Any], str]
    start: str = ""
    between: str = ""
    end: str = ""
    writes_at_once: bool = False  # or else at the end, so that /dev/stdout gets it in one piece
    _file: OutputFile | None = None
    _waiting: list[str] = field(default_factory=list)

    def _flush(self) -> OutputFile:
        self._file = self._file or self.open_file()
        text, self._waiting = "".join(self._waiting), []
        self._file.write_text(text)
        return self._file

    def add(self, result: Any) -> None:
        self._waiting += [self.between if self._file or self._waiting else self.start, self.text_of(result)]
        if self.writes_at_once:
            self._flush()

    def close(self, is_whole: bool) -> None:
        if not ((has_results := bool(self._file or self._waiting)) or is_whole):
            return
        self._waiting.append(self.end if has_results else self.start + self.end)
        try:
            self._flush().close(is_whole)
        finally:
            if self._file:
                self._file.discard()


def json_writer(path: Path) -> TextWriter:
    def text_of(result: PictureResult) -> str:
        return textwrap.indent(json.dumps(result.json_record(), indent=1), " ")

    return TextWriter(partial(OutputFile, path), text_of, "[\n", ",\n", "\n]\n")


def csv_writer(path: Path, task: Task = "boxes") -> TextWriter:
    def text_of(result: PictureResult) -> str:
        return csv_text(result.table_rows(file=result.picture.name))

    return TextWriter(partial(OutputFile, path), text_of, csv_text([(*CSV_COLUMNS, *TASK_COLUMNS[task])]))


class Gallery(Writer):
    """Writes drawn pictures: one each into a folder, and the latest as predictions.jpg. Never over an input.

    In a folder that the user has named, only `overwrite` replaces a picture that is no drawing of ours.
    """

    def __init__(
        self, folder: Path | None, latest: bool, inputs: Sequence[Listed], overwrite: bool, style: Mapping[str, Any]
    ) -> None:
        self.folder, self._latest, self._style = folder, latest, style
        self.latest_path: Path | None = None
        self._inputs = {picture.path.resolve() for picture in inputs}
        self._homes = {path.parent for path in self._inputs}  # the inputs' folders, where nothing is replaced
        self._overwrite = overwrite or folder == DEFAULT_FOLDER
        self._stems = DistinctStems()

    def _is_taken(self, path: Path) -> bool:
        resolved = path.resolve()
        return resolved in self._inputs or (resolved.parent in self._homes and path.exists())

    def add(self, result: PictureResult) -> None:
        picture, drawn = result.picture, result.drawn(self._style)
        self._inputs.add(picture.path.resolve())
        self._homes.add(picture.path.resolve().parent)
        suffix = ".jpg" if max(drawn.shape) <= _LARGEST_JPEG_SIDE else ".png"
        if self._latest:
            stems = DistinctStems()
            while (path := Path(stems.take("predictions") + suffix)).resolve() in self._inputs:
                pass
            self.latest_path = path
            write_picture(path, drawn, is_drawing=True)
        if self.folder:
            while self._is_taken(path := self.folder / (self._stems.take(picture.path.stem) + suffix)):
                pass
            check_output(path, DRAWING, overwrite=self._overwrite)
            write_picture(path, drawn, is_drawing=True)


class CropFolder(Writer):
    """Writes crops into a subfolder for each class. It never replaces a file, but takes the next free number."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self.folder, self.count = folder, 0
        self._class_folders = [folder / stem for stem in file_stems(name.strip(" .") or "_" for name in names)]
        self._stems = DistinctStems()
        self._numbers: Counter[Path] = Counter()

    def _next_path(self, start: Path) -> Path:
        while True:
            self._numbers[start] += 1
            path = start.with_name(f"{start.name}_{self._numbers[start]}.jpg")
            if not path.exists():
                return path

    def add(self, result: PictureResult) -> None:
        stem, found, pixels = self._stems.take(result.picture.path.stem), result.found, result.pixels
        assert pixels is not None
        for label, crop in zip(found.class_id.tolist(), found.crops(pixels), strict=True):
            write_picture(self._next_path(self._class_folders[label] / stem), crop)
            self.count += 1

    def add_named(self, stem: str, label: int, crop: Pixels) -> None:
        """Writes one crop as `stem`.jpg, with a number added only if that name is taken."""
        path = self._class_folders[label] / f"{stem}.jpg"
        write_picture(self._next_path(path.with_suffix("")) if path.exists() else path, crop)
        self.count += 1
