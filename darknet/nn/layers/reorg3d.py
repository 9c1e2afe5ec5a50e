from torch import Tensor

from darknet.common.dialect import AB
from darknet.common.shape import Shape
from darknet.nn.layers.registry import register_layer
from darknet.nn.layers.reorg import BlockOptions, Rearrangement


@register_layer("reorg3d", only=AB)
class Reorg3d(Rearrangement):
    """True space to depth."""

    _replayable = True
    Options = BlockOptions

    def output_shape(self, *inputs: Shape) -> Shape:
        shape = self._reshaped(inputs[0])
        if self.opt.reverse:
            self._require_channels(inputs[0])
        self._require_channels(shape)
        return shape

    def forward(self, x: Tensor) -> Tensor:
        return self._permute(x, self._reshaped(Shape(*x.shape[1:])))
