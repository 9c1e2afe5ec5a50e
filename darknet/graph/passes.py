"""Passes that make a graph cheaper without changing what it computes."""

from dataclasses import replace

from darknet.graph.ir import Activate, Add, Affine, Conv, Graph, MaxPool, Node
from darknet.nn.ops.activations import ELEMENTWISE


def prune(graph: Graph) -> None:
    """Drop the nodes that no output needs."""
    needed = {graph.input, *graph.outputs}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.inputs)
    graph.nodes = [node for node in graph.nodes if node in needed]


def _fold_affine(conv: Conv, source: Node, node: Node) -> Conv | None:
    if not isinstance(node.op, Affine) or conv.activation != "linear" or len(source.inputs) > 1:
        return None
    scale, bias = node.op.scale, node.op.bias
    if conv.bias is not None:
        bias = bias + (conv.bias if scale is None else conv.bias * scale)
    if conv.scale is not None:
        scale = conv.scale if scale is None else conv.scale * scale
    return replace(conv, scale=scale, bias=bias)


def _fuse_activation(conv: Conv, source: Node, node: Node) -> Conv | None:
    if not isinstance(node.op, Activate) or node.op.name not in ELEMENTWISE:
        return None
    if len(source.inputs) == 1:
        return replace(conv, activation=node.op.name) if conv.activation == "linear" else None
    return replace(conv, final=node.op.name) if conv.final == "linear" else None


def _fuse_residual(conv: Conv, source: Node, node: Node) -> Conv | None:
    return conv if isinstance(node.op, Add) and len(source.inputs) == 1 else None


def _fused(source: Node, node: Node) -> Conv | None:
    """One convolution that does the work of both, if there is one."""
    conv = source.op
    if not isinstance(conv, Conv):
        return None
    for fusion in (_fold_affine, _fuse_activation, _fuse_residual):
        if fused := fusion(conv, source, node):
            return fused
    return None


def fuse_into_convs(graph: Graph) -> None:
    """A node that is a convolution's only reader becomes that convolution, with its own work in the store."""
    readers = graph.readers()
    for node in graph.nodes:
        for source in node.inputs:
            if readers[source] == 1 and (conv := _fused(source, node)):
                others = tuple(other for other in node.inputs if other is not source)
                node.op = conv
                node.inputs = source.inputs + others
                node.layer = source.layer
                break
    prune(graph)


def chain_pools(graph: Graph) -> None:
    """Size-keeping pools of one source build on each other: a 9 x 9 maximum is a 5 x 5 one of a 5 x 5 one."""
    latest: dict[Node, tuple[Node, int]] = {}
    for node in graph.nodes:
        op = node.op
        if isinstance(op, MaxPool) and op.stride == (1, 1) and op.size % 2 and op.padding == op.size - 1:
            source = node.inputs[0]
            smaller, size = latest.get(source, (source, 1))
            if size < op.size:
                node.op = MaxPool(op.size - size + 1, (1, 1), op.size - size)
                node.inputs = (smaller,)
                latest[source] = node, op.size


def optimise(graph: Graph) -> Graph:
    prune(graph)
    fuse_into_convs(graph)
    chain_pools(graph)
    return graph
