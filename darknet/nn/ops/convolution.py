"""Convolutions that stay in true float32 on CUDA, where torch's own round to TF32 by default."""

import torch
from torch import Tensor
from torch.nn import functional as F

Pair = int | tuple[int, int]


def _both(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def convolve(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    training: bool = False,
) -> Tensor:
    """Only `training` follows torch's TF32 switch."""
    if training or not x.is_cuda:
        if transposed:
            return F.conv_transpose2d(x, kernel, bias, stride, padding, 0, groups, dilation)
        return F.conv2d(x, kernel, bias, stride, padding, dilation, groups)
    # The form that takes cuDNN's flags for one call, and so leaves other threads alone.
    cudnn, repeats = torch.backends.cudnn, torch.are_deterministic_algorithms_enabled()
    geometry = _both(stride), _both(padding), _both(dilation), transposed, (0, 0), groups
    searches = cudnn.benchmark and not repeats  # costs 50 to 370 ms for each convolution and shape
    return torch._convolution(x, kernel, bias, *geometry, searches, repeats, cudnn.enabled, False)
