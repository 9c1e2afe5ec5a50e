"""Everything that will go wrong in a training, found at once."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from darknet.common.errors import DarknetError, DarknetWarning, PathLike, with_cases
from darknet.common.shape import Shape
from darknet.common.table import Row, Table
from darknet.data import findings
from darknet.data.box_set import Labelled, classes_used, read_labels
from darknet.data.class_set import Classed, ClassSet
from darknet.data.findings import Finding
from darknet.data.survey import Surveyed, survey
from darknet.formats.cfg import read_cfg
from darknet.formats.class_names import one_name_per_class
from darknet.formats.data_file import DataFile
from darknet.formats.data_folder import DataFolder, holds_boxes, open_data
from darknet.formats.data_yaml import DataYaml
from darknet.formats.labels import find_labels
from darknet.formats.picture_list import Listed
from darknet.formats.tool_set import ToolSet
from darknet.graph.stages import Resize
from darknet.infer.detections import as_detections
from darknet.media.drawing import SHEET_PICTURES, draw_sheet, shrunk
from darknet.media.pictures import Pixels, decode_picture
from darknet.nn.lowering import classifier_classes, detector_classes, require_pictures, resize_of
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.toolbox.anchors import poor_anchors
from darknet.toolbox.refit import with_classes
from darknet.train.preparation import prepare_run
from darknet.train.settings import Settings

T = TypeVar("T")
_USUAL_INPUT = Resize(Shape(3, 416, 416), "letterbox")  # where no cfg is given
_MOST_CLASSES = 10**5  # where only the labels give the count, one wild number must not fill the memory


def _is_for_classifier(data: DataFile) -> bool:
    """Detectors' files have `labels` lines too, so the pictures decide: only a detector's have label files."""
    if isinstance(data, DataYaml | DataFolder | ToolSet):
        return False
    key = data.set_keys()[0]
    try:
        if any(find_labels(picture.path) for picture in data.pictures(key)):
            return False
    except DarknetError:  # the detector's check reports it, and goes on
        return False
    # A file that gives a classifier no classes is a detector's whose label files are missing.
    return "labels" in data or ("names" not in data and data.file(key).is_dir())


def _check_backup(data: DataFile) -> None:
    if "backup" not in data:
        return
    folder = data.folder("backup", "").absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise data.error("backup", f"the backup folder cannot be written, because of {nearest}; name another one")


def _for_sheet(samples: list[T]) -> list[T]:
    stride = max(len(samples) // SHEET_PICTURES, 1)
    return samples[::stride][:SHEET_PICTURES]


class Check(Table):
    """Checks a data set, and optionally a cfg and weights, and changes no file.

    `errors` and `warnings` have the faults as text, and `to_dicts` as rows.
    `counts` has each set's boxes by class, or for a classifier its pictures.
    """

    def __init__(self, data: Path, cfg: Path | None, weights: Path | None, dialect: str | None) -> None:
        self.findings: list[Finding] = []
        self.names: list[str] = []
        self.counts: dict[str, list[int]] = {}
        self._surveyed: dict[Listed, Surveyed] = {}
        self._shown: list[Labelled] | list[Classed] = []
        self._net: Network | None = None

        file = None
        with self._collecting_findings():
            file = open_data(data) if not data.is_dir() or holds_boxes(data) else None
        if self.has_errors:
            return
        if cfg:
            with self._collecting_findings():
                self._load_network(cfg, weights, dialect, file)
        if file:
            with self._collecting_findings():
                _check_backup(file)
        with self._collecting_findings():
            if file is None or self._classifies(file):
                self._check_classifier(ClassSet(data))
            else:
                self._check_detector(file)
        if cfg and not self.has_errors:
            self._try_training(data, cfg, weights, dialect)

    def _try_training(self, data: Path, cfg: Path, weights: Path | None, dialect: str | None) -> None:
        """Adds what `train` would refuse, with these files and no flags."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                prepare_run(Settings.of(data=data, cfg=cfg, weights=weights, dialect=dialect, quiet=True))
            except DarknetError as error:
                self.findings.append(Finding(f"training would stop: {error}", fatal=True))

    @property
    def errors(self) -> list[str]:
        return [with_cases(summary, cases) for summary, cases, fatal in self.findings if fatal]

    @property
    def warnings(self) -> list[str]:
        return [with_cases(summary, cases) for summary, cases, fatal in self.findings if not fatal]

    def to_dicts(self) -> list[Row]:
        return [
            {
                "kind": "error" if fatal else "warning",
                "finding": summary,
                "cases": len(cases),
                "first": next(iter(cases), None),
            }
            for summary, cases, fatal in sorted(self.findings, key=lambda finding: not finding.fatal)
        ]

    def __repr__(self) -> str:
        return f"<Check of {len(self._surveyed)} pictures: {len(self.errors)} errors, {len(self.warnings)} warnings>"

    @property
    def has_errors(self) -> bool:
        return any(finding.fatal for finding in self.findings)

    @property
    def pictures(self) -> list[Path]:
        return [picture.path for picture in self._surveyed]

    @property
    def _resize(self) -> Resize | None:
        return resize_of(self._net) if self._net else None

    @contextmanager
    def _collecting_findings(self) -> Iterator[None]:
        """Turns the block's warnings and its DarknetError into findings, so that checking goes on after it."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DarknetWarning)
            try:
                yield
            except DarknetError as error:
                self.findings.append(Finding(str(error), fatal=True))
        for warning in caught:
            finding = Finding(str(warning.message))
            if issubclass(warning.category, DarknetWarning) and finding not in self.findings:
                self.findings.append(finding)

    def _load_network(self, cfg: Path, weights: Path | None, dialect: str | None, data: DataFile | None) -> None:
        sections = read_cfg(cfg)
        with self._collecting_findings():
            net = parse_network_cfg(sections, dialect)
            require_pictures(net)
            self._net = net
            if weights:
                self._net.load_weights(weights, partial=True)
        if self._net is None and data and (classes := data.class_count()):
            # The other checks can go on with a mended cfg. Its own faults would repeat those just found.
            known = len(self.findings)
            with self._collecting_findings():
                self._net = parse_network_cfg(with_classes(sections, classes), dialect)
            del self.findings[known:]

    def _classifies(self, data: DataFile) -> bool:
        return _is_for_classifier(data) if self._net is None else not self._net.head_layers

    def _merge_finding(self, new: Finding) -> None:
        """Adds a finding, merged with any earlier one of the same summary: a fault in both sets is reported once."""
        earlier = [case for finding in self.findings if finding.summary == new.summary for case in finding.cases]
        self.findings = [finding for finding in self.findings if finding.summary != new.summary]
        self.findings.append(Finding(new.summary, list(dict.fromkeys([*earlier, *new.cases])), new.fatal))

    def _readable(self, pictures: list[Listed]) -> list[Listed]:
        good, found = survey(pictures, self._resize)
        self._surveyed |= good
        for finding in found:
            self._merge_finding(finding)
        return [picture for picture in pictures if picture in good]

    def _compare_sets(self, sets: dict[str, list[Listed]]) -> None:
        digests = {picture: surveyed.digest for picture, surveyed in self._surveyed.items()}
        self.findings += findings.in_both_sets(sets.get("train", []), sets.get("valid", []), digests)
        if "train" in self.counts:
            self.findings += findings.class_balance(self.counts["train"], self.names)

    def _check_detector(self, data: DataFile) -> None:
        classes, names = self._declared_classes(data)
        sets: dict[str, list[Labelled]] = {}
        for key in data.set_keys():
            with self._collecting_findings():
                sets[key] = self._labelled(data, key, classes)
        if classes is None:
            classes = min(classes_used(sample for own in sets.values() for sample in own), _MOST_CLASSES)
        self.names = one_name_per_class(names, classes)
        self.counts = {key: findings.box_counts(samples, classes) for key, samples in sets.items()}
        self._compare_sets({key: [sample.picture for sample in samples] for key, samples in sets.items()})

        first_set = sets.get("train", sets.get("valid", []))
        with_boxes = [sample for sample in first_set if len(sample.objects)]
        self._shown = _for_sheet(with_boxes)
        if with_boxes:
            sizes = [self._surveyed[sample.picture].size for sample in with_boxes]
            self.findings += findings.tiling_advice(with_boxes, sizes, self._resize or _USUAL_INPUT)
        if self._net and with_boxes:
            self._check_box_sizes(self._net, with_boxes)

    def _declared_classes(self, data: DataFile) -> tuple[int | None, list[str]]:
        """Their count by the data file, or else by the network, and the names that the data file gives."""
        classes = None
        names: list[str] = []
        with self._collecting_findings():
            classes, names = data.class_count(), data.listed_names()
            self.findings += findings.unnamed_classes(data, names)
        if self._net is None:
            return classes, names
        own = detector_classes(self._net)
        if classes not in (None, own):
            fix = "set classes and filters in it, or train with -fit"
            self.findings.append(Finding(f"{self._net.path}: has {own} classes, and the data {classes}; {fix}"))
        return classes or own, names

    def _labelled(self, data: DataFile, key: str, classes: int | None) -> list[Labelled]:
        samples, found = read_labels(
            self._readable(data.pictures(key)), classes, data, self._net.task if self._net else "boxes"
        )
        for finding in found:
            self._merge_finding(finding._replace(summary=f"{key}: {finding.summary}") if finding.fatal else finding)
        return samples

    def _check_box_sizes(self, net: Network, samples: list[Labelled]) -> None:
        resize = resize_of(net)
        sizes = [resize.scaled_size(self._surveyed[sample.picture].size) for sample in samples]
        self.findings += findings.small_objects(samples, sizes)
        fractions = [sample.objects.sides * size / resize.size for sample, size in zip(samples, sizes, strict=True)]
        if line := poor_anchors(net, np.concatenate(fractions).clip(max=1)):
            self.findings.append(Finding(line))

    def _check_classifier(self, data: ClassSet) -> None:
        self.names = data.labels()
        classes = len(self.names)
        if self._net and (outputs := classifier_classes(self._net)) != classes:
            fault = f"has {outputs} outputs, and the data {classes} classes; change its last layer, or train with -fit"
            self.findings.append(Finding(f"{self._net.path}: {fault}", fatal=True))
        sets = {}
        for key in data.set_keys():
            with self._collecting_findings():
                samples = data.samples(key, classes)
                sets[key] = self._readable([sample.picture for sample in samples])
                good = [sample for sample in samples if sample.picture in self._surveyed]
                self.counts[key] = np.bincount([sample.label for sample in good], minlength=classes).tolist()
                self._shown = self._shown or _for_sheet(good)
        self._compare_sets(sets)

    def sheet(self) -> Pixels | None:
        """Some pictures with their labels."""
        pictures, captions = [], []
        for sample in self._shown:
            pixels = shrunk(decode_picture(sample.picture.path, self._resize).pixels)
            if isinstance(sample, Labelled):
                pixels = as_detections(sample.objects, pixels.shape[1::-1], self.names).plot(pixels, scores=False)
                captions.append(sample.picture.path.name)
            else:
                captions.append(f"{self.names[sample.label]}: {sample.picture.path.name}")
            pictures.append(pixels)
        return draw_sheet(pictures, captions) if pictures else None


def check(
    data: PathLike, cfg: PathLike | None = None, weights: PathLike | None = None, *, dialect: str | None = None
) -> Check:
    """Finds everything that would go wrong in a training on this data set, with this cfg and these weights.

    findings = darknet.check("obj.data")
    print(findings.errors, findings.warnings)
    """
    if wrong := [
        type(own).__name__ for own in (data, cfg or "", weights or "") if not isinstance(own, str | os.PathLike)
    ]:
        raise DarknetError(f"check takes paths, not {wrong[0]}")
    if weights and not cfg:
        raise DarknetError("weights can only be checked against their cfg; name that too", weights)
    with torch.random.fork_rng([]):  # preparing a training seeds torch
        return Check(Path(data), Path(cfg) if cfg else None, Path(weights) if weights else None, dialect)
