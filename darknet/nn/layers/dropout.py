from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.common.dialect import AB, PJ
from darknet.formats.options import option
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Layer, LayerOptions
from darknet.nn.layers.registry import register_layer


def _host_mask(x: Tensor, keep: float) -> Tensor:
    """A channels-last dropout mask for the CPU, scaled by 1 / keep.

    It draws 16 bits a value from NumPy, seeded by torch, which is ten times faster than torch's own draws.
    """
    seed = int(torch.randint(2**62, ()))
    bits = np.random.PCG64(seed).random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
    mask = torch.from_numpy((bits < np.uint16(min(keep * 2**16, 2**16 - 1))).view(np.uint8))
    return mask.view(x.shape[0], *x.shape[2:], x.shape[1]).movedim(-1, 1).to(x.dtype).div_(keep or 1)


@register_layer("dropout")
class Dropout(Layer):
    """In training, zeroes values at random and scales up the rest."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        probability: float = option(0.2, "The share that is dropped.", least=0, most=1, defaults={PJ: 0.5})
        dropblock: bool = option(False, "Drop square blocks rather than single values.", only=AB)
        dropblock_size_rel: float = option(0.0, "A block's side as a share of the map's.", least=0, most=1, only=AB)
        dropblock_size_abs: int = option(7, "A block's side, unless the relative one is given.", least=0, only=AB)

    opt: Options
    in_place = True

    def describe(self) -> str:
        return f"p={self.opt.probability:g}"

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.opt.probability:
            return x
        if self.opt.dropblock and x.dim() == 4:
            return x * self._block_mask(x)
        if x.is_cpu and not torch.compiler.is_compiling():
            return x * _host_mask(x, 1 - self.opt.probability)
        return F.dropout(x, self.opt.probability)

    def _block_mask(self, x: Tensor) -> Tensor:
        opt = self.opt
        h, w = x.shape[2:]
        rows, columns = (min(max(int(n * opt.dropblock_size_rel) or opt.dropblock_size_abs, 1), n) for n in (h, w))
        corners = x.new_empty(*x.shape[:2], h - rows + 1, w - columns + 1)
        corners.uniform_().lt_(opt.probability * h * w / (rows * columns * corners[0, 0].numel()))
        kept = 1 - F.max_pool2d(F.pad(corners, (columns - 1, columns - 1, rows - 1, rows - 1)), (rows, columns), 1)
        return kept / kept.mean((1, 2, 3), keepdim=True).clamp_min(1e-6)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return inputs[0]
