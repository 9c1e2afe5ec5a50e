from torch import Tensor
from torch.nn import functional as F

from darknet.common.dialect import PJ
from darknet.nn.layers.base import Layer
from darknet.nn.layers.registry import register_layer


@register_layer("l2norm", only=PJ)
class L2Norm(Layer):
    """Scales each pixel's channels to unit length."""

    _replayable = True

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=1, eps=1e-20)
