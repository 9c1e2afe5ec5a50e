from dataclasses import dataclass

from torch import Tensor

from darknet.common.dialect import AB
from darknet.common.errors import DarknetError
from darknet.formats.options import inert
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import LayerOptions
from darknet.nn.layers.loss_layer import LossLayer, Target
from darknet.nn.layers.registry import register_layer

_WHY = "[contrastive] only passes its input through"


@register_layer("contrastive", only=AB)
class Contrastive(LossLayer):
    """Passes its input on, so that such a network detects. Training it is not supported."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        classes: str = inert(_WHY, default="1000")
        temperature: str = inert(_WHY, default="1")
        yolo_layer: str = inert(_WHY)
        cls_normalizer: str = inert(_WHY, default="1")
        max_delta: str = inert(_WHY)
        contrastive_neg_max: str = inert(_WHY, default="3")

    def forward(self, x: Tensor) -> Tensor:
        return x

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return inputs[0]

    def loss(self, y: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        raise DarknetError("training [contrastive] is not supported; remove the section", self.cfg_path, self.line)
