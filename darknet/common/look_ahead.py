"""Works on the next items in other threads, while the caller has this one."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
AHEAD = 4


def map_ahead(
    work: Callable[[T], R], items: Iterable[T], pool: ThreadPoolExecutor
) -> Generator[tuple[T, R], None, None]:
    """Yields each item with its result, in order, while the pool works ahead. Shuts the pool down at the end."""
    pending: deque[tuple[T, Future[R]]] = deque()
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
