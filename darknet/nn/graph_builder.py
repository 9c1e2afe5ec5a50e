"""What a layer's `lower` writes to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from darknet.common.shape import Shape
from darknet.graph import operations as ops
from darknet.graph.composites import ChannelShares, Flatten
from darknet.graph.ir import Graph, Node

HostCopies = dict[Tensor, NDArray[Any]]  # of parameters
_CHANNEL_SHARES = {
    "normalize_channels": ChannelShares("relu"),
    "normalize_channels_softmax": ChannelShares("exp"),
    "normalize_channels_softmax_maxval": ChannelShares("exp_below_max"),
}


class GraphBuilder:
    """Each method appends an operation, unless that would change nothing, and returns the node of its result.

    Weights may be tensors or arrays. Builders that share `host_copies` fetch each parameter from its device once.
    """

    def __init__(self, shape: Shape, host_copies: HostCopies | None = None) -> None:
        self.input = Node(ops.Input(shape))
        self.layer = -1  # given to new nodes
        self._nodes = [self.input]
        self._host_copies = {} if host_copies is None else host_copies

    def finish(self, outputs: Sequence[Node]) -> Graph:
        return Graph(tuple(self._nodes), tuple(outputs))

    def array(self, values: Tensor | NDArray[Any]) -> NDArray[Any]:
        """Weights as the graph holds them. Those of a float32 network on the CPU are not copied."""
        if not isinstance(values, Tensor):
            return values
        if values in self._host_copies:
            return self._host_copies[values]
        array = values.detach().to("cpu", torch.float64 if values.dtype == torch.float64 else torch.float32).numpy()
        if isinstance(values, nn.Parameter):
            self._host_copies[values] = array
        return array

    def emit(self, op: ops.Operation, *inputs: Node) -> Node:
        """Appends any operation of darknet/graph."""
        self._nodes.append(Node(op, inputs, self.layer))
        return self._nodes[-1]

    def conv(
        self,
        x: Node,
        kernel: Tensor | NDArray[Any],
        stride: tuple[int, int] = (1, 1),
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
    ) -> Node:
        return self.emit(ops.Conv(self.array(kernel), stride, padding, dilation, groups), x)

    def affine(self, x: Node, scale: Tensor | float = 1.0, bias: Tensor | float = 0.0) -> Node:
        """scale * x + bias. Each is a number, or a tensor with one value or with one for each channel."""
        scales, biases = (self._per_channel(values, x.shape.c) for values in (scale, bias))
        if (scales == 1).all():
            return self.emit(ops.Affine(None, biases), x) if biases.any() else x
        return self.emit(ops.Affine(scales, biases), x)

    def _per_channel(self, values: Tensor | float, channels: int) -> NDArray[Any]:
        array = self.array(values).ravel() if isinstance(values, Tensor) else np.array([values], np.float32)
        return array.repeat(channels) if len(array) == 1 else array

    def activate(self, x: Node, name: str) -> Node:
        """Applies an activation, given by the name that a cfg uses."""
        if name in _CHANNEL_SHARES:
            return self.emit(_CHANNEL_SHARES[name], x)
        return x if name == "linear" else self.emit(ops.Activate("leaky" if name == "revleaky" else name), x)

    def add(self, x: Node, other: Node) -> Node:
        return self.emit(ops.Add(), x, other)

    def multiply(self, x: Node, factor: Node) -> Node:
        """`factor` has the shape of x, or is one pixel, or one channel."""
        return self.emit(ops.Multiply(), x, factor)

    def concat(self, xs: Sequence[Node]) -> Node:
        return xs[0] if len(xs) == 1 else self.emit(ops.Concat(), *xs)

    def slice(self, x: Node, start: int, channels: int) -> Node:
        return x if channels == x.shape.c else self.emit(ops.Slice(start, channels), x)

    def flatten(self, x: Node) -> Node:
        return x if x.shape.flat else self.emit(Flatten(), x)

    def max_pool(self, x: Node, size: int, stride: tuple[int, int], padding: int) -> Node:
        """`padding` is the total of both sides."""
        return self.emit(ops.MaxPool(size, stride, padding), x)
