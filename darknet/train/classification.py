"""Training a classifier."""

import numpy as np

from darknet.data.class_augment import ClassAugmenter, Weights
from darknet.data.class_set import Classed
from darknet.data.colour import in_network_order
from darknet.data.fitting import require_pictures
from darknet.data.loader import Batch, draw_sample
from darknet.data.pictures import Pixels
from darknet.infer.classifier import Classifier, class_count, hierarchy_of
from darknet.metrics.evaluation import running_accuracy
from darknet.network import Network
from darknet.train.task import Step, Task, warn_of_unused


class ClassificationTask(Task):
    def __init__(self, net: Network, samples: list[Classed], valid: list[Classed], top: int, seed: int) -> None:
        super().__init__(seed)
        require_pictures(net.input_shape, net.path)
        self._samples, self._valid, self._top, self.epoch_size = samples, valid, top, len(samples)
        self._augment, self._classes = ClassAugmenter(net.options), class_count(net)
        warn_of_unused(net, "a classifier", "gaussian_noise letter_box mosaic_bound")
        tree = hierarchy_of(net)
        self._lineage = tree.lineage.cpu().numpy() if tree else None

    def _truth(self, label: int) -> Weights:
        eps = 0 if self._lineage is not None else self._augment.net.label_smooth_eps
        truth = np.full(self._classes + 1, eps / max(self._classes - 1, 1), np.float32)
        truth[label if self._lineage is None else self._lineage[label]] = 1 - eps
        return truth[:-1]  # the last entry takes a lineage's padding

    def batch(self, iteration: int) -> Batch:
        net, rng = self._augment.net, self._rng(iteration)

        def draw() -> tuple[Pixels, Weights]:
            pixels, sample = draw_sample(self._samples, rng)
            return pixels, self._truth(sample.label)

        pictures, truths = zip(
            *(self._augment(draw, rng) for _ in range(net.update_batch * net.time_steps)), strict=True
        )
        return np.stack([in_network_order(pixels, net.channels) for pixels in pictures]), np.stack(truths)

    def step_line(self, step: Step) -> str:
        progress = f"{step.iteration}, {step.seen / self.epoch_size:.3f}"
        return f"{progress}: {step.figures('avg')}, {step.seen} images, {step.hours_left:f} hours left"

    def score(self, net: Network) -> float:
        *_, (_, first, among) = running_accuracy(Classifier(net, names=()), self._valid, self._top)
        print(f" accuracy top 1: {first:f}, top {self._top}: {among:f}")
        return first
