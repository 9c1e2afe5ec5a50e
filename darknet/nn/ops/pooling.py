"""Pooling with Darknet's uneven padding."""

import torch
from torch import Tensor
from torch.nn import functional as F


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
