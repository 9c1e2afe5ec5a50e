"""Shares out a list's work: among threads that work ahead of the caller, or the processes that torchrun starts."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_ROUND = 32  # results that each process sends at a time


@dataclass(frozen=True)
class Shard:
    """One process's part of the work. `gather` gives rank 0 a value from each process, and the others nothing."""

    rank: int = 0
    count: int = 1
    gather: Callable[[Any], list[Any]] = lambda value: [value]

    def map(self, work: Callable[[Sequence[Item]], Iterator[Result]], items: Sequence[Item]) -> Iterator[Result]:
        """Runs `work`, which gives one result per item, on this process's items. Only rank 0 yields: all results, in
        order.
        """
        own = work(items[self.rank :: self.count])
        if self.count == 1:
            yield from own
            return
        for _ in range(0, len(items), _ROUND * self.count):
            parts = self.gather(list(islice(own, _ROUND)))
            for turn in range(_ROUND):  # the items were dealt out in turn, so this restores their order
                yield from (part[turn] for part in parts if turn < len(part))


ALONE = Shard()


AHEAD = 4


def map_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], pool: ThreadPoolExecutor
) -> Generator[tuple[Item, Result], None, None]:
    """Yields each item with its result, in order, while the pool works ahead. Shuts the pool down at the end."""
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            pending.append((item, pool.submit(work, item)))
            if len(pending) > AHEAD:
                item, result = pending.popleft()
                yield item, result.result()
        for item, result in pending:
            yield item, result.result()
    finally:
        pool.shutdown(cancel_futures=True)
