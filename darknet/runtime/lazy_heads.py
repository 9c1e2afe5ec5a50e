"""The pass that scores a head's cells first, and computes the rest of the head only where a score passes the threshold.

An anchor head's last convolution is lazy, once a copy of its objectness filters has picked the cells. An anchor-free
head's whole box branch is lazy: each convolution runs at the cells whose results the next one's windows cover.
So is the branch for masks, keypoints or angles. kernels/sparse.h runs them, and falls back on the dense call where
the cells are many.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from darknet.common.shape import Shape
from darknet.graph.decoding import Decode
from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Concat, Conv, Int8Conv, Operation, Quantize
from darknet.graph.passes import graph_of
from darknet.graph.task_decoding import DecodeTask
from darknet.graph.values import Floats, Indices

_MARGIN = 0.02  # in half precision, the copy of the objectness filters rounds otherwise than the original


@dataclass(frozen=True, eq=False)
class BestChannel(Operation):
    """Each pixel's highest value."""

    def output_shape(self, *inputs: Shape) -> Shape:
        return inputs[0]._replace(c=1)


@dataclass(frozen=True, eq=False)
class Candidates(Operation):
    """The cells within `reach` of a score that passes the run's threshold: as 32-bit words, their count and numbers."""

    head: int
    takes_logits: bool
    reach: int = 0

    def output_shape(self, *inputs: Shape) -> Shape:
        return Shape(1 + inputs[0].size)


@lru_cache(16)
def raw_thresholds(thresh: float) -> Floats:
    """A threshold for probabilities and one for logits. They are a little lower, so that no rounding loses a cell."""
    lower = max(thresh * (1 - _MARGIN), 0)
    with np.errstate(divide="ignore"):
        return np.array([lower, np.log(lower / (1 - lower))], np.float32)


def listed_cells(words: Floats) -> Indices:
    """From the value of a Candidates node. They are counted through the batch."""
    numbers = words.reshape(-1).view(np.int32)
    return numbers[1 : 1 + numbers[0]].astype(np.int64)


class SparseConv(Conv):
    """Its second input is no residual, but the Candidates at which its result is needed."""

    def output_shape(self, *inputs: Shape) -> Shape:
        return super().output_shape(inputs[0])


class SparseInt8Conv(SparseConv, Int8Conv):
    pass


def _can_be_sparse(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Conv) or len(node.inputs) > 1:
        return False
    return op.groups == 1 and op.stride == (1, 1) and 2 * op.padding == (op.kernel.shape[2] - 1) * op.dilation


def _sparse_branch(node: Node, cells: Node, readers: Counter[Node]) -> Node:
    """The node, computed only at these cells; and likewise all the convolutions before it that serve it alone."""
    op, source = node.op, node.inputs[0]
    before = source.inputs[0] if isinstance(source.op, Quantize) else source
    if readers[source] == readers[before] == 1 and _can_be_sparse(before):
        assert isinstance(op, Conv)
        assert isinstance(cells.op, Candidates)
        wider = Node(replace(cells.op, reach=cells.op.reach + op.padding), cells.inputs, cells.layer)
        sparse = _sparse_branch(before, wider if op.padding else cells, readers)
        source = sparse if before is source else Node(source.op, (sparse,), source.layer)
    return _sparse(node, source, cells)


def _sparse(node: Node, source: Node, cells: Node) -> Node:
    kind = SparseInt8Conv if isinstance(node.op, Int8Conv) else SparseConv
    return Node(kind(**vars(node.op)), (source, cells), node.layer)


def _only_filters(node: Node, filters: range, layer: int) -> Node:
    op, chosen = node.op, list(filters)
    assert isinstance(op, Conv)
    scale, bias = (None if values is None else values[chosen] for values in (op.scale, op.bias))
    return Node(replace(op, kernel=op.kernel[chosen], scale=scale, bias=bias), node.inputs, layer)


def _lazy_head(node: Node, decoder: Decode, head: int, readers: Counter[Node]) -> tuple[Node, Node] | None:
    """A new node for the decoder's input, and its Candidates. None if nothing of it can be lazy."""
    if isinstance(decoder, DecodeTask) and isinstance(node.op, Concat) and len(node.inputs) == 2 and readers[node] == 1:
        own, branch = node.inputs
        if own.shape != decoder.head_shape(node.shape) or not (lazy := _lazy_head(own, decoder.head, head, readers)):
            return None
        branch = _sparse_branch(branch, lazy[1], readers) if readers[branch] == 1 and _can_be_sparse(branch) else branch
        return Node(node.op, (lazy[0], branch), node.layer), lazy[1]
    if readers[node] > 1 or (deciding := decoder.deciding_channels(node.shape)) is None:
        return None

    def candidates(scores: Node) -> Node:
        return Node(Candidates(head, decoder.takes_logits), (Node(BestChannel(), (scores,), node.layer),), node.layer)

    if _can_be_sparse(node) and 2 * len(deciding) < node.shape.c:
        # No layer has this number, so the weights get a key of their own.
        cells = candidates(_only_filters(node, deciding, layer=-2 - head))
        return _sparse(node, node.inputs[0], cells), cells
    if isinstance(node.op, Concat) and len(node.inputs) == 2:
        rest, scores = node.inputs
        if deciding == range(rest.shape.c, node.shape.c) and readers[rest] == 1 and _can_be_sparse(rest):
            cells = candidates(scores)
            return Node(node.op, (_sparse_branch(rest, cells, readers), scores), node.layer), cells
    return None


def with_lazy_heads(graph: Graph, decoders: Sequence[Decode]) -> Graph:
    """For a graph that ends at these decoders' inputs. Each lazy head's Candidates become a further output."""
    maps, lists, readers = list(graph.outputs), [], graph.readers()
    for head, decoder in enumerate(decoders):
        if lazy := _lazy_head(maps[head], decoder, head, readers):
            maps[head] = lazy[0]
            lists.append(lazy[1])
    return graph_of([*graph.nodes, *maps], [*maps, *lists])
