"""Max pooling that stores no indices, some channels of a map, and upsampling that writes into a given map.

The first two also give their input again for its later readers, as a block does.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from darknet.backends.training.launch import Launch, dense, new_maps, readable, view
from darknet.common.shape import Shape, slide
from darknet.runtime.library import NO_VIEW, KernelCall, Kernels, Kind
from darknet.runtime.schedule import cut_into_tasks

X, Y, OTHER, POOLED = range(4)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, setting: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
        size, stride, padding, kernels, out = setting
        pixels, dims = readable(x, kernels)
        n, threads = dims[0], torch.get_num_threads()
        shape = slide(Shape(*dims[1:4]), dims[1], size, stride, padding)
        window = (size, *stride, padding // 2)
        y = new_maps(n, *shape) if out is None else out
        call = KernelCall(Kind.MAX_POOL, n, view(X, dims), view(Y, (n, *shape, y.stride(3))), NO_VIEW, *window)
        cut_into_tasks(call, kernels, threads)
        Launch(kernels, threads, [call])(pixels, y)
        ctx.save_for_backward(pixels)
        ctx.set_materialize_grads(False)
        ctx.setting = dims, window, kernels
        return y, x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor | None, later: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return later, None
        (x,) = ctx.saved_tensors
        dims, window, kernels = ctx.setting
        gradient, its_dims = readable(gradient, kernels)
        result = new_maps(*dims[:4])
        call = KernelCall(Kind.UNPOOL, dims[0], view(X, its_dims), view(Y, dense(*dims[:4])), NO_VIEW, *window)
        call.cells = view(POOLED, dims)
        if later is not None:
            later, later_dims = readable(later, kernels)
            call.other = view(OTHER, later_dims)
        Launch(kernels, torch.get_num_threads(), [call])(gradient, result, later, x)
        return result, None


def max_pool(
    x: Tensor, size: int, stride: tuple[int, int], padding: int, kernels: Kernels, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return _MaxPool.apply(x, (size, stride, padding, kernels, out))


class _Channels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, first: int, count: int) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        ctx.shape, ctx.first = x.shape, first
        return x.narrow(1, first, count), x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor | None, later: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return later, None, None
        total, sizes = (
            new_maps(*ctx.shape),
            [ctx.first, gradient.shape[1], ctx.shape[1] - ctx.first - gradient.shape[1]],
        )
        before, own, after = total.split(sizes, 1)
        if later is None:
            before.zero_(), own.copy_(gradient), after.zero_()
        else:
            parts = later.split(sizes, 1)
            before.copy_(parts[0]), torch.add(parts[1], gradient, out=own), after.copy_(parts[2])
        return total, None, None


def channels_of(x: Tensor, first: int, count: int) -> tuple[Tensor, Tensor]:
    return _Channels.apply(x, first, count)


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
