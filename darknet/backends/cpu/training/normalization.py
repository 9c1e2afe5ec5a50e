"""A bias or batch norm, with the activation after it. kernels/normalize.h names the rows of the table."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from darknet.backends.cpu.native import ACTIVATION_CODES, NO_VIEW, Kernels, Kind, Step
from darknet.backends.cpu.schedule import shares_of_pixels
from darknet.backends.cpu.training.launch import OTHER, Dims, Launch, X, Y, dense, new_maps, readable, view
from darknet.ops.activations import activate

Values = NDArray[np.float64]  # one per channel
_CENTRE, _GAIN, _SHIFT, _TILT, _LIFT = range(5)
_FUSED = ("linear", "relu", "leaky", "revleaky", "relie", "mish", "swish", "logistic", "relu6")


@lru_cache(4096)
def _pass(kind: Kind, x: Dims, other: Dims | None, activation: str, kernels: Kernels, threads: int) -> Launch:
    step = Step(kind, x[0], view(X, x), view(Y, dense(*x[:4])), view(OTHER, other) if other else NO_VIEW)
    step.activation, step.shares = ACTIVATION_CODES[activation], shares_of_pixels(x[0] * x[2] * x[3], threads)
    return Launch(kernels, threads, [step])


class _Passes:
    """The passes over one input, and the table that they share."""

    def __init__(self, dims: Dims, activation: str, kernels: Kernels) -> None:
        self._dims, self._setting = dims, (activation, kernels, torch.get_num_threads())
        self.pixels = dims[0] * dims[2] * dims[3]
        table = np.zeros((5, -(-dims[1] // kernels.lanes) * kernels.lanes), np.float32)
        self._table, self.table = torch.from_numpy(table), table[:, : dims[1]]

    def sums(self, kind: Kind, x: Tensor, other: Tensor | None = None, its_dims: Dims | None = None) -> Values:
        shares = np.empty((shares_of_pixels(self.pixels, self._setting[2]), 2, self._table.shape[1]), np.float32)
        _pass(kind, self._dims, its_dims, *self._setting)(x, torch.from_numpy(shares), other, self._table)
        return shares[:, :, : self._dims[1]].sum(0, np.float64)

    def maps(self, kind: Kind, x: Tensor, other: Tensor | None = None, its_dims: Dims | None = None) -> Tensor:
        y = new_maps(*self._dims[:4])
        _pass(kind, self._dims, its_dims, *self._setting)(x, y, other, self._table)
        return y


Observer = Callable[[Values, Values], None]  # is told the batch's mean and variance


class _Normalization(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scales: Tensor | None, biases: Tensor, activation: str, kernels: Kernels, *batch: Any
    ) -> Tensor:
        x, dims = readable(x, kernels)
        passes = ctx.passes = _Passes(dims, activation, kernels)
        table, n, ctx.inverse_deviation, ctx.count = passes.table, passes.pixels, None, 5 + len(batch)
        table[_GAIN], table[_SHIFT] = 1 if scales is None else scales.numpy(), biases.numpy()
        if batch:
            eps, observe = batch
            table[_CENTRE] = x[0, :, dims[2] // 2, dims[3] // 2].numpy()  # near the mean, so the sums lose few digits
            with np.errstate(all="ignore"):  # a run that diverges is reported by its loss
                first, second = passes.sums(Kind.MOMENTS, x)
                mean, variance = table[_CENTRE] + first / n, np.maximum(second - first * first / n, 0) / (n - 1)
                ctx.inverse_deviation = 1 / np.sqrt(variance + eps)
                table[_CENTRE], table[_GAIN] = mean, table[_GAIN] * ctx.inverse_deviation
                observe(mean, variance)
        ctx.save_for_backward(x)
        ctx.kernels = kernels
        return passes.maps(Kind.NORMALIZE, x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,), passes, inverse = ctx.saved_tensors, ctx.passes, ctx.inverse_deviation
        other, table, n = readable(gradient, ctx.kernels), passes.table, passes.pixels
        with np.errstate(all="ignore"):
            first, second = passes.sums(Kind.GRADIENT_MOMENTS, x, *other)
            if inverse is not None:
                second = second * inverse
                table[_TILT], table[_LIFT] = table[_GAIN] * inverse * second / (1 - n), table[_GAIN] * first / -n
            of_scales, of_biases = (torch.from_numpy(sums.astype(np.float32)) for sums in (second, first))
        of_input = passes.maps(Kind.NORMALIZE_BACK, x, *other) if ctx.needs_input_grad[0] else None
        return of_input, of_scales if ctx.needs_input_grad[1] else None, of_biases, *[None] * (ctx.count - 3)


def normalize(
    x: Tensor,
    scales: Tensor | None,
    biases: Tensor,
    activation: str,
    kernels: Kernels,
    batch: tuple[float, Observer] | tuple[()] = (),
) -> Tensor:
    """activation(scales * x + biases). With `batch` (epsilon, observer), x is standardised first, over N - 1."""
    if activation in _FUSED:
        return _Normalization.apply(x, scales, biases, activation, kernels, *batch)
    return activate(activation, _Normalization.apply(x, scales, biases, "linear", kernels, *batch))
