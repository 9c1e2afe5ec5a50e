from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph import composites
from darknet.graph.ir import Node
from darknet.graph.operations import require_map
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, LayerOptions
from darknet.nn.layers.loss_layer import LossLayer, Target, class_tree
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.arrays import TORCH, reduce_per_group


@register_layer("softmax", "soft")
class Softmax(LossLayer):
    """Softmax over the flattened input, with cross-entropy as its loss."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        groups: int = option(1, "Equal runs of the input, each with its own softmax.", least=1)
        temperature: float = option(1.0, "The input is divided by it.", least=1e-6)
        tree: str | None = option(None, "A class hierarchy: `name parent` on each line.")
        spatial: bool = option(False, "A softmax across the channels of each pixel instead.")
        noloss: bool = option(False, "No loss of its own.")

    opt: Options

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.tree = class_tree(opt.tree, ctx)

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        if self.tree and self.tree.classes != x.size:
            raise ShapeError(f"has {x.size} inputs, but its tree has {self.tree.classes} classes")
        if self.opt.spatial and not self.tree:
            require_map(x)
            return x
        if x.size % self.opt.groups:
            raise ShapeError(f"cannot split {x.size} inputs into groups={self.opt.groups} equal runs")
        return Shape(x.size)

    def forward(self, x: Tensor) -> Tensor:
        if self.tree is not None:
            return TORCH.tree_softmax(x.flatten(1) / self.opt.temperature, self.tree)
        if self.opt.spatial:
            return x.softmax(1)
        return (x.reshape(x.shape[0], self.opt.groups, -1) / self.opt.temperature).softmax(2).flatten(1)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        if self.opt.spatial and not self.tree:
            return g.emit(composites.Softmax(), *inputs)
        x = g.flatten(g.affine(inputs[0], 1 / self.opt.temperature))
        return g.emit(composites.Softmax(1 if self.tree else self.opt.groups, self.tree), x)

    def loss(self, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        if self.opt.noloss:
            return torch.zeros_like(y), y.new_zeros(())
        truth = self._dense_truth(y, target)
        delta = truth - y
        if self.tree is not None:  # only the groups on the path to the true class learn
            delta = delta * (reduce_per_group(truth, self.tree, "amax") > 0)
        return delta, -(y.clamp_min(torch.finfo(y.dtype).tiny).log() * (truth != 0)).sum()
