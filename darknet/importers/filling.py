"""Fills a network's layers from another framework's tensors, and sees that none is missing or left over."""

from collections.abc import Mapping

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.nn.layers.base import Layer

_NORM = {"scales": "weight", "biases": "bias", "rolling_mean": "running_mean", "rolling_variance": "running_var"}


class Filler:
    """Copies a state dict into layers. `left` holds the tensors that are not used yet."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.left = {name: tensor for name, tensor in tensors.items() if not name.endswith("num_batches_tracked")}

    def _copy(self, target: Tensor, name: str) -> None:
        source = self.left.pop(name, None)
        verdict = "so this is not a network that can be imported"
        if source is None:
            raise DarknetError(f"the tensor {name} is missing, {verdict}")
        if source.shape != target.shape:
            shapes = f"{tuple(source.shape)}, not {tuple(target.shape)}"
            raise DarknetError(f"the tensor {name} has the shape {shapes}, {verdict}")
        if not source.isfinite().all():
            raise DarknetError(f"the tensor {name} holds NaN or infinite values; use an earlier checkpoint")
        target.copy_(source)

    @torch.no_grad()
    def fill(self, layer: Layer, product: str, norm: str) -> None:
        """Fills a layer from the convolution or linear module named `product`, and the batch norm named `norm`.

        `norm` is not read if the layer has no batch norm.
        """
        own = layer.state_dict(keep_vars=True)
        self._copy(own["weights"], f"{product}.weight")
        if "affine.scales" not in own:
            self._copy(own["affine.biases"], f"{product}.bias")
            return
        for ours, theirs in _NORM.items():
            self._copy(own[f"affine.{ours}"], f"{norm}.{theirs}")

    def finish(self) -> None:
        """Raises DarknetError if a tensor was not used."""
        if self.left:
            raise DarknetError(f"the tensor {next(iter(self.left))} belongs to a variant that cannot be imported")
