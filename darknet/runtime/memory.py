"""Where each value of a graph lives. Slices are views, and what a concatenation joins is written into it directly."""

from collections.abc import Sequence
from dataclasses import dataclass

from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Activate, Concat, Slice
from darknet.runtime.dtypes import Storage, Storages
from darknet.runtime.library import View, with_slack

ARENA, THRESHOLDS, INPUT = range(3)  # the buffers of a run; the outputs follow


@dataclass(eq=False)
class _Buffer:
    pitch: int  # the floats of a pixel
    floats: int
    base: int = ARENA
    offset: int = 0
    first: int = -1  # the positions of the nodes that first and last touch it
    last: int = -1


def separate_outputs(graph: Graph) -> Graph:
    """Copies each output that cannot have a buffer to itself."""
    nodes, outputs = list(graph.nodes), list[Node]()
    for node in graph.outputs:
        if node is graph.input or isinstance(node.op, Slice) or node in outputs:
            nodes.append(Node(Activate("linear"), (node,), node.layer))
            outputs.append(nodes[-1])
        else:
            outputs.append(node)
    return Graph(tuple(nodes), tuple(outputs))


class Layout:
    """Gives each node a place in a buffer. A chain's nodes run together, so its inner values take no room here."""

    def __init__(
        self,
        graph: Graph,
        batch: int,
        chains: Sequence[Sequence[Node]] = (),
        storages: Storages | None = None,
    ) -> None:
        self._places: dict[Node, tuple[_Buffer, int]] = {}  # a buffer, and the first channel in it
        self._batch = batch
        self._storages = storages or {}
        for base, node in enumerate([graph.input, *graph.outputs], INPUT):
            self._give_buffer(node).base = base
        for node in reversed(graph.nodes):  # outer concatenations first, so that inner ones lie inside them
            if node not in self._places and not isinstance(node.op, Slice):
                self._give_buffer(node)
            if isinstance(node.op, Concat):
                buffer, channel = self._places[node]
                for source in node.inputs:
                    if not isinstance(source.op, Slice):
                        self._places.setdefault(source, (buffer, channel))
                    channel += source.shape.c
        positions = {node: position for position, node in enumerate(graph.nodes)}
        for *inner, last in chains:
            for node in inner:
                positions[node] = positions[last]
                self._places[node][0].floats = 0
        for node, position in positions.items():
            if isinstance(node.op, Slice):
                buffer, channel = self._places[node.inputs[0]]
                self._places[node] = buffer, channel + node.op.start
            for buffer, _ in (self._places[one] for one in (node, *node.inputs)):
                if buffer.first < 0:
                    buffer.first = position
                buffer.last = position
        self.arena_floats = self._fill_arena()

    def values_per_word(self, node: Node) -> int:
        """How many of the node's values fit in 32 bits."""
        return 2 ** self._storages.get(node, Storage()).dtype

    def _give_buffer(self, node: Node) -> _Buffer:
        pitch = -(-node.shape.c // self.values_per_word(node))
        buffer = _Buffer(pitch, self._batch * node.shape.size // node.shape.c * pitch)
        self._places[node] = buffer, 0
        return buffer

    def _fill_arena(self) -> int:
        """Gives each buffer the first gap among those in use when it is first written. Returns the arena's size."""
        buffers = dict.fromkeys(buffer for buffer, _ in self._places.values() if buffer.base == ARENA)
        alive: list[_Buffer] = []
        total = 0
        for buffer in sorted(buffers, key=lambda one: one.first):
            buffer.floats = with_slack(buffer.floats)
            alive = sorted((other for other in alive if other.last >= buffer.first), key=lambda one: one.offset)
            for other in alive:
                if buffer.offset + buffer.floats <= other.offset:
                    break
                buffer.offset = other.offset + other.floats
            alive.append(buffer)
            total = max(total, buffer.offset + buffer.floats)
        return total

    def view(self, node: Node) -> View:
        buffer, channel = self._places[node]
        c, h, w = node.shape
        offset = buffer.offset + channel // self.values_per_word(node)
        return View(buffer.base, offset, h or 1, w or 1, c, buffer.pitch, *self._storages.get(node, Storage()))
