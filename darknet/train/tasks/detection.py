"""Training a detector."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from darknet.common.choices import TASKS
from darknet.common.choices import Task as DetectorTask
from darknet.common.errors import DarknetError
from darknet.common.objects import Objects
from darknet.common.shape import Shape, Size
from darknet.data import findings
from darknet.data.affine_augment import AFFINE_KEYS
from darknet.data.box_rows import BoxRow, BoxRows, most_joined
from darknet.data.box_set import (
    MERGED_NAME,
    Labelled,
    classes_used,
    merged,
    picture_sizes,
    read_box_set,
    sizes_in_input,
)
from darknet.data.findings import Finding
from darknet.data.loader import Batch
from darknet.data.sampler import Sampler
from darknet.data.tile_sampler import window_centres
from darknet.data.validation_set import ValidationSet, read_validation_set
from darknet.formats.cfg import SectionList
from darknet.formats.class_names import are_numbers, joined_names, one_name_per_class, positions_in
from darknet.formats.data_file import DataFile
from darknet.formats.data_folder import open_data
from darknet.formats.net_options import NetOptions
from darknet.graph.stages import Resize
from darknet.infer.class_choice import chosen_classes
from darknet.infer.detections import as_detections
from darknet.infer.load_network import pipeline_of
from darknet.infer.model_names import class_names
from darknet.media.drawing import SHEET_PICTURES, draw_sheet, shrunk
from darknet.media.pictures import Pixels, as_bgr, read_listed, size_of_picture, write_picture
from darknet.metrics.detection import Scores, evaluate
from darknet.metrics.report_page import write_report
from darknet.metrics.submission import write_coco
from darknet.nn.heads.base import AnchorHead
from darknet.nn.lowering import detector_classes, resize_of
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.toolbox.anchors import poor_anchors, refit_anchors
from darknet.toolbox.refit import class_sections
from darknet.toolbox.task_branches import finest_stride, with_finer_head, with_task
from darknet.toolbox.transfer import Pretrained
from darknet.train import charts, recipe
from darknet.train.overrides import CfgEditor
from darknet.train.settings import Settings
from darknet.train.tasks.base import TRIAL_SAMPLES, Score, Step, Task, files_caption, step_figures, warn_of_unused

_FEWEST_CELLS = 1.5  # that an object should span
_MEASURED = 1000  # pictures whose boxes judge the anchors
_CLASSIFIER_KEYS = "angle aspect cutmix label_smooth_eps min_crop max_crop center"


def fitness(metrics: dict[str, float]) -> float:
    """YOLOv5's blend of COCO's figures, or Darknet's mAP where those are missing."""
    if "AP50" in metrics:
        return 0.1 * metrics["AP50"] + 0.9 * metrics["AP50:95"]
    return metrics["mAP"]


