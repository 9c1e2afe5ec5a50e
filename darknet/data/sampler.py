"""Which pictures a training row is made from. That depends on the seed and the row's number alone."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, warn, with_cases
from darknet.common.limits import is_much_lost
from darknet.common.progress import progress_bar
from darknet.formats.picture_list import Listed
from darknet.graph.stages import Resize
from darknet.media.pictures import Pixels, read_listed, with_channels_for

_CHUNK = 32


class _Sample(Protocol):
    @property
    def picture(self) -> Listed: ...


S = TypeVar("S", bound=_Sample)
DrawSample = Callable[[], tuple[Pixels, S]]


@lru_cache(2)
def _order(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch, 2]).permutation(count)


class Sampler(Generic[S]):
    """Chooses, decodes and caches the pictures of training rows.

    `prepare` is the augmentation's first step, which is the same for every picture, so the cache holds its result.
    """

    tries = 100  # pictures in a row that may fail to decode

    def __init__(
        self,
        samples: Sequence[S],
        resize: Resize,
        seed: int,
        shuffle: bool,
        prepare: Callable[[Pixels], Pixels] | None = None,
    ) -> None:
        self._samples, self._seed, self._shuffle, self._prepare = samples, seed, shuffle, prepare
        self._resize = resize
        self._cached: list[Pixels | DarknetError] = []
        self._damaged: dict[int, str] = {}

    @property
    def picture_count(self) -> int:
        return len(self._samples)

    @property
    def epoch_size(self) -> int:
        return len(self._samples)

    def _load(self, index: int) -> Pixels | DarknetError:
        if index < len(self._cached):
            return self._cached[index]
        pixels = read_listed(self._samples[index].picture, self._resize)
        if isinstance(pixels, DarknetError):
            return pixels
        pixels = with_channels_for(pixels, self._resize)
        return self._prepare(pixels) if self._prepare else pixels

    def fill_cache(self, room: float) -> int:
        """Keep as many decoded pictures as `room` bytes hold, and return their count."""
        with ThreadPoolExecutor() as pool, progress_bar("caching", len(self._samples)) as advance:
            while (start := len(self._cached)) < len(self._samples) and room > 0:
                loaded = list(pool.map(self._load, range(start, min(start + _CHUNK, len(self._samples)))))
                room -= sum(getattr(pixels, "nbytes", 0) for pixels in loaded)
                self._cached += loaded
                advance(len(loaded))
        return len(self._cached)

    def row(self, number: int) -> tuple[DrawSample[S], np.random.Generator]:
        """A source of pictures for the run's row `number`, and that row's random numbers.

        Pictures come at random, as in Darknet; with `shuffle` the first is the next of its epoch.
        """
        rng = np.random.default_rng([self._seed, number, 3])
        epoch, place = divmod(number, self.epoch_size)
        first = int(_order(self.epoch_size, self._seed, epoch)[place]) if self._shuffle else None
        return self.starting_with(first, rng), rng

    def _skip(self, index: int, error: DarknetError) -> None:
        self._damaged[index] = str(error)
        if is_much_lost(len(self._damaged), len(self._samples) - len(self._damaged)):
            fault = f"too many of {len(self._samples)} pictures are damaged; replace or remove them"
            raise DarknetError(with_cases(fault, list(self._damaged.values())))
        warn(f"skipped: {error}")

    def starting_with(self, first: int | None, rng: np.random.Generator) -> DrawSample[S]:
        """Returns a function that draws the item `first`, if given, and then others at random.

        A few pictures that fail to decode are skipped with a warning, so that they do not end a long run.
        """
        due = [] if first is None else [first]
        count = len(self._samples)

        def draw() -> tuple[Pixels, S]:
            for _ in range(self.tries):
                index = due.pop() if due else int(rng.integers(count))
                pixels = self._load(index)
                if not isinstance(pixels, DarknetError):
                    return pixels, self._samples[index]
                self._skip(index, pixels)
            raise DarknetError(f"{self.tries} pictures in a row could not be read; the last was {pixels}")

        return draw
