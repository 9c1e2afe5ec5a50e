from dataclasses import MISSING, dataclass

import torch
from torch import Tensor

from darknet.common.dialect import AB
from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, Layer, LayerOptions
from darknet.nn.layers.registry import register_layer


@register_layer("route")
class Route(Layer):
    """Joins the channels of earlier layers. Layers of unequal height or width give a flat vector."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        layers: tuple[int, ...] = option(MISSING, "The layers to join; negative numbers count back.")
        groups: int = option(1, "Split each of them into this many equal parts.", least=1, only=AB)
        group_id: int = option(0, "The part to take, from 0.", least=0, only=AB)

    opt: Options

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        if not opt.layers:
            raise ctx.error("layers= names no layer", "layers")
        if opt.group_id >= opt.groups:
            raise ctx.error(f"group_id={opt.group_id} must be below groups={opt.groups}", "group_id")
        self.sources = tuple(ctx.resolve("layers", reference) for reference in opt.layers)

    def output_shape(self, *inputs: Shape) -> Shape:
        for x in inputs:
            if x.c % self.opt.groups:
                raise ShapeError(f"cannot split {x.c} channels into groups={self.opt.groups} equal parts")
        if len({x[1:] for x in inputs}) > 1:
            return Shape(sum(x.size for x in inputs) // self.opt.groups)
        return inputs[0]._replace(c=sum(x.c for x in inputs) // self.opt.groups)

    def describe(self) -> str:
        sources = " ".join(map(str, self.sources))
        return f"{sources} part {self.opt.group_id}/{self.opt.groups}" if self.opt.groups > 1 else sources

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = [x.chunk(self.opt.groups, 1)[self.opt.group_id] if self.opt.groups > 1 else x for x in inputs]
        if len(parts) == 1:
            return parts[0]
        alike = all(part.shape[2:] == parts[0].shape[2:] for part in parts)
        return torch.cat(parts if alike else [part.flatten(1) for part in parts], 1)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        counts = [x.shape.c // self.opt.groups for x in inputs]
        parts = [g.slice(x, self.opt.group_id * n, n) for x, n in zip(inputs, counts, strict=True)]
        is_flat = self.output_shape(*(x.shape for x in inputs)).flat
        return g.concat([g.flatten(part) for part in parts] if is_flat else parts)
