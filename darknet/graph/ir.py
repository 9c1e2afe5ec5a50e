"""The operations of the graph. Values are (batch, c, h, w), or (batch, n) when flat; shapes leave out the batch."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from torch import Tensor

from darknet.common.shape import Shape, slide


@dataclass(frozen=True, eq=False)
class Input:
    pass


@dataclass(frozen=True, eq=False)
class Conv:
    """final(activation(scale * conv(x) + bias) + residual), where the residual is an optional second input.

    The scale stays apart from the kernel, so that a backend folds it while it packs and no third copy is made.
    """

    kernel: Tensor
    stride: tuple[int, int] = (1, 1)
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    scale: Tensor | None = None
    bias: Tensor | None = None
    activation: str = "linear"
    final: str = "linear"

    def scaled_kernel(self) -> Tensor:
        return self.kernel if self.scale is None else self.kernel * self.scale.view(-1, 1, 1, 1)


@dataclass(frozen=True, eq=False)
class Affine:
    """scale * x + bias, per channel."""

    scale: Tensor | None
    bias: Tensor


@dataclass(frozen=True, eq=False)
class Activate:
    name: str


@dataclass(frozen=True, eq=False)
class Add:
    pass


@dataclass(frozen=True, eq=False)
class Multiply:
    """The second input has the first one's shape, or is c x 1 x 1."""


@dataclass(frozen=True, eq=False)
class Concat:
    pass


@dataclass(frozen=True, eq=False)
class Slice:
    """The channels from `start` on, as many as the node's shape has."""

    start: int


@dataclass(frozen=True, eq=False)
class MaxPool:
    size: int
    stride: tuple[int, int]
    padding: int  # the total of both sides


@dataclass(frozen=True, eq=False)
class Mean:
    """Over height and width."""


@dataclass(frozen=True, eq=False)
class Upsample:
    factor: int


@dataclass(frozen=True, eq=False)
class Call:
    """Plain torch, for what the other operations cannot say."""

    function: Callable[..., Tensor]
    replayable: bool = False  # whether a CUDA graph may hold it
    name: str = "layer"  # for a backend without torch: the node's layer as a whole, "signs" or "flatten"


Op = Input | Conv | Affine | Activate | Add | Multiply | Concat | Slice | MaxPool | Mean | Upsample | Call


@dataclass(eq=False)
class Node:
    op: Op
    inputs: tuple[Node, ...]
    shape: Shape
    layer: int  # the cfg layer it comes from


class Graph:
    """Nodes in running order. The methods append a node and return it."""

    def __init__(self, shape: Shape) -> None:
        self.input = Node(Input(), (), shape, -1)
        self.nodes = [self.input]
        self.outputs: list[Node] = []
        self.layer = -1  # given to new nodes

    def emit(self, op: Op, inputs: Sequence[Node], shape: Shape | None = None) -> Node:
        self.nodes.append(Node(op, tuple(inputs), shape or inputs[0].shape, self.layer))
        return self.nodes[-1]

    def conv(
        self,
        x: Node,
        kernel: Tensor,
        stride: tuple[int, int] = (1, 1),
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
    ) -> Node:
        shape = slide(x.shape, len(kernel), (kernel.shape[2] - 1) * dilation + 1, stride, 2 * padding)
        return self.emit(Conv(kernel.detach(), stride, padding, dilation, groups), [x], shape)

    def activate(self, x: Node, name: str) -> Node:
        return x if name == "linear" else self.emit(Activate(name), [x])

    def concat(self, xs: Sequence[Node]) -> Node:
        if len(xs) == 1:
            return xs[0]
        return self.emit(Concat(), xs, xs[0].shape._replace(c=sum(x.shape.c for x in xs)))

    def slice(self, x: Node, start: int, channels: int) -> Node:
        return x if channels == x.shape.c else self.emit(Slice(start), [x], x.shape._replace(c=channels))

    def max_pool(self, x: Node, size: int, stride: tuple[int, int], padding: int) -> Node:
        return self.emit(MaxPool(size, stride, padding), [x], slide(x.shape, x.shape.c, size, stride, padding))

    def conv_names(self) -> dict[Node, tuple[int, int]]:
        """Each convolution's layer and its position in that layer, which are the same at every input size."""
        counts: defaultdict[int, Iterator[int]] = defaultdict(count)
        return {node: (node.layer, next(counts[node.layer])) for node in self.nodes if isinstance(node.op, Conv)}

    def readers(self) -> Counter[Node]:
        """How often each node is read, an output counting once."""
        counts = Counter(self.outputs)
        for node in self.nodes:
            counts.update(node.inputs)
        return counts
