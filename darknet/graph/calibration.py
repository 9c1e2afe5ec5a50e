"""What values a network's maps take on some pictures, and the 8-bit ranges that suit those best."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from darknet.graph.ir import Graph, Node
from darknet.graph.operations import LEAST_STEP, Quantize
from darknet.graph.passes import prune
from darknet.graph.values import Floats

Run = Callable[[Floats], Sequence[Floats]]  # from a batch to a graph's outputs
Compile = Callable[[Graph], Run]  # for batches of one picture

_SAMPLED_VALUES = 2**17  # of each map of each picture
_KEPT_VALUES = 2**19  # of each map, over all pictures
_BINS = 2**16  # a value's bin is the upper half of its bits, so bins are 0.8% wide at any magnitude
_SHARES_TRIED = np.geomspace(0.03, 1, 100)  # of the lowest and of the highest value


class MapStatistics:
    """A histogram of a map's values, the mean of each channel, and some whole pixels."""

    def __init__(self, channels: int) -> None:
        self.counts = np.zeros(_BINS, np.int64)
        self._sums = np.zeros(channels)
        self._pixels = 0
        self._kept: list[Floats] = []  # every `_kept_step`th of each picture's sample
        self._kept_step = 1

    def add(self, x: Floats, rng: "np.random.Generator") -> None:  # in quotes, since that module is slow to load
        pixels = x.transpose(0, 2, 3, 1).reshape(-1, x.shape[1])
        count = min(max(_SAMPLED_VALUES // x.shape[1], 1), len(pixels))
        sample = pixels.take(rng.choice(len(pixels), count, replace=False), 0)
        self.counts += np.bincount((sample.view(np.uint32) >> 16).ravel(), minlength=_BINS)
        self._sums += sample.sum(0)
        self._pixels += count
        self._kept.append(sample[:: self._kept_step].copy())
        if sum(one.size for one in self._kept) > _KEPT_VALUES and self._kept_step < count:
            self._kept = [one[::2].copy() for one in self._kept]
            self._kept_step *= 2

    @property
    def channel_means(self) -> NDArray[np.float64]:
        return self._sums / self._pixels

    def mean_rounding_errors(self, rounding: Quantize) -> Floats:
        """Each channel's mean error under this rounding. It is not 0 where a channel hardly varies."""
        pixels = np.concatenate(self._kept)
        return (rounding.rounded(pixels) - pixels).mean(0)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._sums).all())


Statistics = dict[Node, MapStatistics]


def collect_statistics(graph: Graph, nodes: Iterable[Node], pictures: Iterable[Floats], compile: Compile) -> Statistics:
    """Runs the graph on each (c, h, w) picture, and gathers the statistics of these nodes' values."""
    statistics = {node: MapStatistics(node.shape.c) for node in nodes}
    run, rng = compile(prune(Graph(graph.nodes, tuple(statistics)))), np.random.default_rng(0)
    for picture in pictures:
        for own, x in zip(statistics.values(), run(picture[None]), strict=True):
            with np.errstate(all="ignore"):
                own.add(x, rng)
    return statistics


def _clipping_errors(values: NDArray[np.float64], counts: NDArray[np.int64], limits: NDArray[np.float64]) -> Floats:
    """For each upper limit, the sum of the squares of what it cuts off."""
    return (np.maximum(values - limits[:, None], 0) ** 2 * counts).sum(1)


def best_range(maps: Sequence[MapStatistics], symmetric: bool) -> Quantize:
    """The rounding with the least squared error over all these maps. A narrower one has finer steps, and clips more."""
    counts = np.sum([one.counts for one in maps], 0)
    counts[[0, _BINS // 2]] = 0  # every range has an exact zero
    bins = np.flatnonzero(counts).astype(np.uint32)
    values, counts = (bins << 16 | 0x8000).view(np.float32).astype(np.float64), counts[bins]
    depths, heights = (-values).max(initial=0) * _SHARES_TRIED, values.max(initial=0) * _SHARES_TRIED
    if symmetric:
        depths = heights = np.maximum(depths, heights)
    steps = (depths[:, None] + heights) / 255
    errors = _clipping_errors(-values, counts, depths)[:, None] + _clipping_errors(values, counts, heights)
    errors += counts.sum() * steps**2 / 12  # the variance of a uniform rounding error
    if symmetric:
        low = high = errors.diagonal().argmin()
    else:
        low, high = np.unravel_index(errors.argmin(), errors.shape)
    step = float(np.float32(steps[low, high].clip(2 * LEAST_STEP, 0.5 / LEAST_STEP)))
    return Quantize(step, 128 if symmetric else min(round(depths[low] / step), 255))
