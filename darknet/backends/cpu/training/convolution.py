"""Convolution, the gradient of its input, and the gradient of its kernel."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from darknet.backends.cpu.native import NO_VIEW, Kernels, Kind, Step, View, new_floats
from darknet.backends.cpu.schedule import choose_method, cut_gradient_into_tasks, cut_into_tasks, scatter_block
from darknet.backends.cpu.training.launch import (
    KERNEL,
    OTHER,
    WORK,
    Dims,
    Launch,
    X,
    Y,
    dense,
    new_maps,
    readable,
    view,
)
from darknet.shape import Shape, slide

_KEPT = 2048  # launches: enough for a deep network at one size


class Window(NamedTuple):
    size: int
    stride: tuple[int, int] = (1, 1)
    padding: int = 0
    dilation: int = 1
    groups: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


@cache
def _zeros(count: int) -> NDArray[np.float32]:
    zeros = new_floats(count)
    zeros.fill(0)
    return zeros


def _conv_step(x: Dims, y: Dims, window: Window, kernels: Kernels) -> Step:
    size, stride, padding, dilation, groups = window
    step = Step(Kind.GEMM, x[0], view(X, x), view(Y, y), NO_VIEW, size, *stride, padding, dilation, groups)
    step.bias = _zeros(y[1]).ctypes.data
    choose_method(step, kernels)
    return step


def _serving(conv: Step, kind: Kind, x: int, y: int) -> Step:
    step = Step.from_buffer_copy(conv)
    step.kind, step.method, step.x.base, step.y.base = kind, conv.kind, x, y
    return step


@lru_cache(_KEPT)
def _convolving(x: Dims, y: Dims, window: Window, turned: bool, kernels: Kernels, threads: int) -> Launch:
    conv = _conv_step(x, y, window, kernels)
    cut_into_tasks(conv, kernels, threads)
    pack = _serving(conv, Kind.PACK, KERNEL, WORK)
    pack.turned = turned
    return Launch(kernels, threads, [pack, conv], kernels.packed_floats(conv))


@lru_cache(_KEPT)
def _scattering(gradient: Dims, x: Dims, window: Window, kernels: Kernels, threads: int) -> Launch:
    scatter = _conv_step(gradient, x, window, kernels)
    conv = Step.from_buffer_copy(scatter)
    if window.groups == 1:
        conv.kind, conv.size, conv.y.c = Kind.GEMM, 1, window.size**2 * x[1]
    pack = _serving(conv, Kind.PACK, KERNEL, WORK)
    pack.turned = window.groups == 1
    scatter.kind, scatter.method, scatter.block = Kind.SCATTER, conv.kind, scatter_block(conv.y.c, kernels)
    return Launch(kernels, threads, [pack, scatter], kernels.packed_floats(conv))


@lru_cache(_KEPT)
def _summing(x: Dims, gradient: Dims, window: Window, kernels: Kernels, threads: int) -> Launch:
    conv = _conv_step(x, gradient, window, kernels)
    step, floats = _serving(conv, Kind.KERNEL_GRADIENT, X, WORK), kernels.packed_floats(conv)
    step.other = view(OTHER, gradient)
    cut_gradient_into_tasks(step, floats, kernels, threads)
    unpack = Step.from_buffer_copy(step)
    unpack.kind, unpack.x.base, unpack.y.base, unpack.other = Kind.UNPACK, WORK, Y, View(base=-1)
    return Launch(kernels, threads, [step, unpack], step.shares * floats)


def _input_gradient(gradient: Tensor, dims: Dims, x: Dims, kernel: Tensor, window: Window, kernels: Kernels) -> Tensor:
    result, own, threads = new_maps(*x[:4]), dense(*x[:4]), torch.get_num_threads()
    if window.stride == (1, 1) and window.padding < window.span:  # a convolution itself, with the kernel turned round
        back = window._replace(padding=window.span - 1 - window.padding)
        _convolving(dims, own, back, True, kernels, threads)(gradient, result, kernel=kernel)
    else:
        kernel = kernel.permute(0, 2, 3, 1).contiguous()
        _scattering(dims, own, window, kernels, threads)(gradient, result, kernel=kernel)
    return result


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, window: Window, kernels: Kernels) -> Tensor:
        (x, dims), kernel = readable(x, kernels), kernel.contiguous()
        shape = slide(Shape(*dims[1:4]), len(kernel), window.span, window.stride, 2 * window.padding)
        y = new_maps(dims[0], *shape)
        _convolving(dims, dense(dims[0], *shape), window, False, kernels, torch.get_num_threads())(x, y, kernel=kernel)
        ctx.save_for_backward(x, kernel)
        ctx.setting = dims, window, kernels
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, kernel), (x_dims, window, kernels) = ctx.saved_tensors, ctx.setting
        gradient, dims = readable(gradient, kernels)
        of_input = of_kernel = None
        if ctx.needs_input_grad[1]:
            of_kernel = torch.empty_like(kernel)
            _summing(x_dims, dims, window, kernels, torch.get_num_threads())(x, of_kernel, gradient)
        if ctx.needs_input_grad[0]:
            of_input = _input_gradient(gradient, dims, x_dims, kernel, window, kernels)
        return of_input, of_kernel, None, None


def convolve(x: Tensor, kernel: Tensor, window: Window, kernels: Kernels) -> Tensor:
    if window.groups == 1 or window.groups == x.shape[1] == len(kernel):
        return _Convolution.apply(x, kernel, window, kernels)
    return F.conv2d(x, kernel, None, *window[1:])
