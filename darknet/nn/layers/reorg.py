from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from darknet.common.dialect import PJ
from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.nn.layers.base import Layer, LayerOptions, require_picture
from darknet.nn.layers.registry import register_layer


@dataclass(frozen=True, kw_only=True)
class BlockOptions(LayerOptions):
    stride: int = option(1, "The side of the blocks that become channels.", least=1)
    reverse: bool = option(False, "Turn channels into blocks instead.")


class Rearrangement(Layer):
    """The permutation behind reorg and reorg3d, which differ in the shape that they apply it to."""

    def _reshaped(self, x: Shape) -> Shape:
        require_picture(x)
        k = self.opt.stride
        if self.opt.reverse:
            return Shape(x.c // k**2, x.h * k, x.w * k)
        if x.h % k or x.w % k:
            raise ShapeError(f"needs a width and height that are multiples of stride={k}, not {x}")
        return Shape(x.c * k**2, x.h // k, x.w // k)

    def _require_channels(self, x: Shape) -> None:
        if x.c % self.opt.stride**2:
            raise ShapeError(f"needs channels that are a multiple of {self.opt.stride**2}, but has {x.c}")

    def _permute(self, x: Tensor, deep: Shape) -> Tensor:
        """Space to depth, reading the buffer as if the result were `deep`; or the inverse of that."""
        k, (c, h, w) = self.opt.stride, deep
        if self.opt.reverse:
            y = x.reshape(-1, k, k, c // k**2, h, w).permute(0, 3, 4, 1, 5, 2)
        else:
            y = x.reshape(-1, c // k**2, h, k, w, k).permute(0, 3, 5, 1, 2, 4)
        return y.reshape(-1, *self._reshaped(Shape(*x.shape[1:])))

    def describe(self) -> str:
        return f"{'x' if self.opt.reverse else '/'}{self.opt.stride}"


@register_layer("reorg")
class Reorg(Rearrangement):
    """YOLOv2's passthrough. It has space-to-depth's shape but another order, which trained weights depend on."""

    _replayable = True

    @dataclass(frozen=True, kw_only=True)
    class Options(BlockOptions):
        flatten: bool = option(False, "Put the channels last instead.", only=PJ)
        extra: int = option(0, "Append this many zeros to the flattened input instead.", least=0, only=PJ)

    def output_shape(self, *inputs: Shape) -> Shape:
        if self.opt.extra:
            return Shape(inputs[0].size + self.opt.extra)
        self._require_channels(inputs[0])
        return self._reshaped(inputs[0])

    def forward(self, x: Tensor) -> Tensor:
        if self.opt.extra:
            return F.pad(x.flatten(1), (0, self.opt.extra))
        shape = Shape(*x.shape[1:])
        if not self.opt.flatten:
            return self._permute(x, shape)
        matrix = x.reshape(len(x), -1, shape.c) if self.opt.reverse else x.flatten(2)
        return matrix.transpose(1, 2).reshape(-1, *self._reshaped(shape))
