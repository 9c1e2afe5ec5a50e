"""Inputs that come channels first, as torch's do. The kernels' maps are all channels last."""

from dataclasses import dataclass

from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Operation
from darknet.graph.passes import rewrite
from darknet.graph.values import Floats


@dataclass(frozen=True, eq=False)
class Interleave(Operation):
    """From one plane for each channel to pixels."""


def as_pixels(x: Floats) -> Floats:
    """A view of a batch with the channels as its last axis."""
    return x.transpose(0, 2, 3, 1) if x.ndim == 4 else x


def is_channels_last(x: Floats) -> bool:
    return as_pixels(x).flags.c_contiguous


def reading_planes(graph: Graph) -> Graph:
    planes = Node(graph.input.op)
    return rewrite(graph, lambda node, _: Node(Interleave(), (planes,)) if node is graph.input else None)
