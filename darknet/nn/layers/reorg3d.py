from darknet.common.dialect import AB
from darknet.graph.composites import Reorg
from darknet.nn.layers.registry import register_layer
from darknet.nn.layers.reorg import BlockOptions, Rearrangement


@register_layer("reorg3d", only=AB)
class Reorg3d(Rearrangement):
    """True space to depth."""

    Options = BlockOptions

    def operation(self) -> Reorg:
        return Reorg(self.opt.stride, self.opt.reverse, "space_to_depth")
