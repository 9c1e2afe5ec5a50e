"""Detection layers, and the grid of anchors that most of them predict on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from darknet.common.dialect import AB, PJ
from darknet.common.errors import ShapeError
from darknet.common.shape import Shape, Size
from darknet.formats.cfg import Section
from darknet.formats.options import number_in, option, own
from darknet.formats.tree import read_class_map
from darknet.graph.decoding import Decode, DecodeAnchors, HeadOutput, Places
from darknet.graph.ir import Node
from darknet.graph.stages import Nms
from darknet.graph.values import Floats
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, LayerOptions
from darknet.nn.layers.loss_layer import LossLayer
from darknet.nn.ops.arrays import TORCH, pair


@dataclass(frozen=True, kw_only=True)
class HeadOptions(LayerOptions):
    classes: int = option(20, "Classes.", least=1)
    num: int = option(1, "Anchors in all.", least=1, most=10_000)
    jitter: float = option(0.2, "Training: how far each edge of a picture may move, as a fraction.", least=0)
    resize: float = option(1.0, "Training: the largest zoom.", least=0.01, only=AB)
    max: int = option(
        200,
        "The most boxes per picture in C Darknet's training. We use them all, and raise this to match.",
        least=1,
        defaults={PJ: 90},
    )
    trains: bool = own(True, "0 gives this head no loss, as `-keep_classes` does with those that it keeps.")


@dataclass(frozen=True, kw_only=True)
class AnchorOptions(HeadOptions):
    anchors: tuple[float, ...] = option((), "Width, height pairs: input pixels (region: grid cells).", least=0)
    random: float = option(0.0, "Multi-scale training: the largest factor on the size; 1 means 1.4.", least=0)
    map: str | None = option(None, "A file that gives the network's class for each class of the labels.")


class Head(LossLayer):
    """A layer whose output describes boxes. A *row* is cx, cy, w, h (fractions of the input), objectness, classes.

    Its formulas are those of its `decoder`, an operation of the graph. A head may read several layers, through
    `sources`; `lower_rows` then gives a decoder for each.
    """

    decoder: Decode
    nms = Nms()
    multi_scale = 0.0
    source_keys: ClassVar[tuple[str, ...]] = ()  # that name its inputs; without any, it reads the layer before it
    class_rate_factor: ClassVar[int] = 2  # on the rate of the layers that score new classes, in fine-tuning
    trains_lone_class = True  # whether its loss has a class term when there is only one class
    box_values: ClassVar[int] = 4  # for each anchor
    loss_part_names: ClassVar[tuple[str, ...]] = ()
    loss_parts: Sequence[Tensor] = ()  # of the latest cost

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if {"forward", "decode"} & vars(cls).keys() and "lower_rows" not in vars(cls):  # as with `lower`
            cls.lower_rows = Head.lower_rows  # type: ignore[method-assign]

    def describe(self) -> str:
        return f"{self.opt.classes} classes"

    @property
    def has_loss(self) -> bool:
        return bool(self.opt.trains)

    @property
    def gains(self) -> dict[str, float]:
        """The keys that weigh the parts of its loss, with their values."""
        return {}

    def gain_scale(self, key: str, size: Size, heads: int = 3) -> float:
        """The factor on a gain that is stated as in a hyp file: for 80 classes, 640 x 640 pixels and three heads."""
        return 1

    @classmethod
    def input_channels(cls, section: Section, classes: int) -> int:
        """What an input must have, for a section of this kind with that many classes."""
        anchors = len(section.options.get("mask", "").replace(",", " ").split()) or int(number_in(section, "num", 1))
        return anchors * (cls.box_values + 1 + classes)

    @classmethod
    def set_classes(cls, section: Section, classes: int) -> None:
        """Edits a section of this kind for another count of classes."""
        if number_in(section, "classes", HeadOptions.classes) != classes:
            for key in ("tree", "map", "counters_per_class"):
                section.options.pop(key, None)
        section.options["classes"] = str(classes)

    def output_shape(self, *inputs: Shape) -> Shape:
        self.decoder.row_count(inputs[0])
        return self.decoder.layer_shape(inputs[0])

    def decode(self, y: Tensor, size: Size) -> Tensor:
        """(batch, rows, 5 + classes) from the layer's output, for an input of this size."""
        raise NotImplementedError

    @property
    def decoded_sources(self) -> tuple[int, ...]:
        """The indices of the input layers that inference uses."""
        return self.sources

    def rows_from(self, inputs: Sequence[Tensor], size: Size) -> Tensor:
        """The rows of `decode`, computed from the outputs of `decoded_sources`."""
        return self.decode(self.forward(*inputs), size)

    def lower_rows(self, g: GraphBuilder, *inputs: Node) -> list[Node]:
        """The nodes that decode the layer's inputs, in the order of `decode`."""
        raise ShapeError("has a forward of your own, so it needs a `lower_rows` that says how its boxes are decoded")


