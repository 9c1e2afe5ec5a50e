from dataclasses import dataclass

from darknet.dialect import AB
from darknet.formats.options import option
from darknet.layers.registry import register_layer
from darknet.layers.sam import ProductOptions, Sam
from darknet.shape import Shape


@register_layer("scale_channels", only=AB)
class ScaleChannels(Sam):
    """Multiplies an earlier layer by the previous one, which has one value per channel."""

    @dataclass(frozen=True, kw_only=True)
    class Options(ProductOptions):
        scale_wh: bool = option(False, "The previous layer has one value per pixel instead.")

    def _factor_shape(self, x: Shape) -> Shape:
        return Shape(1, x.h, x.w) if self.opt.scale_wh else Shape(x.c, 1, 1)