class DetectionTask(Task):
    kind = "detector"
    metric_names = ("precision", "recall", "mAP", "AP50", "AP50:95")
    score_name = "mAP"
    epochs_between_scores = 4
    recipe = recipe.DETECTOR
    data: DataFile
    sampler: Sampler[Labelled]
    _share_already_found: NDArray[np.float64]  # by each class of the pretrained detector, once -fit has tried it

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.data = open_data(str(settings.data), settings.splitter)

    @cached_property
    def _data_names(self) -> list[str]:
        count = self.data.class_count() or classes_used(read_box_set(self.data, "train", None))
        return one_name_per_class(self.data.listed_names(), count)

    @cached_property
    def _chosen(self) -> list[int]:
        """The data's classes that are trained on and scored, by their numbers there."""
        numbers = chosen_classes(self.settings.classes or None, self._data_names)
        return list(dict.fromkeys(numbers or range(len(self._data_names))))

    @property
    def _chooses_classes(self) -> bool:
        """Whether the network's classes are others than the data's."""
        return bool(self.settings.classes or self.settings.keep_classes)

    def _network_names(self) -> list[str]:
        kept, chosen = self.settings.kept_names, [self._data_names[number] for number in self._chosen]
        if kept and are_numbers(self._data_names):
            raise DarknetError("-keep_classes needs the names of the new classes; give the data some", self.data.path)
        if (names := joined_names([kept, chosen])) == kept:
            fault = "the model has all of these classes already, so -keep_classes has none to add; leave it out"
            raise DarknetError(fault, self.data.path)
        return names

    def class_count(self) -> int:
        return 1 if self.settings.single_cls else len(self._network_names())

    def _are_small_for_cells(self, samples: list[Labelled], net: Network) -> bool:
        """Whether most objects are, for a network whose anchor heads lack a level of stride 8."""
        if not all(isinstance(head, AnchorHead) for head in net.head_layers) or (stride := finest_stride(net)) <= 8:
            return False
        if "tile" in self.settings.keys:
            return False
        resize = resize_of(net).with_size((self.settings.size,) * 2) if self.settings.size else resize_of(net)
        sizes = sizes_in_input(samples[:: len(samples) // _MEASURED + 1], resize) * resize.size
        is_small = sizes.prod(1) < (_FEWEST_CELLS * stride) ** 2
        return bool(is_small.sum() > len(sizes) / 2)

    def with_own_layers(self, sections: SectionList) -> SectionList:
        settings = self.settings
        is_named = settings.task not in (None, self.kind)
        if not is_named and not any(section.type in TASKS for section in sections):
            return sections
        net = parse_network_cfg(sections, settings.dialect)
        task = cast("DetectorTask", settings.task if is_named else net.task)
        if not settings.fit:
            if task != net.task:
                fix = f"add -fit to give it the layers for {task}"
                raise DarknetError(f"this cfg has the task {net.task}; {fix}", net.path)
            return sections
        detector_classes(net)
        samples = read_box_set(self.data, "train", None, task)
        count = samples[0].objects.point_count if task == "keypoints" else 0
        is_too_coarse = net.task == "boxes" != task and self._are_small_for_cells(samples, net)
        if is_too_coarse and (finer := with_finer_head(sections, net)) is not sections:
            settings.say("Most objects are small for the cells of this network's heads, so it gets a finer one.")
            sections, net = finer, parse_network_cfg(finer, net.dialect)
        sections = with_task(sections, net, task, count, self.data.mirror_order(count) if count else ())
        if count and sections.back and "mirror" not in sections.back.options:
            settings.say(
                "The data has no flip_idx, which says how a mirror swaps the keypoints, so nothing is flipped."
            )
        return sections

    def _read_chosen_classes(self, net: Network) -> None:
        """Objects of the other classes count as background, and so do those that a kept head finds."""
        self.names, kept = self._network_names(), len(self.settings.kept_names)
        if self.class_count() != detector_classes(net):
            counts = f"has {detector_classes(net)} classes, but {self.class_count()} are chosen"
            raise DarknetError(f"{counts}; add -fit", net.path)
        numbers = [
            number if index in self._chosen and number is not None and number >= kept else None
            for index, number in enumerate(positions_in(self._data_names, self.names))
        ]
        samples = read_box_set(self.data, "train", len(numbers), net.task)
        self._samples = [Labelled(sample.picture, sample.objects.renumbered(numbers)) for sample in samples]
        if not any(len(sample.objects) for sample in self._samples):
            raise DarknetError(f"no training picture has a label of {', '.join(self.names[kept:])}", self.data.path)
        count = samples[0].objects.point_count
        branch = net.task_branch if net.task == "keypoints" else None
        if kept and branch and 3 * count != branch.levels[0].decoded_values:
            raise DarknetError(f"these labels have {count} keypoints, and the model another count", self.data.path)

    @property
    def labelled_names(self) -> list[str]:
        """The classes that have labels to train on."""
        labels = np.unique(np.concatenate([sample.objects.class_id for sample in self._samples]))
        return [self.names[label] for label in labels if label < len(self.names)]

    def likeness_to_pretrained_classes(self) -> list[float]:
        """How often the pretrained detector takes these objects for each of its classes. Its misses count for all."""
        shares = self._share_already_found
        return (shares + (1 - shares.sum()) / len(shares)).tolist()

    def _read_validation_set(self, net: Network) -> ValidationSet:
        if not self._chooses_classes:
            return read_validation_set(self.data, self.names, self.settings.single_cls, task=net.task)
        valid = read_validation_set(self.data, self._data_names, task=net.task).only(self._chosen, 0)
        if self.settings.single_cls:
            return valid.as_one_class(1)
        return replace(valid, class_numbers=positions_in(self.names, valid.names))

    def read(self, net: Network, separates_sets: bool) -> None:
        super().read(net, separates_sets)
        if separates_sets:
            self.data.separate_sets()
        vars(self).pop("_picture_sizes", None)
        classes = detector_classes(net)
        class_map = getattr(net.head_layers[-1], "class_map", None)
        if self._chooses_classes:
            self._read_chosen_classes(net)
        elif self.settings.single_cls:
            self._samples = read_box_set(self.data, "train", None, net.task)
        else:
            self.data.check_classes(classes, net.path)
            self.names = class_names(self.data.names() or (() if self.settings.fit else None), classes, net)
            self._samples = read_box_set(self.data, "train", classes if class_map is None else len(class_map), net.task)
        if self.settings.single_cls:
            self.names = [MERGED_NAME]
            self._samples = [Labelled(sample.picture, merged(sample.objects)) for sample in self._samples]
        self.epoch_size = self.epoch_size_with(net.options)
        self._most_boxes = max(len(sample.objects) for sample in self._samples)

    @cached_property
    def _picture_sizes(self) -> list[Size]:
        return picture_sizes(self._samples)

    def epoch_size_with(self, options: NetOptions) -> int:
        if not options.tile:
            return len(self._samples)
        resize = Resize(options.shape, tile=options.tile)
        pairs = zip(self._samples, self._picture_sizes, strict=True)
        return sum(len(window_centres(sample, size, resize)) for sample, size in pairs)

    def adapt_cfg_to_data(self, cfg: CfgEditor, epoch_size: int, pretrained: Pretrained | None) -> str | None:
        cfg.remove("random")
        if not self.settings.keep_classes:
            cfg.remove("trains")
        if cfg.net.task == "rotated" and not cfg.net.dialect_rules.letterboxes:  # stretching would skew the boxes
            cfg.set({"letter_box": 1})
        epochs = cfg.options.max_batches * cfg.options.update_batch / epoch_size
        cfg.set({"close_mosaic": recipe.share_without_mosaic(epochs, is_tiled=bool(cfg.options.tile))})
        if cfg.options.tile:
            cfg.set(recipe.TILED)
        cfg.set(recipe.deliberate_limits(cfg.original_keys, cfg.front.options, cfg.heads[-1].options, cfg.options))
        labelled = [sample for sample in self._samples if len(sample.objects)]
        if pretrained:
            self._share_already_found = recipe.share_already_found(pretrained, labelled, cfg.options.tile)
            is_familiar = self._share_already_found.sum() >= recipe.FAMILIAR_SHARE
            cfg.set(recipe.FAMILIAR_OBJECTS if is_familiar else recipe.UNFAMILIAR_OBJECTS)
            for section in class_sections(cfg.sections):
                section.options.setdefault("learning_rate", str(cfg.net.head_layers[-1].class_rate_factor))
        net = parse_network_cfg(cfg.sections, cfg.net.dialect)
        if cfg.front.options.get("freeze") != "0":  # which asks for all layers to train
            cfg.remove("freeze")
            if pretrained and epoch_size <= recipe.SMALL_SET and (count := recipe.early_layers(net)):
                cfg.set({"freeze": count})
        sizes = sizes_in_input(labelled[:: len(labelled) // _MEASURED + 1], resize_of(net))
        is_as_imported = cfg.options.letter_box and cfg.options.interpolation == "opencv"  # from YOLOv5 or later
        if is_as_imported and cfg.original_keys.get("rect") != "0" and not self.settings.keep_classes:
            cfg.set({"rect": not recipe.needs_padding(sizes)})
            if cfg.original_keys.get("rect") and not cfg.options.rect:
                self.settings.say("The objects are large, so rect=0 keeps grey around them; -set rect=1 is faster.")
        return None if "anchors" in cfg.chosen else refit_anchors(net, cfg.heads, sizes)

    def adapt_cfg(self, cfg: CfgEditor) -> None:
        """We train on every box, whatever `max` says. It is raised so that C Darknet does too, with this cfg."""
        cfg.remove("class_thresh")  # which were chosen for other weights
        if (most := most_joined(cfg.options) * self._most_boxes) > cfg.net.head_layers[-1].opt.max:
            cfg.set_in_heads("max", str(most))

    def configure(self, net: Network, seed: int) -> None:
        super().configure(net, seed)
        options = net.options
        if options.max_batches >= 10000:
            self.numbered_every = self.data.count("saveweights", 10000)
        self._box_rows = BoxRows(net, self._samples, self._picture_sizes if options.tile else (), seed)
        self.sampler, self._resize = self._box_rows.sampler, resize_of(net)
        width, height = self._box_rows.largest_size
        self.largest = Shape(options.channels, height, width)
        if self.validates(net):
            self._valid = self._read_validation_set(net)
        if options.augment != "yolov5":
            warn_of_unused(net, "without augment=yolov5", AFFINE_KEYS)
        warn_of_unused(net, "in training a detector, as in Darknet", _CLASSIFIER_KEYS)

    def data_warnings(self, net: Network) -> list[Finding]:
        """The part of `darknet_cli check` that opens no picture."""
        samples, resize = self._samples, self._resize
        sizes = (
            [resize.scaled_size(size) for size in self._picture_sizes] if resize.tile else [resize.size] * len(samples)
        )
        found = [*findings.unnamed_classes(self.data, self.names), *findings.small_objects(samples, sizes)]
        if getattr(net.head_layers[-1], "class_map", None) is None:
            new = slice(len(self.settings.kept_names), None)
            found += findings.class_balance(findings.box_counts(samples, len(self.names))[new], self.names[new])
        if not self.settings.fit and (
            line := poor_anchors(net, sizes_in_input(samples, replace(resize, mode="stretch")))
        ):
            found.append(Finding(line))
        return found

    def _row(self, number: int, iteration: int) -> BoxRow:
        size, progress = self._box_rows.size_at(iteration), iteration / self.options.max_batches
        return self._box_rows.make(*self.sampler.row(number), size, progress)

    def batch(self, iteration: int, share: tuple[int, int] = (0, 1)) -> Batch:
        made = [self._row(number, iteration) for number in self._rows(iteration, share)]
        most = max(1, *(len(row.objects) for row in made))
        points = max(row.objects.point_count for row in made)
        return np.stack([row.pixels for row in made]), np.stack([row.objects.to_rows(most, points) for row in made])

    def _with_truths(self, pixels: Pixels, boxes: Objects, names: list[str] | None = None) -> Pixels:
        return as_detections(boxes, size_of_picture(pixels), names or self.names).plot(pixels, scores=False)

    def draw_batch(self, iteration: int, path: Path) -> None:
        rows = [self._row(number, iteration) for number in self._rows(iteration)[:SHEET_PICTURES]]
        pictures = [self._with_truths(as_bgr(row.pixels), row.objects) for row in rows]
        write_picture(path, draw_sheet(pictures, [files_caption(row.files) for row in rows]))

    def show_pictures(self, iteration: int, folder: Path) -> None:
        for index, number in enumerate(self._rows(iteration)):
            row = self._row(number, iteration)
            write_picture(folder / f"{index}.jpg", self._with_truths(as_bgr(row.pixels), row.objects), is_drawing=True)

    def step_line(self, step: Step) -> str:
        figures = step_figures(step, "avg loss")
        return f" {step.iteration}: {figures}, {step.seen} images, {step.hours_left:f} hours left"

    def score(self, net: Network, trial: bool = False) -> Score:
        settings, valid = self.settings, self._valid
        if trial:
            valid = replace(valid, samples=valid.samples[:TRIAL_SAMPLES])
        result = evaluate(
            pipeline_of(net), valid, settings.thresh, settings.iou_thresh, settings.points, caps_detections=False
        )
        report = result.darknet
        metrics = {"precision": report.precision, "recall": report.recall, "mAP": report.mean_ap}
        if result.coco:
            means = result.coco.means
            metrics |= {name: means[name] for name in ("AP50", "AP50:95") if not np.isnan(means[name])}
        value = fitness(metrics) if net.options.best_by == "fitness" else report.mean_ap
        last = f" mean_average_precision (mAP@{settings.iou_thresh:.2f}) = {report.mean_ap:f} "
        return Score(
            value, metrics, ["", *result.lines(all_classes=False), "", last], partial(self._draw_results, result)
        )

    def _draw_results(self, result: Scores, folder: Path) -> None:
        samples, names, report = self._valid.samples, self._valid.names, result.darknet
        charts.draw_precision_recall(folder / "PR_curve.png", report.curves, report.ap, report.truths, names)
        charts.draw_confusion(folder / "confusion_matrix.png", result.confusion, [*names, "background"])
        write_report(folder, f"The best weights of {folder.name}", result, self._valid, self._resize)
        pictures = [sample.picture for sample in samples]
        write_coco(folder / "predictions.json", pictures, result.predictions.items(), len(names))
        labelled, predicted, captions = [], [], []
        for index in list(result.predictions)[:SHEET_PICTURES]:
            pixels = read_listed(pictures[index], self._resize)
            if not isinstance(pixels, DarknetError):
                labelled.append(self._with_truths(small := shrunk(pixels), samples[index].objects, names))
                predicted.append(replace(result.predictions[index], names=names).plot(small))
                captions.append(pictures[index].path.name)
        if labelled:
            write_picture(folder / "val_batch0_labels.jpg", draw_sheet(labelled, captions))
            write_picture(folder / "val_batch0_pred.jpg", draw_sheet(predicted, captions))

    def best_by(self) -> str:
        if self.options.best_by == "fitness":
            return "fitness (0.1 AP50 + 0.9 AP50:95)"
        return f"mAP@{self.settings.iou_thresh:.2f}"

    def best_lines(self, score: Score, best: dict[str, float], is_best: bool) -> list[str]:
        figures = f"{100 * score.metrics['mAP']:.2f} %, best = {100 * best.get('mAP', 0):.2f} % "
        lines = [f" Last accuracy mAP@{self.settings.iou_thresh:.2f} = {figures}"]
        if self.options.best_by == "fitness":
            lines.append(
                f" Last fitness = {score.value:.4f}, best = {fitness(best) if best else 0:.4f}; it picks _best"
            )
        if is_best:
            lines.append("New best fitness!" if self.options.best_by == "fitness" else "New best mAP!")
        return lines
