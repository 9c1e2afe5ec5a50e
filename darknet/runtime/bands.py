"""Finds chains of nodes that run better together, a band of rows at a time. kernels/bands.h runs them."""

from collections.abc import Callable, Sequence

from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Conv
from darknet.runtime.inputs import Interleave
from darknet.runtime.library import NO_VIEW, KernelCall, Kind, Limit, with_slack

_LEAST_MAP_FLOATS = 60_000  # per thread; a smaller map stays in the second-level cache anyway
# Around a grouped convolution, even a small map gains: it no longer travels between the cores, which is slow where they
# share no cache.
_LEAST_GROUPED_MAP_FLOATS = 4000
_LEAST_ROWS = 10  # for each border between two threads' shares, since both make the rows there
_MOST_WEIGHTS = 60_000  # of a chain, as they all pass through the cache for each band
_BAND_FLOATS = 60_000  # of all the inner maps together
_BANDS_PER_THREAD = 2

Chain = list[Node]


def _weight_count(chain: Chain) -> int:
    return sum(node.op.kernel.size for node in chain if isinstance(node.op, Conv))


def _waits_for_memory(chain: Chain) -> bool:
    """Whether the chain has a grouped convolution. Dense ones are bound by arithmetic, and gain nothing from bands."""
    return any(isinstance(node.op, Conv) and node.op.groups > 1 for node in chain)


def _gaining_part(chain: Chain) -> Chain:
    if _waits_for_memory(chain):
        return chain
    return chain[:2] if isinstance(chain[0].op, Interleave) else []


def find_chains(graph: Graph, batch: int, threads: int, works_by_rows: Callable[[Node], bool]) -> list[Chain]:
    """Finds runs of consecutive nodes in which each is the only reader of the one before, and that one is large."""
    readers = graph.readers()

    def can_extend(chain: Chain, node: Node) -> bool:
        last = chain[-1]
        least_floats = _LEAST_GROUPED_MAP_FLOATS if _waits_for_memory([last, node]) else _LEAST_MAP_FLOATS
        return (
            node.inputs[:1] == (last,)
            and readers[last] == 1
            and len(chain) < Limit.LONGEST_CHAIN
            and batch * last.shape.size >= least_floats * threads
            and batch * node.shape.h >= _LEAST_ROWS * max(threads - 1, 1)
            and _weight_count([*chain, node]) <= _MOST_WEIGHTS
            and works_by_rows(last)
            and works_by_rows(node)
        )

    chains: list[Chain] = []
    for node in graph.nodes:
        if chains and can_extend(chains[-1], node):
            chains[-1].append(node)
        else:
            chains.append([node])
    return [part for part in map(_gaining_part, chains) if len(part) > 1]


def _band_floats(calls: Sequence[KernelCall], rows: int) -> list[int]:
    """The room for each inner map, where a band has this many rows of the last map."""
    sizes = []
    for call in reversed(calls[1:]):
        rows = min((rows - 1) * call.stride_y + (call.size - 1) * call.dilation + 1, call.x.h)
        sizes.append(with_slack(rows * call.x.w * call.x.pitch))
    return sizes[::-1]


def lay_out_bands(calls: Sequence[KernelCall], scratch_floats: int, threads: int) -> tuple[KernelCall, int]:
    """The call that runs a chain's calls, and the scratch that it needs: their own, and then the inner maps."""
    first, last = calls[0], calls[-1]
    rows = min(max(last.batch * last.y.h // (threads * _BANDS_PER_THREAD), 1), last.y.h)
    while rows > 1 and sum(_band_floats(calls, rows)) > _BAND_FLOATS:
        rows -= 1
    for call, floats in zip(calls, _band_floats(calls, rows), strict=False):
        call.y.base, call.y.offset = NO_VIEW.base, scratch_floats
        scratch_floats += floats
    return KernelCall(Kind.BANDS, last.batch, first.x, last.y, NO_VIEW, block=rows, span=len(calls)), scratch_floats
