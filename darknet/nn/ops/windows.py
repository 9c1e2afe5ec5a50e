"""Convolutions that stay in true float32 on CUDA, where torch's round to TF32; and pools with Darknet's padding."""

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


def pad_for_windows(x: Tensor, size: int, stride: tuple[int, int], padding: int, value: float) -> Tensor:
    """Pad just as far as windows reach. `padding` is the total; the smaller half goes above and left."""
    before = padding // 2
    below, right = (
        max((n + padding - size) // step * step + size - before - n, 0)
        for n, step in zip(x.shape[2:], stride, strict=True)
    )
    return F.pad(x, (before, right, before, below), value=value) if before or below or right else x


def max_pool(x: Tensor, size: int, stride: tuple[int, int], padding: int) -> Tensor:
    if padding % 2 == 0 and padding <= size:
        return F.max_pool2d(x, size, stride, padding // 2)
    return F.max_pool2d(pad_for_windows(x, size, stride, padding, float("-inf")), size, stride)


def average_pool(x: Tensor, size: int, stride: tuple[int, int], padding: int) -> Tensor:
    """The mean of each window, counting only the positions inside the picture."""
    values, inside = (pad_for_windows(one, size, stride, padding, 0) for one in (x, torch.ones_like(x[:1, :1])))
    return F.avg_pool2d(values, size, stride) / F.avg_pool2d(inside, size, stride)
