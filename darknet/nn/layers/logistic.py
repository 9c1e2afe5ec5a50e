import torch
from torch import Tensor

from darknet.common.dialect import PJ
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.loss_layer import LossLayer, Target
from darknet.nn.layers.registry import register_layer


@register_layer("logistic", only=PJ)
class Logistic(LossLayer):
    """The logistic function, with binary cross-entropy as its loss."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return g.activate(inputs[0], "logistic")

    def loss(self, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        truth = self._dense_truth(y, target)
        tiny = torch.finfo(y.dtype).tiny
        return truth - y, -(truth * y.clamp_min(tiny).log() + (1 - truth) * (1 - y).clamp_min(tiny).log()).sum()
