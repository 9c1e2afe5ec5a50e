"""Object detection, for Python and for every `detector` command."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet.backends.protocol import Thresholds
from darknet.common.choices import DEFAULT_OVERLAP, DEFAULT_SCORE, DefaultThreshold, Task, require_fractions
from darknet.common.devices import Device
from darknet.common.errors import DarknetError, PathLike
from darknet.common.shape import Size
from darknet.common.sharding import ALONE, Shard
from darknet.formats.picture_list import expand_source
from darknet.formats.runs import ONNX_SUFFIX, kept_sets_apart, model_suffix, splitter_of
from darknet.infer.calibration import Int8Source
from darknet.infer.class_choice import Classes, chosen_classes, of_classes
from darknet.infer.detections import Detections
from darknet.infer.load_model import load_model
from darknet.infer.model import Predictor, checked_names_given_data
from darknet.infer.model_names import Names
from darknet.infer.pipeline import DetectionPipeline
from darknet.infer.prefetch import detect_in_many
from darknet.media.pictures import Pixels
from darknet.media.sources import PictureSource, as_pixels

if TYPE_CHECKING:
    from darknet.data.labelling import Labelling
    from darknet.formats.data_file import DataFile
    from darknet.metrics.detection import Scores
    from darknet.nn.network import Network


def _path_of(source: PictureSource) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None


class Detector(Predictor):
    """A detection network with Darknet's preprocessing and NMS.

        found = darknet.Detector("my.cfg", "my.weights").detect("photo.jpg")

    `cfg` is a file, a stock name, a run's folder or its TrainResult, a YOLO .pt checkpoint, a Network, an engine file,
    or one of our .onnx files, which runs on `backend`.
    Without `weights`, a stock network's official ones are downloaded.
    `names` is a file, a list or a dictionary by number.
    `device` is "cpu" or a GPU's number: by default a cfg takes the first GPU if there is
    one, and an engine file the CPU. `letter_box` overrides how the cfg and its dialect resize a picture.
    `half` is 16-bit arithmetic. `int8` is 8-bit arithmetic on the CPU, calibrated on a folder, a list or a .data file.
    `augment` also looks at the picture smaller and mirrored, at about twice the cost.
    `size` is the input's side, or its width and height, in place of the model's.
    `tile` cuts larger pictures into tiles of that many pixels a side; 0 turns off the model's own tiling.
    """

    def __init__(
        self,
        cfg: PathLike | Network,
        weights: PathLike | None = None,
        names: Names = None,
        device: Device = None,
        *,
        dialect: str | None = None,
        letter_box: bool | None = None,
        half: bool | str = False,
        int8: Int8Source | None = None,
        augment: bool = False,
        backend: str | None = None,
        size: int | Size | None = None,
        tile: int | None = None,
    ) -> None:
        if augment and model_suffix(cfg) == ONNX_SUFFIX:
            raise DarknetError("an ONNX file takes no augmentation", str(cfg))
        model = load_model(
            cfg,
            weights,
            device,
            as_detector=True,
            dialect=dialect,
            letter_box=letter_box,
            half=half,
            int8=int8,
            provider=backend,
        )
        model = model.with_input_size(size).with_tile(tile)
        super().__init__(model, names)
        is_given = names is not None and (isinstance(names, str | os.PathLike) or len(names) > 0)
        self.pipeline = DetectionPipeline(model, augment)
        self._letter_box, self._was_given_names, self._first_names = letter_box, is_given, list(self.names)

    @property
    def task(self) -> Task:
        """What it gives for each object: "boxes", or also "masks", "keypoints" or "rotated" ones."""
        return self.pipeline.nms.task

    def _thresholds(self, thresh: float, nms: float, hier_thresh: float = 0.5) -> Thresholds:
        require_fractions(thresh=thresh, nms=nms, hier_thresh=hier_thresh)
        score, overlap = (None if isinstance(value, DefaultThreshold) else value for value in (thresh, nms))
        return self.pipeline.thresholds(score, overlap, hier_thresh)

    def _finisher(self, classes: Classes) -> Callable[[Detections], Detections]:
        """A function that gives a result this detector's class names, and keeps only these classes."""
        numbers = chosen_classes(classes, self.names)
        return lambda found: of_classes(found.changed(names=self.names), numbers)

    def detect(
        self,
        picture: PictureSource,
        thresh: float = DEFAULT_SCORE,
        *,
        nms: float = DEFAULT_OVERLAP,
        hier_thresh: float = 0.5,
        classes: Classes = None,
    ) -> Detections:
        """The objects in a picture: a path, a BGR array, a PIL image, a file's bytes, or a (3, h, w) RGB tensor.

            found = detector.detect("photo.jpg", 0.4, classes=["car"])

        `thresh` is the lowest score, and `nms` the overlap above which the weaker box goes. If left out, they are the
        model's own, where it has any. `classes` keeps only those, by name or number.
        `hier_thresh` is how sure a step down a class tree must be.
        """
        thresholds, finish = self._thresholds(thresh, nms, hier_thresh), self._finisher(classes)
        (found,) = self.pipeline.detect([as_pixels(picture, self.model.resize)], thresholds)
        return finish(found.changed(path=_path_of(picture)))

    def detect_many(
        self,
        sources: Iterable[PictureSource] | PathLike,
        thresh: float = DEFAULT_SCORE,
        *,
        nms: float = DEFAULT_OVERLAP,
        hier_thresh: float = 0.5,
        classes: Classes = None,
    ) -> Iterator[Detections]:
        """`detect` on each picture, in order, and faster than a loop. One path is a folder, a glob pattern or a list.

            for found in detector.detect_many("photos/"):
                print(found.path, len(found))

        It reads a few pictures ahead, and copies them, so a generator may refill one array.
        The other arguments are those of `detect`.
        """
        thresholds, finish = self._thresholds(thresh, nms, hier_thresh), self._finisher(classes)
        if isinstance(sources, str | os.PathLike):
            sources = [picture.path for picture in expand_source(os.fspath(sources))]
        is_one_array = getattr(sources, "ndim", 4) != 4
        if is_one_array or isinstance(sources, bytes | bytearray) or not isinstance(sources, Iterable):
            raise DarknetError("detect_many takes several pictures, as in a list; `detect` takes one")
        paths = deque[Path | None]()  # of the pictures that have been read ahead

        def noted(source: PictureSource) -> PictureSource:
            paths.append(_path_of(source))
            return source

        results = detect_in_many(self.pipeline, map(noted, sources), thresholds)
        return (finish(found.changed(path=paths.popleft())) for found in results)

    def _frames(
        self, source: PathLike | int, thresholds: Thresholds, retry: float, classes: Classes, tracks: bool
    ) -> Iterator[tuple[Pixels, Detections]]:
        from darknet.infer.video import detect_in_video, track_in_video
        from darknet.media.video import VideoSource

        finish, video = self._finisher(classes), VideoSource(source, retry, value_range=self.model.resize.value_range)
        run = partial(track_in_video, counts=not video.live) if tracks else detect_in_video
        return ((frame.pixels, found) for frame, found in run(self.pipeline, video, thresholds, finish))

    def stream(
        self,
        source: PathLike | int,
        thresh: float = DEFAULT_SCORE,
        *,
        nms: float = DEFAULT_OVERLAP,
        retry: float = 30,
        classes: Classes = None,
    ) -> Iterator[tuple[Pixels, Detections]]:
        """The BGR frames of a video file, a camera's number or a URL, each with its objects.

            for frame, found in detector.stream("clip.mp4"):
                print(found.seconds, found.class_name)

        A file gives every frame. A live source gives its latest, and if it is lost is retried for `retry` seconds.
        `thresh`, `nms` and `classes` are as in `detect`.
        """
        return self._frames(source, self._thresholds(thresh, nms), retry, classes, tracks=False)

    def track(
        self,
        source: PathLike | int,
        thresh: float = DEFAULT_SCORE,
        *,
        nms: float = DEFAULT_OVERLAP,
        retry: float = 30,
        classes: Classes = None,
    ) -> Iterator[tuple[Pixels, Detections]]:
        """As `stream`, and each object has a lasting number in `tracker_id`.

            for frame, found in detector.track("clip.mp4", classes=["person"]):
                print(found.tracker_id)

        An object gets a track once it has scored above `thresh` in three frames, and keeps it down to a score of 0.1.
        """
        return self._frames(source, self._thresholds(thresh, nms), retry, classes, tracks=True)

    def _scored_data(self, source: PathLike, keeps_names: bool = False) -> tuple[DataFile, list[str]]:
        """The data, and this detector's names to match with its classes.

        Data without a validation set gets the pictures that the model's run has held out, if it did.
        """
        from darknet.formats.data_folder import open_data

        if not isinstance(source, str | os.PathLike):
            raise DarknetError(
                f"data is the path of a folder, a .data file or a data.yaml, not {type(source).__name__}"
            )
        data, model = open_data(source, splitter_of(self.model.weights)), self.model
        if model.weights and kept_sets_apart(model.weights):
            data.hold_out_valid()
        is_named_by_user = self._was_given_names or self.names != self._first_names
        return data, self.names if is_named_by_user or keeps_names else checked_names_given_data(
            data, model, renames=False
        )

    def evaluate(
        self,
        data: PathLike,
        split: str = "valid",
        *,
        thresh: float = 0.25,
        iou_thresh: float = 0.5,
        nms: float | None = None,
        points: int = 0,
        classes: Classes = None,
        single_cls: bool = False,
        precision: float | None = None,
        recall: float | None = None,
        report: PathLike | None = None,
        shard: Shard = ALONE,
    ) -> Scores:
        """Scores the detector on a data set: a folder, a .data file or a data.yaml. Classes are matched by name.

            scores = detector.evaluate("obj.data")
            print(scores.map50, scores.ap, scores.best_thresh, scores.to_dicts())

        `split` is "valid" or "train". `classes` scores only those. `report` is a folder for a page of the mistakes.
        Precision and recall count the detections above `thresh` that overlap a label by `iou_thresh`. `points` is
        the number of recalls in Darknet's mAP, or 0 for the whole area. `nms` replaces the overlap for NMS, and
        `single_cls` merges all classes. `precision` or `recall` adds each class's threshold that reaches it.
        `shard` is this process's share of the pictures under torchrun.
        """
        from darknet.data.validation_set import read_validation_set
        from darknet.metrics.average_precision import Aim
        from darknet.metrics.detection import evaluate
        from darknet.metrics.report_page import require_report_folder, write_report

        require_fractions(
            thresh=thresh, iou_thresh=iou_thresh, nms=nms or 0, precision=precision or 0, recall=recall or 0
        )
        if report is not None:
            require_report_folder(Path(report))
        truth = read_validation_set(*self._scored_data(data, keeps_names=single_cls), single_cls, split, self.task)
        numbers = chosen_classes(classes, truth.names)
        truth = truth if numbers is None else truth.only(sorted(set(numbers)), self.model.classes)
        scores = evaluate(self.pipeline, truth, thresh, iou_thresh, points, shard, nms=nms)
        scores = replace(scores, aim=Aim(precision, recall))
        if report is not None and shard.rank == 0:
            title = f"{Path(self.model.weights or self.model.path).name} on {Path(data).absolute().name}"
            write_report(Path(report), title, scores, truth, self.model.resize)
        return scores

    def label(
        self,
        pictures: PathLike | Sequence[PathLike],
        out: PathLike,
        format: str = "yolo",
        *,
        count: int | None = None,
        thresh: float = DEFAULT_SCORE,
        nms: float = DEFAULT_OVERLAP,
        hier_thresh: float = 0.5,
        classes: Classes = None,
    ) -> Labelling:
        """Labels new pictures for a person to correct, and copies them into a folder that their tool opens.

            ranking = detector.label("photos/", "to-correct/", "labelme", count=30)

        `format` is yolo, coco, labelme, cvat or labelstudio. `count` takes only so many of the pictures: those whose
        correction would teach the most. Pictures that have labels, or are in `out` already, are passed over.
        `thresh`, `nms`, `hier_thresh` and `classes` are as in `detect`.
        """
        from darknet.data.labelling import label_pictures

        thresholds, wanted = self._thresholds(thresh, nms, hier_thresh), chosen_classes(classes, self.names)
        return label_pictures(self.pipeline, self.names, pictures, Path(out), format, count, thresholds, wanted)

    def write_results(self, data: PathLike, name: str | None = None) -> Path:
        """Writes the validation pictures' objects for the COCO or the VOC evaluator, as `detector valid` does.

        `name` takes the place of coco_results or comp4_det_test_. Returns the files' folder.
        """
        from darknet.metrics.submission import write_results

        opened, names = self._scored_data(data)
        return write_results(self.pipeline, names, opened, name)

    def running_recall(self, data: PathLike) -> Iterator[tuple[int, int, int, float, float]]:
        """The class-blind figures of `detector recall`, after each validation picture.

        They are its index, the labels found, all labels, the proposals per picture, and the mean best IoU.
        """
        from darknet.data.box_set import read_box_set
        from darknet.metrics.evaluation import running_recall

        opened, _ = self._scored_data(data, keeps_names=True)
        return running_recall(self.pipeline, read_box_set(opened, opened.validation_key(), None))

    def export(self, path: PathLike, *, overwrite: bool = False, **options: Any) -> Path:
        """Writes the detector, with its names, size, tile and resizing, as a .dkengine, .onnx or ncnn .param file.

            detector.export("fast.dkengine", int8="obj.data")

        The options are those of `export_engine` or `export_onnx`, `size`, and `thresholds`, which has a lowest score
        by class name, as `Scores.thresholds` gives them. `format="opencv"` writes ONNX for programs that used
        OpenCV's Darknet reader. Only `overwrite` replaces a file that is no earlier export. Returns the path.
        """
        if (net := self.model.network()) is None:
            raise DarknetError("this is an export already; export from its cfg and weights", self.model.path)
        from darknet.export.model_file import export_model, with_thresholds
        from darknet.export.source import with_keys

        resize = self.model.with_input_size(options.pop("size", None)).resize
        keys = {"width": resize.size[0], "height": resize.size[1], "tile": resize.tile}
        if (by_name := options.pop("thresholds", None)) is not None:
            if options.get("thresh") is not None:
                raise DarknetError("thresh is one threshold for all classes; give that or thresholds, not both")
            net = with_thresholds(net, self.names, by_name)
        if changed := {key: value for key, value in keys.items() if getattr(net.options, key) != value}:
            net = with_keys(net, **changed)
        # A program on OpenCV resizes the pictures itself.
        resizing = {} if options.get("format") == "opencv" else {"letter_box": self._letter_box}
        options = {"names": self.names} | resizing | options
        export_model(net, path, overwrite, **options)
        return Path(path)
