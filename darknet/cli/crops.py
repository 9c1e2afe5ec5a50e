"""Writes each found object as a picture, in a folder for its class."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from darknet.formats.paths import file_stems
from darknet.infer.detections import Detections
from darknet.media.pictures import Pixels, write_picture


class CropFolder:
    """It never replaces a file: numbers go on from those that are there."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self.folder, self.count = folder, 0
        self._class_folders = [folder / stem for stem in file_stems(name.strip(" .") or "_" for name in names)]
        self._numbers: Counter[Path] = Counter()

    def _next_path(self, start: Path) -> Path:
        while True:
            self._numbers[start] += 1
            if not (path := start.with_name(f"{start.name}_{self._numbers[start]}.jpg")).exists():
                return path

    def add(self, stem: str, pixels: Pixels, found: Detections) -> None:
        for label, crop in zip(found.class_id.tolist(), found.crops(pixels), strict=True):
            write_picture(self._next_path(self._class_folders[label] / stem), crop)
            self.count += 1
