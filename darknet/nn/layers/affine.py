"""The per-channel step after a product: a bias, or Darknet's batch normalisation."""

import math
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from darknet.common.errors import DarknetError
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context

DARKNET_EPS = 1e-5
EPS_BESIDE_ROOT = 1e-6  # in the dialect that adds it after the square root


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


def require_several(n: int) -> int:
    """Returns n, the count of values that each channel has in a training batch. Raises DarknetError below 2."""
    if n < 2:
        raise DarknetError("batch norm cannot train on one value per channel; raise batch or lower subdivisions")
    return n


class Affine(nn.Module):
    rolling_mean: Tensor
    rolling_variance: Tensor

    def __init__(self, channels: int, normalize: bool, ctx: Context, momentum: float | None = None) -> None:
        super().__init__()
        net, dialect = ctx.net_options, ctx.dialect
        self.normalize = normalize
        self.momentum = net.bn_momentum or momentum or dialect.bn_momentum
        self.eps = net.bn_eps or DARKNET_EPS
        self.eps_under_root = dialect.bn_eps_under_root or bool(net.bn_eps)
        self.frozen = False  # use the rolling statistics in training too
        self.synchronised = False  # take the batch's statistics over all processes
        self.batches = 0  # that have moved the rolling statistics
        self.biases = nn.Parameter(torch.zeros(channels, dtype=torch.float32))
        if normalize:
            self.scales = nn.Parameter(torch.ones_like(self.biases))
            self.register_buffer("rolling_mean", torch.zeros_like(self.biases))
            # The C starts from 0, with which an untrained network overflows in inference.
            self.register_buffer("rolling_variance", torch.ones_like(self.biases))

    def extra_repr(self) -> str:
        return "batch norm" if self.normalize else "bias"

    def statistics(self) -> list[Tensor]:
        return [self.scales, self.rolling_mean, self.rolling_variance] if self.normalize else []

    @property
    def measures_batch(self) -> bool:
        return self.normalize and self.training and not self.frozen

    def folded(self) -> tuple[Tensor | None, Tensor]:
        """The scale and bias that this comes to in inference."""
        if not self.normalize:
            return None, self.biases
        variance = self.rolling_variance
        spread = (variance + self.eps).sqrt() if self.eps_under_root else variance.sqrt() + EPS_BESIDE_ROOT
        scale = self.scales / spread
        return scale, self.biases - self.rolling_mean * scale

    def forward(self, x: Tensor) -> Tensor:
        if not self.measures_batch:
            scale, bias = self.folded()
        elif self.synchronised:
            mean, variance = synchronised_moments(x)
            self.rolling_mean.lerp_(mean.detach(), self.momentum)
            self.rolling_variance.lerp_(variance.detach(), self.momentum)
            scale = self.scales / (variance + self.eps).sqrt()
            bias = self.biases - mean * scale
        else:
            # Darknet's variance divides by n - 1 and torch's by n; these two factors make up the difference.
            ratio = 1 - 1 / require_several(x.numel() // x.shape[1])
            scales = self.scales * math.sqrt(ratio)
            statistics = self.rolling_mean, self.rolling_variance
            if not torch.compiler.is_compiling():
                self.batches += 1
            return F.batch_norm(x, *statistics, scales, self.biases, True, self.momentum, self.eps * ratio)
        dims = (-1, *[1] * (x.dim() - 2))
        return x + bias.view(dims) if scale is None else torch.addcmul(bias.view(dims), x, scale.view(dims))

    def lower(self, g: GraphBuilder, x: Node) -> Node:
        scale, bias = self.folded()
        return g.affine(x, 1.0 if scale is None else scale, bias)
