"""Upsampling that writes into a given map, and reads its gradient wherever that lies."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from darknet.backends.training.launch import new_maps


def _blocks(maps: Tensor, factor: int) -> Tensor:
    """A view as (batch, channels, block's row, row in it, block's column, column in it)."""
    return maps.unflatten(3, (-1, factor)).unflatten(2, (-1, factor))


class _Upsample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, factor: int, holder: list[Tensor]) -> Tensor:
        (y,) = holder
        _blocks(y, factor).copy_(x[:, :, :, None, :, None])
        ctx.factor, ctx.shape = factor, x.shape
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        first, *others = (pixel for row in _blocks(gradient, ctx.factor).unbind(3) for pixel in row.unbind(4))
        total = new_maps(*ctx.shape).copy_(first)
        for other in others:  # several times as fast as torch.sum over these two dimensions
            total.add_(other)
        return total, None, None


def upsample_into(y: Tensor, x: Tensor, factor: int) -> Tensor:
    """Repeats each pixel of `x` into `y`, and returns `y` under autograd."""
    return _Upsample.apply(x, factor, [y])
