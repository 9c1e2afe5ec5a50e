from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.dialect import PJ
from darknet.formats.options import choices, inert, option
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, LayerOptions
from darknet.nn.layers.loss_layer import LossLayer, Target
from darknet.nn.layers.registry import register_layer

_TYPES = choices("sse", "masked", "smooth") | dict.fromkeys(("l1", "seg", "wgan"), PJ)
_UNKNOWN = -1234  # the truth that `masked` leaves out
_GPU_ONLY = "only Darknet's GPU build acts on it"


@register_layer("cost")
class Cost(LossLayer):
    """A loss on the previous layer. It does nothing in inference."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        type: str = option("sse", "The loss. seg and wgan are sse, as on Darknet's CPU.", choices=_TYPES)
        scale: float = option(1.0, "A factor on the delta, but not on the printed cost.")
        ratio: str = inert(_GPU_ONLY)
        noobj: str = inert(_GPU_ONLY, PJ, "1")
        thresh: str = inert(_GPU_ONLY, PJ)

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        if opt.type in ("seg", "wgan"):
            ctx.warn(f"type={opt.type} trains as sse: {_GPU_ONLY}", "type")

    def describe(self) -> str:
        return self.opt.type

    def forward(self, x: Tensor) -> Tensor:
        return x

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return inputs[0]

    def loss(self, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        truth = self._dense_truth(y, target)
        d = truth - y
        if self.opt.type == "smooth":
            delta, costs = d.clamp(-1, 1), torch.where(d.abs() < 1, d * d, 2 * d.abs() - 1)
        elif self.opt.type == "l1":
            delta, costs = (d > 0).to(d.dtype) * 2 - 1, d.abs()
        else:
            delta = d * (truth != _UNKNOWN) if self.opt.type == "masked" else d
            costs = delta * delta
        return delta * self.opt.scale, costs.sum()
