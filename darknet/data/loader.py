"""Makes batches in worker processes. A batch depends on the seed and its number alone, not on who makes it."""

import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from darknet.data.pictures import Pixels, read_listed
from darknet.errors import DarknetError, warn
from darknet.formats.picture_list import Listed

Batch = tuple[NDArray[Any], NDArray[Any]]
_TRIES = 100


class _Sample(Protocol):
    @property
    def picture(self) -> Listed: ...


S = TypeVar("S", bound=_Sample)


def draw_sample(samples: Sequence[S], rng: np.random.Generator) -> tuple[Pixels, S]:
    """A random picture, with replacement as in Darknet. One that fails to decode does not end a long run."""
    for _ in range(_TRIES):
        sample = samples[int(rng.integers(len(samples)))]
        if not isinstance(pixels := read_listed(sample.picture), DarknetError):
            return pixels, sample
        warn(f"skipped: {pixels}")
    raise DarknetError(f"{_TRIES} pictures in a row could not be read; the last was {pixels}")


class _Batches(Dataset[Batch | DarknetError]):
    def __init__(self, make: Callable[[int], Batch]) -> None:
        self._make = make

    def __getitem__(self, iteration: int) -> Batch | DarknetError:
        try:
            return self._make(iteration)
        except DarknetError as error:  # raised here, it would reach the user wrapped in a traceback
            return error


def _as_is(batch: Any) -> Any:
    """Arrays travel through a pipe. Tensors would need shared memory, of which containers have little."""
    return batch


def _start_worker(_: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group; the main process decides how a run ends
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(0)


def load_batches(make: Callable[[int], Batch], iterations: range, workers: int) -> Iterator[Batch]:
    loader = DataLoader(
        _Batches(make),
        batch_size=None,
        sampler=iterations,
        num_workers=workers,
        collate_fn=_as_is,
        worker_init_fn=_start_worker,
    )
    for batch in loader:
        if isinstance(batch, DarknetError):
            raise batch
        yield batch
