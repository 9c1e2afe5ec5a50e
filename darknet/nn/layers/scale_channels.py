from dataclasses import dataclass

from darknet.common.dialect import AB
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.nn.layers.registry import register_layer
from darknet.nn.layers.sam import ProductOptions, Sam


@register_layer("scale_channels", only=AB)
class ScaleChannels(Sam):
    """Multiplies an earlier layer by the previous one, which has one value per channel."""

    @dataclass(frozen=True, kw_only=True)
    class Options(ProductOptions):
        scale_wh: bool = option(False, "The previous layer has one value per pixel instead.")

    def _factor_shape(self, x: Shape) -> Shape:
        return Shape(1, x.h, x.w) if self.opt.scale_wh else Shape(x.c, 1, 1)
