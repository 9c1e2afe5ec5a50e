"""A convolution, a bias or batch norm, and the activation, as one native call each way."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from darknet.backends.training.block_calls import TABLE_ROWS, Block, backward_launch, forward_launch, turns_kernel
from darknet.backends.training.launch import new_maps, readable
from darknet.nn.ops.activations import activate
from darknet.runtime.library import Kernels

Statistics = tuple[Tensor, Tensor] | tuple[None, None]
_FUSED = ("linear", "relu", "leaky", "revleaky", "relie", "mish", "swish", "logistic", "relu6")


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, kernel: Tensor, scales: Tensor | None, biases: Tensor, setting: tuple[Any, ...]
    ) -> Tensor:
        block, statistics, kernels, needs_backward, out = setting
        x, dims = readable(x, kernels)
        kernel = kernel.contiguous()
        shape = block.output(dims)[:4]
        table = biases.new_zeros(TABLE_ROWS, block.filters + kernels.lanes)
        y = new_maps(*shape) if out is None else out
        is_apart = needs_backward or out is not None or block.float16
        product = new_maps(shape[0], block.product(dims)[4], *shape[2:]) if is_apart else y
        launch = forward_launch(block, dims, y.stride(3), kernels, torch.get_num_threads())
        launch(scales, biases, *statistics, table, kernel, x, product, y, None, None)
        ctx.save_for_backward(table, kernel, x, product)
        ctx.setting = block, dims, kernels
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table, kernel, x, product = ctx.saved_tensors
        block, dims, kernels = ctx.setting
        gradient, its_dims = readable(gradient, kernels)
        to_input = ctx.needs_input_grad[0]
        of_input = new_maps(*dims[:4]) if to_input else None
        of_kernel = torch.empty_like(kernel)
        of_scales, of_biases = table.new_empty(block.filters), table.new_empty(block.filters)
        if to_input and not turns_kernel(block):
            kernel = kernel.permute(0, 2, 3, 1).contiguous()
        launch = backward_launch(block, dims, its_dims, to_input, kernels, torch.get_num_threads())
        launch(of_scales, of_biases, None, None, table, kernel, x, product, gradient, of_input, of_kernel)
        return of_input, of_kernel, of_scales if ctx.needs_input_grad[2] else None, of_biases, None


def run_block(
    x: Tensor,
    kernel: Tensor,
    scales: Tensor | None,
    biases: Tensor,
    block: Block,
    statistics: Statistics,
    kernels: Kernels,
    out: Tensor | None = None,
) -> Tensor:
    """Runs a convolution, its bias or batch norm, and its activation under autograd.

    With `block.eps`, batch norm uses the batch's statistics, with N - 1, and updates the rolling ones.
    `out`, some channels of a channels-last map, takes the output if the kernels have the activation.
    """
    fused = block if block.activation in _FUSED else block._replace(activation="linear")
    setting = fused, statistics, kernels, torch.is_grad_enabled(), out if fused is block else None
    y = _Block.apply(x, kernel, scales, biases, setting)
    return y if fused is block else activate(block.activation, y)
