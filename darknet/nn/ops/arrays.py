"""The array functions of graph/arrays.py, for tensors. None of them waits for the device once it has run before."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from darknet.common.shape import Shape
from darknet.graph.arrays import Arrays
from darknet.graph.class_tree import ClassTree
from darknet.graph.values import Indices

_copies: dict[int, dict[tuple[torch.device, torch.dtype], Tensor]] = {}  # by the id of the array


def cached_tensor(values: NDArray[Any], device: torch.device, dtype: torch.dtype) -> Tensor:
    """The array on a device, where it stays for as long as the array lives. A CUDA graph cannot hold an upload."""
    if id(values) not in _copies:
        _copies[id(values)] = {}
        weakref.finalize(values, _copies.pop, id(values), None)
    copies = _copies[id(values)]
    if (device, dtype) not in copies:
        with torch.inference_mode(False):
            copies[device, dtype] = torch.tensor(values, dtype=dtype, device=device)
    return copies[device, dtype]


def pair(values: tuple[float, float], like: Tensor) -> Tensor:
    """Two numbers, made on the device: a copy from the host would wait for it."""
    return torch.stack([like.new_full((), value) for value in values])


def reduce_per_group(x: Tensor, tree: ClassTree, reduce: str) -> Tensor:
    """Along the last axis, for each class the "sum" or "amax" over its group in the tree."""
    index = cached_tensor(tree.groups, x.device, torch.int64).expand_as(x)
    totals = x.new_zeros(*x.shape[:-1], len(tree.group_starts))
    return totals.scatter_reduce(-1, index, x, reduce, include_self=False).gather(-1, index)


class TorchArrays:
    def constant(self, values: NDArray[Any], like: Tensor) -> Tensor:
        return cached_tensor(values, like.device, like.dtype)

    def pair(self, first: int, second: int, like: Tensor) -> Tensor:
        return pair((first, second), like)

    def cells(self, height: int, width: int, like: Tensor) -> Tensor:
        index = torch.arange(height * width, device=like.device)
        return torch.stack([index % width, index // width], 1).to(like.dtype)

    def sides(self, x: Tensor, shape: Shape) -> tuple[int, int]:
        return shape.h, shape.w

    def repeat_for_batch(self, values: NDArray[Any], like: Tensor) -> Tensor:
        return self.constant(values, like).repeat(like.shape[0], 1, 1, 1)

    def ones_like(self, x: Tensor) -> Tensor:
        return torch.ones_like(x)

    def reshape(self, x: Tensor, *dims: int) -> Tensor:
        return x.reshape(x.shape[0], *dims)  # `len` would fix the batch's size in a trace

    def permute(self, x: Tensor, *axes: int) -> Tensor:
        return x.permute(axes)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def pad(self, x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
        last_axis_first = reversed(list(zip(before, after, strict=True)))
        return F.pad(x, [amount for amounts in last_axis_first for amount in amounts], value=value)

    def take(self, x: Tensor, indices: Indices) -> Tensor:
        return x[..., cached_tensor(indices, x.device, torch.int64)]

    def sum(self, x: Tensor, axis: int) -> Tensor:
        return x.sum(axis, keepdim=True)

    def max(self, x: Tensor, axis: int) -> Tensor:
        return x.amax(axis, keepdim=True)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def at_least(self, x: Tensor, floor: float) -> Tensor:
        return x.clamp_min(floor)

    def is_positive(self, x: Tensor) -> Tensor:
        return (x > 0).to(x.dtype)

    def exp(self, x: Tensor) -> Tensor:
        return x.exp()

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def apply(self, function: str, x: Tensor) -> Tensor:
        return getattr(torch, function)(x)

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        return x.softmax(axis)

    def tree_softmax(self, x: Tensor, tree: ClassTree) -> Tensor:
        powers = (x - reduce_per_group(x.detach(), tree, "amax")).exp()
        return powers / reduce_per_group(powers, tree, "sum")


TORCH: Arrays = TorchArrays()
