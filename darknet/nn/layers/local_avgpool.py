import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.common.dialect import AB
from darknet.nn.layers.maxpool import Pool, PoolOptions
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.pooling import pad_for_windows


@register_layer("local_avgpool", "local_avg", only=AB)
class LocalAvgPool(Pool):
    """The mean of each window, over the positions inside the picture."""

    _replayable = True
    Options = PoolOptions

    def _pool(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(pad_for_windows(x, self.size, self.stride, self.padding, 0), self.size, self.stride)

    def forward(self, x: Tensor) -> Tensor:
        return self._pool(x) / self._pool(torch.ones_like(x[:1, :1]))
