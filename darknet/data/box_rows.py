"""A detector's training pictures with their boxes, augmented as its cfg says."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from darknet.common.objects import Objects
from darknet.common.shape import Shape, Size
from darknet.data.affine_augment import AffineAugmenter
from darknet.data.box_augment import BoxAugmenter
from darknet.data.box_set import Labelled
from darknet.data.sampler import DrawSample, Sampler
from darknet.data.tile_sampler import TileSampler
from darknet.formats.net_options import NetOptions
from darknet.media.pictures import Pixels, in_network_order
from darknet.nn.lowering import require_pictures, resize_of
from darknet.nn.network import Network


class BoxRow(NamedTuple):
    pixels: Pixels  # in the network's order of channels
    objects: Objects
    files: list[str]  # the names of the pictures that it is made from


def most_joined(options: NetOptions) -> int:
    """The most pictures in one row: a mosaic has four, and mixup blends two."""
    if options.augment == "yolov5":
        return 8 if options.mixup_share else 4
    return 4 if options.mosaic else 1 + options.mixup


class BoxRows:
    """Makes augmented training rows for a detector. `picture_sizes` is needed only for tiles.

    It holds no network, since loader processes get a copy.
    """

    def __init__(
        self,
        net: Network,
        samples: Sequence[Labelled],
        picture_sizes: Sequence[Size],
        seed: int,
        multi_scale: bool = True,
    ) -> None:
        require_pictures(net)
        head, options, resize = net.head_layers[-1], net.options, resize_of(net)
        self._channels, self._seed = options.channels, seed
        self._mirror_order = getattr(net.task_branch and net.task_branch.opt, "mirror", ())
        if net.task == "keypoints" and not self._mirror_order:  # a flip would teach left for right
            options = replace(options, flip=False, flipud=0)
        factor = head.multi_scale if multi_scale else 0
        self._darknets = BoxAugmenter(options, net.dialect_rules, head.opt.jitter, head.opt.resize, factor)
        self.largest_size = self._largest_size(net)
        self._affine: AffineAugmenter | None = None
        if options.augment == "yolov5":
            self._affine = AffineAugmenter(options, resize, self.largest_size)
        prepare = self._affine.prepare if self._affine else None
        self.sampler: Sampler[Labelled]
        if options.tile:
            self.sampler = TileSampler(samples, picture_sizes, resize.with_size(self.largest_size), seed, prepare)
        else:
            self.sampler = Sampler(samples, resize, seed, options.shuffle, prepare)

    def size_at(self, iteration: int) -> Size:
        return self._darknets.size_at(iteration, self._seed)

    def _largest_size(self, net: Network) -> Size:
        end = max(net.options.max_batches, 1)
        sizes = {self.size_at(iteration) for iteration in (*range(0, min(end, 5000), 10), end - 1)}
        for w, h in sizes:  # a size that does not fit should stop the run now
            net.shapes_for(Shape(self._channels, h, w))
        return max(sizes)

    def make(self, draw_sample: DrawSample[Labelled], rng: np.random.Generator, size: Size, progress: float) -> BoxRow:
        """Makes one augmented row of `size`. `progress` is the share of the run that is done."""
        files = []

        def draw() -> tuple[Pixels, Objects]:
            pixels, sample = draw_sample()
            files.append(sample.picture.path.name)
            return pixels, sample.objects.changed(mirror_order=self._mirror_order)

        pixels, boxes = self._affine(draw, size, rng, progress) if self._affine else self._darknets(draw, size, rng)
        boxes = boxes.as_rectangles(size) if boxes.task == "rotated" else boxes
        return BoxRow(in_network_order(pixels, self._channels), boxes, files)
