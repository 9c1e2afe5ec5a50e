"""Passes: functions from a graph to a new one that computes the same, more cheaply."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Activate, Add, Affine, Concat, Conv, MaxPool, Upsample

Inputs = tuple[Node, ...]


def prune(graph: Graph) -> Graph:
    """Drops the nodes that no output needs."""
    needed = {graph.input, *graph.outputs}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.inputs)
    return Graph(tuple(node for node in graph.nodes if node in needed), graph.outputs)


def graph_of(nodes: Iterable[Node], outputs: Sequence[Node]) -> Graph:
    """The graph that runs the needed nodes in this order, each after any of its inputs that are not listed."""
    ordered: dict[Node, None] = {}

    def append(node: Node) -> None:
        if node not in ordered:
            for source in node.inputs:
                append(source)
            ordered[node] = None

    for node in nodes:
        append(node)
    return prune(Graph(tuple(ordered), tuple(outputs)))


def rewrite(graph: Graph, replacement: Callable[[Node, Inputs], Node | None]) -> Graph:
    """Builds the graph anew, node by node.

    `replacement` gets each old node and its new inputs. It returns None to keep the operation, or else the node that
    takes its place, which may stand on further new ones.
    """
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        inputs = tuple(new[source] for source in node.inputs)
        new[node] = replacement(node, inputs) or Node(node.op, inputs, node.layer)
    return graph_of(new.values(), [new[node] for node in graph.outputs])


def _fold_affine(conv: Conv, affine: Affine) -> Conv:
    scale, bias = affine.scale, affine.bias
    if conv.bias is not None:
        bias = bias + (conv.bias if scale is None else conv.bias * scale)
    if conv.scale is not None:
        scale = conv.scale if scale is None else conv.scale * scale
    return replace(conv, scale=scale, bias=bias)


def _fused(source: Node, reader: Node) -> Conv | None:
    """One convolution that does the work of both, if there is one."""
    conv = source.op
    if not isinstance(conv, Conv):
        return None
    has_residual = len(source.inputs) > 1
    is_bare = conv.activation == "linear" and not has_residual
    match reader.op:
        case Affine() if is_bare:
            return _fold_affine(conv, reader.op)
        case Activate(name) if is_bare:
            return replace(conv, activation=name)
        case Activate(name) if has_residual and conv.final == "linear":
            return replace(conv, final=name)
        case Add() if not has_residual:
            return conv
    return None


def fuse_into_convs(graph: Graph) -> Graph:
    """Folds an affine, an activation or a residual sum into the convolution before it, if nothing else reads that."""
    readers = graph.readers()

    def fuse(node: Node, inputs: Inputs) -> Node | None:
        for old_source, source in zip(node.inputs, inputs, strict=True):
            if readers[old_source] == 1 and (conv := _fused(source, node)):
                others = tuple(other for other in inputs if other is not source)
                return Node(conv, source.inputs + others, source.layer)
        return None

    return rewrite(graph, fuse)


def split_convs(graph: Graph) -> Graph:
    """Takes the activations and the residual out of each convolution again."""

    def activated(x: Node, name: str) -> Node:
        return x if name == "linear" else Node(Activate(name), (x,), x.layer)

    def split(node: Node, inputs: Inputs) -> Node | None:
        if not isinstance(op := node.op, Conv):
            return None
        y = activated(Node(replace(op, activation="linear", final="linear"), inputs[:1], node.layer), op.activation)
        return activated(Node(Add(), (y, inputs[1]), node.layer), op.final) if len(inputs) > 1 else y

    return rewrite(graph, split)


def chain_pools(graph: Graph) -> Graph:
    """Size-keeping pools of one source build on each other: a 9 x 9 maximum is a 5 x 5 one of a 5 x 5 one."""
    latest: dict[Node, tuple[Node, int]] = {}  # for each source, its largest pool so far and that one's size

    def chain(node: Node, inputs: Inputs) -> Node | None:
        op = node.op
        if not (isinstance(op, MaxPool) and op.stride == (1, 1) and op.size % 2 and op.padding == op.size - 1):
            return None
        (source,) = inputs
        smaller, size = latest.get(source, (source, 1))
        if size >= op.size:
            return None
        chained = Node(MaxPool(op.size - size + 1, (1, 1), op.size - size), (smaller,), node.layer)
        latest[source] = chained, op.size
        return chained

    return rewrite(graph, chain)


def optimise(graph: Graph) -> Graph:
    """Runs all the passes that inference uses."""
    return chain_pools(fuse_into_convs(prune(graph)))


def _is_bare_pointwise(node: Node) -> bool:
    op = node.op
    if type(op) is not Conv or len(node.inputs) > 1:
        return False
    return op.kernel.shape[2] == 1 and op.stride == (1, 1) and op.padding == 0 and op.groups == 1


def convolve_before_upsampling(graph: Graph) -> Graph:
    """Where only 1 x 1 convolutions read an upsampled map and a second one, the first is convolved while it is small.

    That share of the sums is then upsampled, and is added before the activation.
    """
    otherwise_read = {
        *graph.outputs,
        *(source for node in graph.nodes if not _is_bare_pointwise(node) for source in node.inputs),
    }

    def split(node: Node, inputs: Inputs) -> Node | None:
        if not _is_bare_pointwise(node) or node.inputs[0] in otherwise_read or not isinstance(inputs[0].op, Concat):
            return None
        op, (enlarged, *others) = node.op, inputs[0].inputs
        assert isinstance(op, Conv)
        if not isinstance(enlarged.op, Upsample) or len(others) != 1 or 2 * len(op.kernel) > enlarged.shape.c:
            return None
        first, second = np.split(op.kernel, [enlarged.shape.c], 1)
        small = Node(Conv(first, scale=op.scale), enlarged.inputs, node.layer)
        rest = replace(op, kernel=second, activation="linear", final=op.activation)
        return Node(rest, (others[0], Node(enlarged.op, (small,), node.layer)), node.layer)

    return rewrite(graph, split)
