"""Writes each found object, or each track's best view, as a picture, in a folder for its class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet.formats.paths import DistinctStems, file_stems
from darknet.infer.tracking import has_ended
from darknet.media.pictures import Pixels, write_picture
from darknet.outputs.results import FrameResult, PictureResult
from darknet.outputs.writers import Writer

_EDGE, _CUT_FACTOR = 0.005, 0.25  # a box within this share of the frame's edge is taken to be cut off, and counts less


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
