"""The per-channel step after a product: a bias, or Darknet's batch normalisation."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet.dialect import Dialect
from darknet.errors import DarknetError
from darknet.graph import ir

_EPS = 1e-5


class Affine(nn.Module):
    rolling_mean: Tensor
    rolling_variance: Tensor

    def __init__(self, channels: int, normalize: bool, dialect: Dialect, momentum: float) -> None:
        super().__init__()
        self.normalize, self.momentum, self.eps_under_root = normalize, momentum, dialect.bn_eps_under_root
        self.frozen = False  # use the rolling statistics in training too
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

    def folded(self) -> tuple[Tensor | None, Tensor]:
        """The scale and bias that this comes to in inference."""
        if not self.normalize:
            return None, self.biases
        variance = self.rolling_variance
        scale = self.scales / ((variance + _EPS).sqrt() if self.eps_under_root else variance.sqrt() + 1e-6)
        return scale, self.biases - self.rolling_mean * scale

    def forward(self, x: Tensor) -> Tensor:
        if self.normalize and self.training and not self.frozen:
            n = x.numel() // x.shape[1]
            if n < 2:
                raise DarknetError(
                    "batch norm cannot train on one value per channel; raise batch or lower subdivisions"
                )
            # Darknet's variance divides by n - 1 and torch's by n; these two factors make up the difference.
            ratio = (n - 1) / n
            scales = self.scales * math.sqrt(ratio)
            statistics = self.rolling_mean, self.rolling_variance
            return F.batch_norm(x, *statistics, scales, self.biases, True, self.momentum, _EPS * ratio)
        scale, bias = self.folded()
        dims = (-1, *[1] * (x.dim() - 2))
        return x + bias.view(dims) if scale is None else torch.addcmul(bias.view(dims), x, scale.view(dims))

    def lower(self, g: ir.Graph, x: ir.Node) -> ir.Node:
        scale, bias = self.folded()
        return g.emit(ir.Affine(scale, bias.detach()), [x])
