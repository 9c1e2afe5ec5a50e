"""The torch program, with our own convolutions. One whose result is concatenated writes it straight to its place."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from darknet.backends.cuda.convolution import Convolution
from darknet.backends.torch.program import PreparedWeights, RunLayer, TorchProgram, Values
from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Concat, Conv


def _members(concat: Node) -> list[tuple[Node, int]]:
    """Each input, and the channel at which it starts."""
    return list(zip(concat.inputs, accumulate((node.shape.c for node in concat.inputs), initial=0), strict=False))


def _new_map(node: Node, like: Tensor, dtype: torch.dtype) -> Tensor:
    return like.new_empty(len(like), node.shape.h, node.shape.w, node.shape.c, dtype=dtype).permute(0, 3, 1, 2)


class TritonProgram(TorchProgram):
    name = "Triton kernels"

    def __init__(
        self,
        graph: Graph,
        device: torch.device,
        dtype: torch.dtype,
        prepared: PreparedWeights,
        run_layer: RunLayer | None = None,
    ) -> None:
        super().__init__(graph, device, dtype, prepared, run_layer)
        self._own = {node: own for node, own in self._weights.items() if isinstance(own, Convolution)}
        self._places = {
            member: (node, start)
            for node in graph.nodes
            if isinstance(node.op, Concat) and not node.shape.flat
            for member, start in _members(node)
            if member in self._own
        }

    def _prepare(self, op: Conv) -> Any:
        return Convolution(op, self._device, self._dtype) if Convolution.takes(op) else super()._prepare(op)

    def _output_map(self, node: Node, like: Tensor, values: Values) -> Tensor:
        if node not in self._places:
            return _new_map(node, like, torch.float32 if node in self.graph.outputs else self._dtype)
        concat, start = self._places[node]
        if concat not in values:
            values[concat] = _new_map(concat, like, self._dtype)
        return values[concat].narrow(1, start, node.shape.c)

    def __call__(self, x: Tensor) -> list[Tensor]:
        with torch.cuda.device_of(x):  # Triton launches on the current one
            return super().__call__(x)

    def _evaluate(self, node: Node, inputs: list[Tensor], values: Values) -> Tensor:
        if node in self._own:
            y = self._output_map(node, inputs[0], values)
            self._own[node](y, *inputs)
            return y
        if node not in values:
            return super()._evaluate(node, inputs, values)
        for x, (member, start) in zip(inputs, _members(node), strict=True):  # a concatenation that is partly filled
            if self._places.get(member) != (node, start):
                values[node].narrow(1, start, member.shape.c).copy_(x)
        return values[node]
