"""Detection layers, and the grid of anchors that most of them predict on."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from darknet.common.dialect import AB, PJ
from darknet.common.errors import ShapeError
from darknet.common.shape import Shape, Size
from darknet.formats.options import option
from darknet.formats.tree import read_class_map
from darknet.nn.layers.base import Context, LayerOptions, require_picture
from darknet.nn.layers.loss_layer import LossLayer
from darknet.nn.losses.iou import pair


@dataclass(frozen=True, kw_only=True)
class HeadOptions(LayerOptions):
    classes: int = option(20, "Classes.", least=1)
    num: int = option(1, "Anchors in all.", least=1, most=10_000)
    jitter: float = option(0.2, "Training: how far each edge of a picture may move, as a fraction.", least=0)
    resize: float = option(1.0, "Training: the largest zoom.", least=0.01, only=AB)
    max: int = option(200, "Training: the most boxes per picture.", least=1, defaults={PJ: 90})


@dataclass(frozen=True, kw_only=True)
class AnchorOptions(HeadOptions):
    anchors: tuple[float, ...] = option((), "Width, height pairs: input pixels (region: grid cells).", least=0)
    random: float = option(0.0, "Multi-scale training: the largest factor on the size; 1 means 1.4.", least=0)
    map: str | None = option(None, "A file that gives the network's class for each class of the labels.")


class Head(LossLayer):
    """A layer whose output describes boxes. A *row* is cx, cy, w, h (fractions of the input), objectness, classes."""

    nms: tuple[str, float] = ("iou", 1.0)  # the overlap measure of NMS, and its exponent
    multi_scale = 0.0

    def describe(self) -> str:
        return f"{self.opt.classes} classes"

    def decode(self, y: Tensor, size: Size) -> Tensor:
        """(batch, rows, 5 + classes) from the layer's output, for an input of this size."""
        raise NotImplementedError

    def candidates(self, x: Tensor, size: Size, thresh: float) -> Tensor:
        """From one picture's (c, h, w) input to this layer, at least the rows that can score above `thresh`."""
        return self.decode(self.forward(x[None]), size)[0]

    def scores(self, rows: Tensor, hier_thresh: float) -> Tensor:
        """(n, classes) final scores."""
        return rows[:, 4:5] * rows[:, 5:]


class Places(NamedTuple):
    """Where predictions sit; the tensors are (..., 2), x then y."""

    cell: Tensor
    anchor: Tensor  # its size as a fraction of the input
    grid: Tensor


class AnchorHead(Head):
    """Each cell predicts one *entry* per anchor: box values, objectness, classes."""

    box_values = 4
    count_key: ClassVar[str] = "mask"  # the key that sets the anchors per cell
    anchors: Tensor  # (num, 2)
    mask: Tensor  # the anchors of this layer
    class_map: Tensor | None

    def __init__(self, opt: Any, ctx: Context, mask: tuple[int, ...]) -> None:
        super().__init__(opt, ctx)
        self.multi_scale = opt.random
        values, count = list(opt.anchors), opt.num
        if values and max(mask) >= len(values) // 2:
            listed = f"anchors= has {len(values)} numbers, which make {len(values) // 2} pairs"
            raise ctx.error(f"{self.count_key} needs anchor {max(mask)}, counted from 0, but {listed}", self.count_key)
        if max(mask) >= count:
            if not values:
                raise ctx.error(f"mask needs anchor {max(mask)}, counted from 0, but num={count}", "mask")
            ctx.warn(f"mask goes beyond num={count}; all {len(values) // 2} anchors are used", "mask")
            count = len(values) // 2
        elif values and len(values) != 2 * count:
            ctx.warn(f"num={count} calls for {2 * count} numbers in anchors=, but there are {len(values)}", "anchors")
        values = (values + [0.5] * 2 * count)[: 2 * count]
        self.register_buffer("anchors", torch.tensor(values, dtype=torch.float32).view(-1, 2), persistent=False)
        self.register_buffer("mask", torch.tensor(mask), persistent=False)
        class_map = torch.tensor(read_class_map(ctx.file("map", opt.map), opt.classes)) if opt.map else None
        self.register_buffer("class_map", class_map, persistent=False)

    def output_shape(self, *inputs: Shape) -> Shape:
        require_picture(inputs[0])
        count, own = len(self.mask), self.box_values + 1
        needed = count * (own + self.opt.classes)
        if inputs[0].c != needed:
            sums = f"(classes + {own}) x {count} anchors with classes={self.opt.classes}"
            fix = f"set filters={needed} in the layer before it"
            raise ShapeError(f"gets {inputs[0].c} channels, but needs {sums}; {fix}")
        return inputs[0]

    @property
    def class_prior(self) -> float:
        """The logit at which a new class starts."""
        return -math.log(max(self.opt.classes - 1, 0.25))

    def entries(self, x: Tensor) -> Tensor:
        """(..., channels, h, w) as (..., h, w, anchors, entry)."""
        return x.movedim(-3, -1).unflatten(-1, (len(self.mask), -1))

    def channels(self, entries: Tensor) -> Tensor:
        return entries.flatten(-2).movedim(-1, -3)

    def _squash(self, entries: Tensor) -> Tensor:
        """The layer's function, on the last axis."""
        raise NotImplementedError

    def _objectness(self, raw: Tensor) -> Tensor:
        return raw.sigmoid()

    def _rows(self, entries: Tensor, places: Places) -> Tensor:
        """Rows from squashed entries."""
        raise NotImplementedError

    def anchor_unit(self, grid: Size, size: Size) -> Size:
        """What the anchors are measured against."""
        return size

    def places(self, column: Tensor, row: Tensor, anchor: Tensor, grid: Size, size: Size) -> Places:
        cell = torch.stack(torch.broadcast_tensors(column, row), -1)
        sizes = self.anchors[self.mask] / pair(self.anchor_unit(grid, size), self.anchors)
        return Places(cell, sizes[anchor], pair(grid, self.anchors))

    def places_at(self, index: Tensor, grid: Size, size: Size) -> Places:
        """For indices into entries that are flattened from (batch, h, w, anchors)."""
        width, height = grid
        cell, anchor = index // len(self.mask), index % len(self.mask)
        return self.places(cell % width, cell // width % height, anchor, grid, size)

    def all_places(self, grid: Size, size: Size) -> Places:
        """Places that broadcast against (h, w, anchors)."""
        column, row, anchor = (torch.arange(n, device=self.mask.device) for n in (*grid, len(self.mask)))
        return self.places(column[:, None], row[:, None, None], anchor, grid, size)

    def _output_entries(self, y: Tensor) -> Tensor:
        return self.entries(y)

    def forward(self, x: Tensor) -> Tensor:
        return self.channels(self._squash(self.entries(x)))

    def decode(self, y: Tensor, size: Size) -> Tensor:
        rows = self._rows(self._output_entries(y), self.all_places((y.shape[3], y.shape[2]), size))
        return rows.permute(0, 3, 1, 2, 4).flatten(1, 3)

    def candidates(self, x: Tensor, size: Size, thresh: float) -> Tensor:
        entries = self.entries(x)
        row, column, anchor = (self._objectness(entries[..., self.box_values]) > thresh).nonzero(as_tuple=True)
        if not len(row):
            return x.new_empty(0, 5 + self.opt.classes)
        places = self.places(column, row, anchor, (x.shape[2], x.shape[1]), size)
        return self._rows(self._squash(entries[row, column, anchor]), places)
