"""A network's layers in figures."""

from dataclasses import dataclass

import torch
from torch import Tensor

from darknet.common.shape import Shape
from darknet.nn.backprop import passes_gradient
from darknet.nn.layers.base import Layer
from darknet.nn.network import Network


@dataclass(frozen=True)
class LayerSummary:
    layer: Layer
    inputs: list[Shape]
    parameters: int
    gradients: int  # the parameters that training changes
    flops: int

    def statistics(self) -> dict[str, float]:
        """The mean, std, min, max and sparsity of the kernels, or else of all parameters. Empty if there are none."""
        arrays = kernels_of(self.layer) or list(self.layer.parameters())
        if not arrays:
            return {}
        values = torch.cat([array.detach().flatten() for array in arrays]).float()
        return {
            "mean": float(values.mean()),
            "std": float(values.std(correction=0)),
            "min": float(values.min()),
            "max": float(values.max()),
            "sparsity": float(1 - values.count_nonzero() / len(values)),
        }


def kernels_of(layer: Layer) -> list[Tensor]:
    """The layer's convolution kernels and weight matrices, without biases and scales."""
    return [p for p in layer.parameters() if p.dim() > 1 and layer.kind not in ("shortcut", "implicit")]


def sparsity(net: Network) -> float:
    """The share of kernel weights that are 0."""
    kernels = {id(kernel): kernel for layer in net.layers for kernel in kernels_of(layer)}.values()
    return sum(int((kernel == 0).sum()) for kernel in kernels) / max(sum(kernel.numel() for kernel in kernels), 1)


def summarise(net: Network) -> list[LayerSummary]:
    """A row for each layer, at the cfg's size.

        flops = sum(row.flops for row in darknet.summarise(net))

    A row has `layer`, `parameters`, `gradients`, `flops` and `statistics()`.
    """
    shapes = net.shapes_for(net.input_shape)
    live = passes_gradient(net.layers, net.options, net.options.max_batches + 1)
    counted: set[int] = set()
    rows = []
    for layer in net.layers:
        own = [p for p in layer.parameters() if id(p) not in counted]  # shared ones count once
        counted.update(map(id, own))
        inputs = [shapes[source] for source in layer.sources]
        learns = live[layer.index] and layer.opt.learning_rate
        parameters = sum(p.numel() for p in own)
        gradients = sum(p.numel() for p in own if p.requires_grad and learns)
        rows.append(LayerSummary(layer, inputs, parameters, gradients, layer.flops(*inputs)))
    return rows
