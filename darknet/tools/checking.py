"""Everything that will go wrong in a training, found at once."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from darknet.data import findings
from darknet.data.box_set import Labelled
from darknet.data.class_set import ClassSet
from darknet.data.findings import Finding
from darknet.data.fitting import fitted_size
from darknet.data.pictures import Pixels, read_listed, read_picture
from darknet.errors import DarknetError, DarknetWarning
from darknet.formats.cfg import read_cfg
from darknet.formats.data_file import DataFile, fit_names, read_names
from darknet.formats.data_yaml import open_data
from darknet.formats.labels import LabelReader, find_labels, label_paths
from darknet.formats.picture_list import Listed, read_picture_list
from darknet.infer.classifier import class_count
from darknet.infer.detector import detector_classes, fit_of
from darknet.infer.drawing import SHEET_PICTURES, draw_detections, draw_sheet, truth_as_detections
from darknet.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.progress import progress_bar
from darknet.shape import Size
from darknet.tools.refit import poor_anchors, with_classes


class _Looked(NamedTuple):
    size: Size
    mark: bytes
    turned: bool  # by its EXIF tag


def _look_at(picture: Listed) -> _Looked | DarknetError:
    if isinstance(pixels := read_listed(picture), DarknetError):
        return pixels
    data = picture.path.read_bytes()
    if data.startswith(b"\xff\xd8") and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        return DarknetError(f"{picture.place}: this JPEG is cut off")
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    turned = b"Exif" in data[:65536] and not np.array_equal(pixels, cv2.imdecode(np.frombuffer(data, np.uint8), flags))  # type: ignore[arg-type]
    return _Looked((pixels.shape[1], pixels.shape[0]), hashlib.sha256(pixels.tobytes()).digest(), turned)


class Check:
    """Changes nothing. `counts` has each set's boxes, or pictures, by class."""

    def __init__(self, data: Path, cfg: Path | None, weights: Path | None, dialect: str | None) -> None:
        self.findings: list[Finding] = []
        self.names: list[str] = []
        self.counts: dict[str, list[int]] = {}
        self._looked: dict[Listed, _Looked] = {}
        self._shown: list[Labelled] | list[tuple[Listed, str]] = []
        self._net: Network | None = None
        file = None if data.is_dir() else open_data(data)
        with self._going_on():
            self._network(cfg, weights, dialect, file)
        with self._going_on():
            self._backup(file)
        classifies = not self._net._heads if self._net else file is None or "labels" in file
        with self._going_on():
            self._classifier(ClassSet(data)) if classifies or file is None else self._detector(file)

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        """Warnings and errors become findings."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DarknetWarning)
            try:
                yield
            except DarknetError as error:
                self.findings.append(Finding(str(error), fatal=True))
        texts = dict.fromkeys(str(one.message) for one in caught if issubclass(one.category, DarknetWarning))
        self.findings += [finding for text in texts if (finding := Finding(text)) not in self.findings]

    def _add(self, summary: str, cases: list[str], fatal: bool = False) -> None:
        self.findings += [Finding(summary, cases, fatal)] * bool(cases)

    def _network(self, cfg: Path | None, weights: Path | None, dialect: str | None, data: DataFile | None) -> None:
        if cfg is None:
            return
        sections = read_cfg(cfg)
        with self._going_on():
            self._net = parse_network_cfg(sections, dialect)
            if weights:
                self._net.load_weights(weights, partial=True)
        if self._net is None and data and (count := data.class_count()):  # the other checks can go on with it mended
            known = len(self.findings)
            with self._going_on():
                self._net = parse_network_cfg(with_classes(sections, count), dialect)
            del self.findings[known:]

    def _backup(self, data: DataFile | None) -> None:
        if data and "backup" in data:
            folder = data.folder("backup", "").absolute()
            nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
            if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
                raise data.error(
                    "backup", f"the backup folder cannot be written, because of {nearest}; name another one"
                )

    def _readable(self, pictures: list[Listed]) -> list[Listed]:
        missing = {picture for picture in pictures if not picture.path.is_file()}
        self._add(
            "pictures are not found; paths start from the working folder, the list's or the .data file's",
            [p.place for p in pictures if p in missing],
            True,
        )
        present, failures = [picture for picture in pictures if picture not in missing], []
        with ThreadPoolExecutor(os.cpu_count()) as pool, progress_bar("pictures", len(present)) as advance:
            for picture, looked in zip(present, pool.map(_look_at, present), strict=True):
                failures.append(str(looked)) if isinstance(looked, DarknetError) else self._looked.update(
                    {picture: looked}
                )
                advance()
        good = [picture for picture in present if picture in self._looked]
        self._add("pictures cannot be read whole; replace or remove them", failures, True)
        turned = [picture.place for picture in good if self._looked[picture].turned]
        self._add("pictures are turned by their EXIF tag; their boxes must fit the upright picture", turned)
        return good

    def _compare_sets(self, sets: dict[str, list[Listed]]) -> None:
        marks: dict[Listed, object] = {picture: looked.mark for picture, looked in self._looked.items()}
        self.findings += findings.in_both_sets(sets.get("train", []), sets.get("valid", []), marks)
        if "train" in self.counts:
            self.findings += findings.class_balance(self.counts["train"], self.names)

    def _labelled(self, data: DataFile, key: str, classes: int | None) -> list[Labelled]:
        pictures = self._readable(
            [one for source in data.sources(key) for one in read_picture_list(source, tuple(data.folders))]
        )
        reader, samples, unlabelled = LabelReader(classes), [], []
        for picture in pictures:
            with self._going_on():
                file = find_labels(picture.path)
                unlabelled += [f"{picture.place}: no {' or '.join(map(str, label_paths(picture.path)))}"] * (
                    file is None
                )
                samples.append(Labelled(picture, reader.read(file) if file else np.zeros((0, 5), np.float32)))
        self._add("pictures have no label file, and count as background; an empty file says so on purpose", unlabelled)
        self.findings += [Finding(summary, cases) for summary, cases in reader.faults.items()]
        if pictures and not reader.rows:
            raise data.error(key, f"the {key} pictures have no usable box")
        return samples

    def _detector(self, data: DataFile) -> None:
        net, classes, given, sets = self._net, None, list[str](), dict[str, list[Labelled]]()
        with self._going_on():
            classes, names = data.class_count(), data.names()
            given = read_names(names) if isinstance(names, Path) else names or []
        if net and classes not in (None, detector_classes(net)):
            fix = "set classes and filters in it, or train with -fit"
            self.findings.append(
                Finding(f"{net.path}: has {detector_classes(net)} classes, and the data {classes}; {fix}")
            )
        for key in [key for key in ("train", "valid") if key in data] or ["train"]:
            with self._going_on():
                sets[key] = self._labelled(data, key, classes or (detector_classes(net) if net else None))
        highest = max((sample.boxes[:, 4].max(initial=0) for own in sets.values() for sample in own), default=0)
        self.names = fit_names(given, classes or (detector_classes(net) if net else min(int(highest), 10**5) + 1))
        self.counts = {key: findings.box_counts(samples, len(self.names)) for key, samples in sets.items()}
        self._compare_sets({key: [sample.picture for sample in samples] for key, samples in sets.items()})
        samples = [sample for sample in next(iter(sets.values()), []) if len(sample.boxes)]
        self._shown = samples[:: max(len(samples) // SHEET_PICTURES, 1)][:SHEET_PICTURES]
        if net and samples:
            whole = net.input_shape.w, net.input_shape.h
            sizes = [fitted_size(self._looked[sample.picture].size, whole, fit_of(net)) for sample in samples]
            self.findings += findings.small_objects(samples, sizes)
            fractions = [sample.boxes[:, 2:4] * size / whole for sample, size in zip(samples, sizes, strict=True)]
            self.findings += map(Finding, poor_anchors(net, np.concatenate(fractions)))

    def _classifier(self, data: ClassSet) -> None:
        self.names, sets = data.labels(), {}
        if self._net and class_count(self._net) != len(self.names):
            counts = f"has {class_count(self._net)} outputs, and the data {len(self.names)} classes"
            self.findings.append(
                Finding(f"{self._net.path}: {counts}; change its last layer, or train with -fit", fatal=True)
            )
        for key in dict.fromkeys(("train", data.validation_key())):
            with self._going_on():
                samples = data.samples(key, len(self.names))
                sets[key] = self._readable([sample.picture for sample in samples])
                good = [sample for sample in samples if sample.picture in self._looked]
                self.counts[key] = np.bincount([sample.label for sample in good], minlength=len(self.names)).tolist()
                chosen = good[:: max(len(good) // SHEET_PICTURES, 1)][:SHEET_PICTURES]
                self._shown = self._shown or [(sample.picture, self.names[sample.label]) for sample in chosen]
        self._compare_sets(sets)

    def sheet(self) -> Pixels | None:
        """Some pictures with their labels."""
        pictures, captions = [], []
        for one in self._shown:
            if isinstance(one, Labelled):
                pixels = read_picture(one.picture.path)
                found = truth_as_detections(one.boxes[one.boxes[:, 4] < len(self.names)], pixels.shape[1::-1])
                pictures.append(draw_detections(pixels, found, self.names, scores=False))
            else:
                pictures.append(read_picture(one[0].path))
                captions.append(one[1])
        return draw_sheet(pictures, captions) if pictures else None
