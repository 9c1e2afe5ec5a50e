"""A convolution, a bias or batch norm, and the activation, as one native call each way."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from darknet.backends.training.block_calls import (
    KERNEL,
    TABLE_ROWS,
    Block,
    backward_launch,
    forward_launch,
    frozen_launch,
    turns_kernel,
)
from darknet.backends.training.launch import new_maps, readable
from darknet.nn.ops.activations import activate
from darknet.runtime.library import SLACK, Kernels

Statistics = tuple[Tensor, Tensor] | tuple[None, None]
_FUSED = ("linear", "relu", "leaky", "revleaky", "relie", "mish", "swish", "logistic", "relu6")


class _Block(torch.autograd.Function):
    """It also gives its input again, for the later readers, whose gradient is then added as its own is stored."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, kernel: Tensor, scales: Tensor | None, biases: Tensor, setting: tuple[Any, ...]
    ) -> tuple[Tensor, Tensor]:
        block, statistics, kernels, out = setting
        pixels, dims = readable(x, kernels)
        kernel = kernel.contiguous()
        shape = block.output(dims)[:4]
        table = biases.new_zeros(TABLE_ROWS, block.filters * block.pixels_abreast(dims, kernels.lanes) + kernels.lanes)
        y = new_maps(*shape) if out is None else out
        product = new_maps(shape[0], block.product(dims)[4], *shape[2:])
        launch = forward_launch(block, dims, y.stride(3), kernels, torch.get_num_threads())
        launch(scales, biases, *statistics, table, kernel, pixels, product, y, None, None, None)
        ctx.save_for_backward(table, kernel, pixels, product)
        ctx.set_materialize_grads(False)
        ctx.setting = block, dims, kernels
        return y, x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor | None, later: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return later, None, None, None, None
        table, kernel, x, product = ctx.saved_tensors
        block, dims, kernels = ctx.setting
        gradient, its_dims = readable(gradient, kernels, without_gaps=block.pixels_abreast(dims, kernels.lanes) > 1)
        later, later_dims = (None, None) if later is None else readable(later, kernels)
        to_input = ctx.needs_input_grad[0]
        of_input = new_maps(*dims[:4]) if to_input else None
        of_kernel = torch.empty_like(kernel)
        of_scales, of_biases = table.new_empty(block.filters), table.new_empty(block.filters)
        if to_input and not turns_kernel(block):
            kernel = kernel.permute(0, 2, 3, 1).contiguous()
        launch = backward_launch(block, dims, its_dims, to_input, later_dims, kernels, torch.get_num_threads())
        launch(of_scales, of_biases, None, None, table, kernel, x, product, gradient, of_input, of_kernel, later)
        return of_input, of_kernel, of_scales if ctx.needs_input_grad[2] else None, of_biases, None


def _run_frozen(
    x: Tensor, kernel: Tensor, scales: Tensor | None, biases: Tensor, block: Block, kernels: Kernels, out: Tensor | None
) -> Tensor:
    x, dims = readable(x, kernels)
    y = new_maps(*block.output(dims)[:4]) if out is None else out
    launch = frozen_launch(block, dims, y.stride(3), kernels, torch.get_num_threads()).copy()
    scales, biases = None if scales is None else scales.contiguous(), F.pad(biases, (0, SLACK))
    launch.calls[0].scale, launch.calls[1].bias = None if scales is None else scales.data_ptr(), biases.data_ptr()
    launch(*[None] * KERNEL, kernel.contiguous(), x, None, y, None, None, None)
    return y


def run_block(
    x: Tensor,
    kernel: Tensor,
    scales: Tensor | None,
    biases: Tensor,
    block: Block,
    statistics: Statistics,
    kernels: Kernels,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Runs a convolution, its bias or batch norm, and its activation under autograd.

    Returns the output, and what stands for `x` from here on. With `block.eps`, batch norm uses the batch's statistics,
    with N - 1, and updates the rolling ones. `out`, some channels of a channels-last map, takes the output if the
    kernels have the activation.
    """
    fused = block if block.activation in _FUSED else block._replace(activation="linear")
    out = out if fused is block else None
    if block.eps or torch.is_grad_enabled():
        y, x = _Block.apply(x, kernel, scales, biases, (fused, statistics, kernels, out))
    else:
        y = _run_frozen(x, kernel, scales, biases, fused, kernels, out)
    return y if fused is block else activate(block.activation, y), x
