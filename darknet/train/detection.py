"""Training a detector."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet.data.box_augment import BoxAugmenter
from darknet.data.box_set import Boxes, Labelled
from darknet.data.colour import in_network_order
from darknet.data.fitting import require_pictures
from darknet.data.loader import Batch, draw_sample
from darknet.data.pictures import Pixels, as_pixels, write_picture
from darknet.errors import warn
from darknet.infer.detector import Detections, Detector
from darknet.infer.drawing import draw_detections
from darknet.metrics.evaluation import mean_average_precision
from darknet.network import Network
from darknet.shape import Shape
from darknet.train.task import Step, Task, warn_of_unused


@dataclass(frozen=True)
class Validation:
    samples: list[Labelled]
    difficult: dict[int | None, Boxes]
    names: list[str]
    thresh: float
    iou_thresh: float
    points: int


class DetectionTask(Task):
    score_name = "mAP"
    validation: Validation  # needed once `score_every` is set

    def __init__(self, net: Network, samples: list[Labelled], seed: int) -> None:
        super().__init__(seed)
        require_pictures(net.input_shape, net.path)
        head, options = net._heads[-1], net.options
        self._samples, self.epoch_size = samples, len(samples)
        self._augment = BoxAugmenter(
            options, net._dialect, head.opt.jitter, head.opt.resize, head.multi_scale, head.opt.max
        )
        self.numbered_every = 1000 if options.max_batches < 10000 else 10000
        sizes = {self._augment.size_at(iteration, seed) for iteration in range(0, min(options.max_batches, 5000), 10)}
        for w, h in sizes:  # a size that does not fit should stop the run now
            net._shapes_for(Shape(options.channels, h, w))
        warn_of_unused(net, "a detector", "angle aspect cutmix label_smooth_eps min_crop max_crop center")
        if (most := max(len(sample.boxes) for sample in samples)) > head.opt.max:
            warn(
                f"a picture has {most} boxes, but only {head.opt.max} are used at a time; raise max=",
                net.path,
                head.line,
            )

    def batch(self, iteration: int) -> Batch:
        net, rng, size = self._augment.net, self._rng(iteration), self._augment.size_at(iteration, self.seed)

        def draw() -> tuple[Pixels, Boxes]:
            pixels, sample = draw_sample(self._samples, rng)
            return pixels, sample.boxes

        made = [self._augment(draw, size, rng) for _ in range(net.update_batch * net.time_steps)]
        truth = np.zeros((len(made), max(1, *(len(boxes) for _, boxes in made)), 5), np.float32)
        for row, (_, boxes) in zip(truth, made, strict=True):
            row[: len(boxes)] = boxes
        return np.stack([in_network_order(pixels, net.channels) for pixels, _ in made]), truth

    def draw_batch(self, iteration: int, names: list[str], folder: Path) -> None:
        for index, (pixels, truth) in enumerate(zip(*self.batch(iteration), strict=True)):
            boxes, size = truth[truth[:, 0] > 0], (pixels.shape[1], pixels.shape[0])
            found = Detections(
                boxes[:, :4], np.ones_like(boxes[:, 0]), boxes[:, 4].astype(int), np.arange(len(boxes)), size
            )
            write_picture(folder / f"{index}.jpg", draw_detections(as_pixels(pixels[:, :, ::-1]), found, names))

    def step_line(self, step: Step) -> str:
        return f" {step.iteration}: {step.figures('avg loss')}, {step.seen} images, {step.hours_left:f} hours left"

    def score(self, net: Network) -> float:
        v = self.validation
        report = mean_average_precision(
            Detector(net, names=v.names), v.samples, v.difficult, v.thresh, v.iou_thresh, v.points
        )
        print("", *report.lines(v.names), sep="\n")
        print(f"\n mean_average_precision (mAP@{v.iou_thresh:.2f}) = {report.mean_ap:f} ")
        return report.mean_ap

    def score_line(self, score: float, best: float) -> str:
        figures = f"{100 * score:.2f} %, best = {100 * max(score, best):.2f} % "
        return f" Last accuracy mAP@{self.validation.iou_thresh:.2f} = {figures}" + "\nNew best mAP!" * (score >= best)
