"""Splits a list's work among the processes that torchrun starts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_ROUND = 32  # results that each process sends at a time


@dataclass(frozen=True)
class Shard:
    """One process's part. `gather` gives the first process a value from each of them, and the others nothing."""

    rank: int = 0
    count: int = 1
    gather: Callable[[Any], list[Any]] = lambda value: [value]

    def map(self, work: Callable[[Sequence[Item]], Iterator[Result]], items: Sequence[Item]) -> Iterator[Result]:
        """`work` gives one result for each item. The first process gets all the results, in order; the others none."""
        own = work(items[self.rank :: self.count])
        if self.count == 1:
            yield from own
            return
        for _ in range(0, len(items), _ROUND * self.count):
            parts = self.gather(list(islice(own, _ROUND)))
            yield from (part[turn] for turn in range(_ROUND) for part in parts if turn < len(part))


ALONE = Shard()
