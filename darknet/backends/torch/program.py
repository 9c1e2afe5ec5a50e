"""Runs a graph with torch, on any device."""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.graph import ir
from darknet.nn.ops.activations import activate
from darknet.nn.ops.pooling import max_pool

Values = dict[ir.Node, Tensor]


def _convolve(op: ir.Conv, x: Tensor) -> Tensor:
    padding, dilation = (op.padding,) * 2, (op.dilation,) * 2
    if not x.is_cuda:
        return F.conv2d(x, op.kernel, op.bias, op.stride, padding, dilation, op.groups)
    # The form that takes cuDNN's flags per call: try its algorithms, and keep float32 from being rounded to TF32.
    exact = torch.are_deterministic_algorithms_enabled()
    return torch._convolution(
        x, op.kernel, op.bias, op.stride, padding, dilation, False, (0, 0), op.groups, not exact, exact, True, False
    )


def evaluate(node: ir.Node, inputs: list[Tensor]) -> Tensor:
    """One node, whose convolution's scale must have been folded."""
    x = inputs[0]
    match op := node.op:
        case ir.Conv():
            y = activate(op.activation, _convolve(op, x))
            return activate(op.final, y.add_(inputs[1])) if len(inputs) > 1 else y
        case ir.Affine():
            dims = (-1, *[1] * (x.dim() - 2))
            if op.scale is None:
                return x + op.bias.view(dims)
            return torch.addcmul(op.bias.view(dims), x, op.scale.view(dims))
        case ir.Activate():
            return activate(op.name, x)
        case ir.Add():
            return x + inputs[1]
        case ir.Multiply():
            return x * inputs[1]
        case ir.Concat():
            return torch.cat(inputs, 1)
        case ir.Slice():
            return x.narrow(1, op.start, node.shape.c)
        case ir.MaxPool():
            return max_pool(x, op.size, op.stride, op.padding)
        case ir.Mean():
            return x.mean((2, 3), keepdim=True)
        case ir.Upsample():
            return F.interpolate(x, scale_factor=float(op.factor))
        case ir.Call():
            return op.function(*inputs)
    raise TypeError(f"{op} cannot be evaluated")


def _fold(op: ir.Conv, dtype: torch.dtype) -> ir.Conv:
    kernel = op.scaled_kernel().to(dtype).contiguous(memory_format=torch.channels_last)
    bias = None if op.bias is None else op.bias.to(dtype)
    return replace(op, kernel=kernel, scale=None, bias=bias)


class TorchProgram:
    """Channels-last, in `dtype`. Layers that run as calls, and the results, stay in the network's own type.

    `prepared` holds the weights by layer and position in it, and is shared between plans.
    """

    name = "torch"

    def __init__(self, graph: ir.Graph, dtype: torch.dtype, prepared: dict[Any, Any]) -> None:
        self.graph, self._dtype, self._prepared = graph, dtype, prepared
        for node, name in graph.conv_names().items():
            self._prepare(node, cast("ir.Conv", node.op), name)
        self._last_reader = {
            source: node for node in graph.nodes for source in node.inputs if source not in graph.outputs
        }

    def _prepare(self, node: ir.Node, op: ir.Conv, name: tuple[int, int]) -> None:
        if name not in self._prepared:
            self._prepared[name] = _fold(op, self._dtype)
        node.op = self._prepared[name]

    def _evaluate(self, node: ir.Node, inputs: list[Tensor], values: Values) -> Tensor:
        return evaluate(node, inputs)

    def __call__(self, x: Tensor) -> list[Tensor]:
        layout = torch.channels_last if x.dim() == 4 else torch.contiguous_format
        values = {self.graph.input: x.to(self._dtype, memory_format=layout)}
        for node in self.graph.nodes[1:]:
            inputs = [values[source] for source in node.inputs]
            if isinstance(node.op, ir.Call):
                inputs = [one.to(x.dtype, memory_format=torch.contiguous_format, copy=True) for one in inputs]
            else:
                inputs = [one.to(self._dtype) for one in inputs]
            values[node] = self._evaluate(node, inputs, values)
            for source in node.inputs:
                if self._last_reader.get(source) is node:
                    values.pop(source, None)
        return [values[node].to(x.dtype) for node in self.graph.outputs]