class AnchorHead(Head):
    """Each cell predicts one *entry* per anchor: box values, objectness, classes."""

    count_key: ClassVar[str] = "mask"  # the key that sets the anchors per cell
    decoder: DecodeAnchors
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
        self.decoder = self.new_decoder(np.array(values, np.float32).reshape(-1, 2)[list(mask)], ctx)
        class_map = torch.tensor(read_class_map(ctx.file("map", opt.map), opt.classes)) if opt.map else None
        self.register_buffer("class_map", class_map, persistent=False)

    def new_decoder(self, anchors: Floats, ctx: Context) -> DecodeAnchors:
        raise NotImplementedError

    @property
    def class_prior(self) -> float:
        """The logit at which a new class starts."""
        return -math.log(max(self.opt.classes - 1, 0.25))

    def entries(self, x: Tensor) -> Tensor:
        """(..., channels, h, w) as (..., h, w, anchors, entry)."""
        return x.movedim(-3, -1).unflatten(-1, (len(self.mask), -1))

    def channels(self, entries: Tensor) -> Tensor:
        """The inverse of `entries`."""
        return entries.flatten(-2).movedim(-1, -3)

    def places(self, column: Tensor, row: Tensor, anchor: Tensor, grid: Size, size: Size) -> Places:
        cell = torch.stack(torch.broadcast_tensors(column, row), -1)
        sizes = self.anchors[self.mask] / pair(self.decoder.anchor_unit(grid, size), self.anchors)
        return Places(cell, sizes[anchor], pair(grid, self.anchors))

    def places_at(self, index: Tensor, grid: Size, size: Size) -> Places:
        """The places of the predictions at `index`, which counts entries flattened from (batch, h, w, anchors)."""
        width, height = grid
        cell, anchor = index // len(self.mask), index % len(self.mask)
        return self.places(cell % width, cell // width % height, anchor, grid, size)

    def all_places(self, grid: Size, size: Size) -> Places:
        """Places that broadcast against (h, w, anchors)."""
        column, row, anchor = (torch.arange(n, device=self.mask.device) for n in (*grid, len(self.mask)))
        return self.places(column[:, None], row[:, None, None], anchor, grid, size)

    def output_entries(self, y: Tensor) -> Tensor:
        """`entries` of the layer's output."""
        if self.decoder.output_is_channels_last:
            return y.reshape(y.shape[0], *y.shape[2:], len(self.mask), -1)
        return self.entries(y)

    def forward(self, x: Tensor) -> Tensor:
        entries = self.decoder.squash(TORCH, self.entries(x))
        return entries.reshape(x.shape) if self.decoder.output_is_channels_last else self.channels(entries)

    def boxes(self, squashed: Tensor, places: Places) -> Tensor:
        """(..., 4): cx, cy, w, h."""
        return self.decoder.boxes(TORCH, squashed, places)

    def decode(self, y: Tensor, size: Size) -> Tensor:
        rows = self.decoder.rows(TORCH, self.output_entries(y), self.all_places((y.shape[3], y.shape[2]), size))
        return rows.permute(0, 3, 1, 2, 4).flatten(1, 3)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.emit(HeadOutput(self.decoder), *inputs)

    def lower_rows(self, g: GraphBuilder, *inputs: Node) -> list[Node]:
        return [g.emit(replace(self.decoder, anchors=g.array(self.anchors[self.mask])), *inputs)]
