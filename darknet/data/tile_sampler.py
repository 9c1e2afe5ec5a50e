"""Training on windows of large pictures, at the scale at which tiled inference sees them."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.boxes import tile_edges
from darknet.common.errors import DarknetError
from darknet.common.objects import Objects
from darknet.common.shape import Size
from darknet.data.box_set import Labelled
from darknet.data.sampler import DrawSample, Sampler
from darknet.graph.stages import Resize
from darknet.media.pictures import Pixels, size_of_picture

_GROUP, _GROUP_BYTES = 64, 2**29  # the most pictures that are in use at a time
_LEAST_SHARE = 0.1  # of a cut box that is kept
_ON_OBJECTS = 0.5  # the share of a mosaic's other windows that are placed on an object, since many are empty
_LARGE = 0.5  # of a tile: a picture with a larger object is also trained on whole, as inference also sees it
_WHOLE = np.array([np.nan, np.nan])


def window_centres(sample: Labelled, size: Size, resize: Resize) -> NDArray[np.float64]:
    """The centres of one epoch's windows, which cover the picture about once.

    They are (windows, 2), as fractions of the picture. A row of NaN stands for the whole picture.
    """
    if not resize.is_tiled(size):
        return _WHOLE[None]
    tile = np.array(resize.tile_size)
    counts = np.ceil(size / tile).astype(int)
    cells = tile_edges((int(counts[0]), int(counts[1])), (1, 1), overlap=0)
    centres = (cells[:, :2] + 0.5) / counts
    has_large = (sample.objects.sides * size > _LARGE * tile).any()
    return np.concatenate([centres, _WHOLE[None]]) if has_large else centres


def _objects_in(objects: Objects, low: NDArray[np.float64], sides: NDArray[np.float64]) -> Objects:
    """From fractions of the picture to fractions of the window with corner `low` and these `sides`.

    Objects are clipped to the window, and dropped if little of them is left.
    """
    whole = objects.transformed(1 / sides, -low / sides)
    visible = whole.clipped(0, 0, 1, 1)
    return visible[visible.sides.prod(1) > _LEAST_SHARE * whole.sides.prod(1)]


@lru_cache(2)
def _epoch(counts: tuple[int, ...], group_size: int, seed: int, epoch: int) -> list[tuple[int, int, list[int]]]:
    """Lists an epoch's rows as (picture, window of that picture, the pictures of its group)."""
    rng = np.random.default_rng([seed, epoch, 2])
    rows = []
    for group in np.array_split(rng.permutation(len(counts)), -(-len(counts) // group_size)):
        members = group.tolist()
        windows = [(picture, window, members) for picture in members for window in range(counts[picture])]
        rows += [windows[index] for index in rng.permutation(len(windows))]
    return rows


class TileSampler(Sampler[Labelled]):
    """Draws windows of large pictures. An epoch takes the pictures in groups, and shuffles each group's windows.

    So a loader decodes a picture once an epoch, even if the cache has no room for it. `resize` has the largest input.
    """

    def __init__(
        self,
        samples: Sequence[Labelled],
        sizes: Sequence[Size],
        resize: Resize,
        seed: int,
        prepare_window: Callable[[Pixels], Pixels] | None,
    ) -> None:
        super().__init__(samples, resize, seed, shuffle=True, prepare=self._shrunk)
        self._prepare_window, self._sizes = prepare_window, sizes
        self._scale = min(max(resize.size) / resize.tile, 1)
        self._centres = [window_centres(sample, size, resize) for sample, size in zip(samples, sizes, strict=True)]
        self._counts = tuple(map(len, self._centres))
        most_bytes = max(w * h for w, h in sizes) * self._scale**2 * resize.picture_channels
        self._group_size = int(np.clip(_GROUP_BYTES // most_bytes, 2, _GROUP))
        self._in_use: dict[int, Pixels | DarknetError] = {}  # the latest used comes last

    def _shrunk(self, pixels: Pixels) -> Pixels:
        """Shrinks a picture that is to be tiled as inference shrinks a tile: linearly, without averaging areas."""
        size = size_of_picture(pixels)
        if not self._resize.is_tiled(size):
            return pixels
        return cv2.resize(pixels, [max(round(side * self._scale), 1) for side in size])

    def _picture(self, index: int) -> Pixels | DarknetError:
        """Loads a picture through an LRU cache that holds about one group."""
        pixels = self._in_use.pop(index) if index in self._in_use else self._load(index)
        self._in_use[index] = pixels
        if len(self._in_use) > self._group_size + 1:
            del self._in_use[next(iter(self._in_use))]
        return pixels

    def _window(
        self, pixels: Pixels, index: int, centre: NDArray[np.float64], rng: np.random.Generator
    ) -> tuple[Pixels, Labelled]:
        """Cuts a window that has `centre` at a random place in it. NaN, or an untiled picture, gives all of it."""
        sample = self._samples[index]
        if self._resize.is_tiled(self._sizes[index]) and not np.isnan(centre).any():
            size = np.array(size_of_picture(pixels))
            sides = np.round(np.array(self._resize.tile_size) * self._scale).clip(1, size).astype(int)
            left, top = low = (centre * size - rng.random(2) * sides).clip(0, size - sides).astype(int)
            pixels = pixels[top : top + sides[1], left : left + sides[0]]
            sample = Labelled(sample.picture, _objects_in(sample.objects, low / size, sides / size))
        return self._prepare_window(pixels) if self._prepare_window else pixels, sample

    def _any_centre(self, index: int, rng: np.random.Generator) -> NDArray[np.float64]:
        boxes = self._samples[index].objects
        if len(boxes) and rng.random() < _ON_OBJECTS:
            return rng.choice(boxes.centres).astype(float)
        return rng.choice(self._centres[index])

    @property
    def epoch_size(self) -> int:
        return sum(self._counts)

    def row(self, number: int) -> tuple[DrawSample[Labelled], np.random.Generator]:
        rng = np.random.default_rng([self._seed, number, 3])
        return self.starting_with(number, rng), rng

    def starting_with(self, first: int | None, rng: np.random.Generator) -> DrawSample[Labelled]:
        """Returns a function that draws window `first`, in the epochs' order, and then random ones of its group."""
        epoch, place = divmod(first or 0, self.epoch_size)
        picture, window, group = _epoch(self._counts, self._group_size, self._seed, epoch)[place]
        due = [(picture, self._centres[picture][window])]

        def draw() -> tuple[Pixels, Labelled]:
            for attempt in range(self.tries):
                other = int(rng.integers(len(self._samples)) if attempt else rng.choice(group))
                index, centre = due.pop() if due else (other, self._any_centre(other, rng))
                pixels = self._picture(index)
                if not isinstance(pixels, DarknetError):
                    return self._window(pixels, index, centre, rng)
                self._skip(index, pixels)
            raise DarknetError(f"{self.tries} pictures in a row could not be read; the last was {pixels}")

        return draw
