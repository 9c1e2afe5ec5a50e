"""Finds the maps that are held as bfloat16: those that go from one convolution on AMX to others, and nowhere else."""

from collections.abc import Callable

from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Conv
from darknet.graph.quantization import moves_bytes, rounded_groups
from darknet.runtime.byte_maps import ByteMaps


def find_bfloat16_maps(graph: Graph, byte_maps: ByteMaps, runs_on_amx: Callable[[Node], bool]) -> set[Node]:
    def can_use_them(node: Node) -> bool:
        """Whether the node can read and write bfloat16. Each group's channels must start on a 32-bit word."""
        if not isinstance(node.op, Conv):
            return moves_bytes(node)
        in_words = all(shape.c // node.op.groups % 2 == 0 for shape in (node.shape, node.inputs[0].shape))
        return (node.op.groups == 1 or in_words) and runs_on_amx(node)

    unfit = {*graph.outputs, *byte_maps}
    for node in graph.nodes:
        if not can_use_them(node):
            unfit |= {node, *node.inputs}
    return {node for group in rounded_groups(graph.nodes) if unfit.isdisjoint(group) for node in group}
