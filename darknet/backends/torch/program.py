"""Runs a graph from a map to maps with torch, on any device."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.graph import operations as ops
from darknet.graph.composites import Composite
from darknet.graph.ir import Graph, Node
from darknet.nn.ops.activations import activate
from darknet.nn.ops.arrays import TORCH
from darknet.nn.ops.windows import average_pool, convolve, max_pool

PreparedWeights = dict[Hashable, Any]  # shared between the programs of one network
RunLayer = Callable[[int, Sequence[Tensor]], Tensor]  # from a layer's index and its inputs, for a LayerCall


def _convolve(op: ops.Conv, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    window = (kernel.shape[2] - 1) * op.dilation + 1
    if not x.is_cuda and (op.padding >= window or x.shape[3] < window + op.stride[1]):
        # oneDNN's channels-last kernels crash, or miscount, on a wide padding or a very narrow map.
        x, kernel = (one.clone(memory_format=torch.contiguous_format) for one in (x, kernel))
    return convolve(x, kernel, bias, op.stride, op.padding, op.dilation, op.groups)


class TorchProgram:
    """Runs a graph channels-last, in `dtype`. Composites, called layers and the results keep the input's type."""

    def __init__(
        self,
        graph: Graph,
        device: torch.device,
        dtype: torch.dtype,
        prepared: PreparedWeights,
        run_layer: RunLayer | None = None,
    ) -> None:
        self.graph = graph
        self._device = device
        self._dtype = dtype
        self._run_layer = run_layer
        self._weights: dict[Node, Any] = {}
        for node, key in graph.weight_keys().items():
            assert isinstance(node.op, ops.Conv)
            if key not in prepared:
                prepared[key] = self._prepare(node.op)
            self._weights[node] = prepared[key]
        self._last_reader = {
            source: node for node in graph.nodes for source in node.inputs if source not in graph.outputs
        }

    def _prepare(self, op: ops.Conv) -> tuple[Tensor, Tensor | None]:
        with torch.inference_mode(False):
            kernel = torch.tensor(op.scaled_kernel(), dtype=self._dtype, device=self._device)
            bias = None if op.bias is None else torch.tensor(op.bias, dtype=self._dtype, device=self._device)
            return kernel.contiguous(memory_format=torch.channels_last), bias

    def _evaluate(self, node: Node, inputs: list[Tensor]) -> Tensor:
        x = inputs[0]
        match op := node.op:
            case ops.Conv():
                y = activate(op.activation, _convolve(op, x, *self._weights[node]))
                return activate(op.final, y.add_(inputs[1])) if len(inputs) > 1 else y
            case ops.ConvTranspose():
                down, across = (op.stride if side > 1 else 1 for side in x.shape[2:])  # an unused one crashes oneDNN
                return convolve(x, TORCH.constant(op.kernel, x), None, (down, across), op.padding, transposed=True)
            case ops.Affine():
                dims = (-1, *[1] * (x.dim() - 2))
                bias = TORCH.constant(op.bias, x).view(dims)
                return x + bias if op.scale is None else torch.addcmul(bias, x, TORCH.constant(op.scale, x).view(dims))
            case ops.Activate():
                return activate(op.name, x)
            case ops.Quantize():
                return op.rounded(x)
            case ops.Add():
                return x + inputs[1]
            case ops.Multiply():
                return x * inputs[1]
            case ops.Concat():
                return torch.cat(inputs, 1)
            case ops.Slice():
                return x.narrow(1, op.start, op.channels)
            case ops.MaxPool():
                return max_pool(x, op.size, op.stride, op.padding)
            case ops.AveragePool():
                return average_pool(x, op.size, op.stride, op.padding)
            case ops.Mean():
                return x.mean((2, 3), keepdim=True)
            case ops.Upsample():
                return F.interpolate(x, scale_factor=float(op.factor))
            case Composite():
                return op.compute(TORCH, inputs, [source.shape for source in node.inputs])
            case ops.LayerCall() if self._run_layer:
                return self._run_layer(node.layer, inputs)
        raise TypeError(f"{node} cannot be evaluated")

    def __call__(self, x: Tensor) -> list[Tensor]:
        layout = torch.channels_last if x.dim() == 4 else torch.contiguous_format
        values = {self.graph.input: x.to(self._dtype, memory_format=layout)}
        for node in self.graph.nodes[1:]:
            dtype = x.dtype if isinstance(node.op, Composite | ops.LayerCall | ops.Quantize) else self._dtype
            values[node] = self._evaluate(node, [values[source].to(dtype) for source in node.inputs])
            for source in node.inputs:
                if self._last_reader.get(source) is node:
                    values.pop(source, None)
        return [values[node].to(x.dtype) for node in self.graph.outputs]
