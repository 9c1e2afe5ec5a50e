"""A batch's mean and variance, where each process holds an equal part of the batch."""

from typing import Any

import torch
from torch import Tensor, distributed


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverProcesses.apply(gradient)


def synchronised_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance over all processes, with Darknet's N - 1. Gradients flow back to all."""
    processes = distributed.get_world_size()
    n = x.numel() // x.shape[1] * processes
    variance, mean = torch.var_mean(x.float(), [0, *range(2, x.dim())], correction=0)
    own = torch.stack([mean.double(), variance.double() + mean.double().square()])
    first, second = _SumOverProcesses.apply(own) / processes
    return first.float(), ((second - first.square()) * (n / max(n - 1, 1))).float()
