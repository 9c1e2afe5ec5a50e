"""Training a classifier."""

from collections import Counter
from pathlib import Path

import numpy as np

from darknet.common.errors import DarknetError
from darknet.data.affine_augment import AFFINE_KEYS
from darknet.data.class_augment import ClassAugmenter, Weights
from darknet.data.class_set import Classed, ClassSet
from darknet.data.loader import Batch
from darknet.data.sampler import Sampler
from darknet.formats.class_names import one_name_per_class
from darknet.infer.classifier import Classifier
from darknet.media.drawing import SHEET_PICTURES, draw_sheet
from darknet.media.pictures import Pixels, as_bgr, in_network_order, write_picture
from darknet.metrics.evaluation import rankings
from darknet.nn.lowering import classifier_classes, probabilities_of, require_pictures, resize_of
from darknet.nn.network import Network
from darknet.toolbox.refit import last_weighted
from darknet.toolbox.transfer import Pretrained
from darknet.train import charts, recipe
from darknet.train.overrides import CfgEditor
from darknet.train.settings import Settings
from darknet.train.tasks.base import TRIAL_SAMPLES, Score, Step, Task, files_caption, step_figures, warn_of_unused


class ClassificationTask(Task):
    kind = "classifier"
    metric_names = ("top1", "topk")
    sampler: Sampler[Classed]

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.single_cls:
            raise DarknetError("single_cls is for detectors; a classifier needs two classes or more")
        self._set = ClassSet(Path(str(settings.data)), settings.splitter)
        self.data = self._set.data

    def class_count(self) -> int:
        return len(self._set.labels())

    def read(self, net: Network, separates_sets: bool) -> None:
        super().read(net, separates_sets)
        classes = classifier_classes(net)
        self._samples, self._valid = self._set.samples("train", classes), list[Classed]()
        if separates_sets:
            self._samples, self._valid = self._set.separate_samples(self._samples, classes)
        self.names = one_name_per_class(self._set.labels(shown=True), classes)
        self.epoch_size = len(self._samples)
        self._top = self._set.top(min(5, classes))

    def adapt_cfg_to_data(self, cfg: CfgEditor, epoch_size: int, pretrained: Pretrained | None) -> str | None:
        """Sets mild crops and, with pretrained weights, the learning rates for fine-tuning.

        The crops are mild because validation sees the whole short side, and a short run cannot learn all scales.
        """
        side = max(cfg.options.width, cfg.options.height)
        own = cfg.original_keys
        never_crops = "max_crop" in own and own["max_crop"] == own.get("min_crop", own.get("width")) == own.get("width")
        cfg.set({"min_crop": side, "max_crop": side if never_crops else side * 5 // 4})
        if pretrained and (last := last_weighted(cfg.sections)):
            rate, factor = recipe.classifier_rates(pretrained.layers)
            cfg.set({"learning_rate": rate})
            last.options["learning_rate"] = str(factor)
        return None

    def configure(self, net: Network, seed: int) -> None:
        super().configure(net, seed)
        require_pictures(net)
        self._augment = ClassAugmenter(net.options)
        self.sampler = Sampler(self._samples, resize_of(net), seed, net.options.shuffle)
        warn_of_unused(
            net, "in training a classifier", f"gaussian_noise letter_box mosaic_bound tile augment {AFFINE_KEYS}"
        )
        if self.validates(net) and not self._valid:
            self._valid = self._set.samples(self._set.validation_key(), len(self.names))
        tree = probabilities_of(net).tree
        self._lineage = tree.lineage if tree else None

    def _truth(self, label: int) -> Weights:
        classes = len(self.names)
        if self._lineage is not None:
            truth = np.zeros(classes + 1, np.float32)  # the last entry takes the lineage's padding
            truth[self._lineage[label]] = 1
            return truth[:-1]
        eps = self.options.label_smooth_eps
        truth = np.full(classes, eps / max(classes - 1, 1), np.float32)
        truth[label] = 1 - eps
        return truth

    def _row(self, number: int) -> tuple[Pixels, Weights, list[str]]:
        """The picture in the network's order of channels, its truth, and the names of its files."""
        draw_sample, rng = self.sampler.row(number)
        files = []

        def draw() -> tuple[Pixels, Weights]:
            pixels, sample = draw_sample()
            files.append(sample.picture.path.name)
            return pixels, self._truth(sample.label)

        pixels, truth = self._augment(draw, rng)
        return in_network_order(pixels, self.options.channels), truth, files

    def batch(self, iteration: int, share: tuple[int, int] = (0, 1)) -> Batch:
        pictures, truths, _ = zip(*map(self._row, self._rows(iteration, share)), strict=True)
        return np.stack(pictures), np.stack(truths)

    def draw_batch(self, iteration: int, path: Path) -> None:
        rows = list(map(self._row, self._rows(iteration)[:SHEET_PICTURES]))
        captions = [f"{self.names[truth.argmax()]}: {files_caption(files)}" for _, truth, files in rows]
        write_picture(path, draw_sheet([as_bgr(pixels) for pixels, _, _ in rows], captions))

    def step_line(self, step: Step) -> str:
        progress = f"{step.iteration}, {step.seen / self.epoch_size:.3f}"
        return f"{progress}: {step_figures(step, 'avg')}, {step.seen} images, {step.hours_left:f} hours left"

    def score(self, net: Network, trial: bool = False) -> Score:
        valid = self._valid[:TRIAL_SAMPLES] if trial else self._valid
        ranked = [(valid[i].label, best) for i, best in rankings(Classifier(net, names=()), valid, self._top)]
        first, among = np.mean([(best[0] == label, label in best) for label, best in ranked], 0).tolist()

        def draw(folder: Path) -> None:
            pairs = Counter((label, int(best[0])) for label, best in ranked)
            charts.draw_confusion(folder / "confusion_matrix.png", pairs, self.names)

        line = f" accuracy top 1: {first:f}, top {self._top}: {among:f}"
        return Score(first, {"top1": first, "topk": among}, [line], draw)
