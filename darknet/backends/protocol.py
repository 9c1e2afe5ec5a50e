"""What a backend offers to the stages of a detector or a classifier. No torch."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from darknet.common.locks import ForkSafeLock
from darknet.common.shape import Shape, Size
from darknet.graph.arrays import Array
from darknet.graph.decoding import Decode
from darknet.graph.ir import Graph
from darknet.graph.stages import Nms, Resize
from darknet.graph.values import Floats, Indices, Pixels

GraphFor = Callable[[Shape], Graph]  # the network graph for an input of that shape; it may raise DarknetError
T = TypeVar("T")
_PROGRAMS_KEPT, _MOST_PROGRAMS = 8, 128
_MOST_VALUES = 2**26  # in the inputs of all kept programs: enough for every letterbox of up to 640 pixels a side
WARM_UP_CALLS = 3  # after so many with one shape, a backend is at full speed: on CUDA, the last one captures a graph


class HeadRows(NamedTuple):
    """Some of the rows that one decoder gives for one picture."""

    decoder: Decode
    rows: Floats


class Thresholds(NamedTuple):
    score: float
    overlap: float  # of NMS; 0 keeps all boxes, as in Darknet
    hierarchy: float = 0.5
    by_class: tuple[float, ...] = ()  # each class's own lowest score, of which `score` is the least


class Selected(NamedTuple):
    """The boxes that NMS has left in one picture, best first, as fractions of the network's input."""

    xywh: Floats
    confidence: Floats
    class_id: Indices
    box_id: Indices


class Outputs:
    """What the network gave for a batch: the input of each decoder, or a classifier's one result.

    These are NumPy arrays. A backend that keeps them elsewhere, or in another form, has a subclass.
    """

    def __init__(
        self, maps: Sequence[Array], decoders: Sequence[Decode], input_size: Size, cells: Sequence[Indices | None] = ()
    ) -> None:
        self.maps = maps
        # For each lazy head, the cells that were computed, counted through the batch.
        self.cells = cells or [None] * len(maps)
        self.decoders = decoders
        self.input_size = input_size

    def arrays(self) -> Sequence[Floats]:
        """The maps, on the host."""
        return self.maps

    def rows(self, thresh: float) -> list[list[HeadRows]]:
        """For each picture and each decoder, the rows that can score above the threshold."""
        by_picture: list[list[HeadRows]] = [[] for _ in self.maps[0]]
        with np.errstate(all="ignore"):
            for op, x, cells in zip(self.decoders, self.arrays(), self.cells, strict=True):
                for picture, heads in enumerate(by_picture):
                    own = cells
                    if cells is not None and len(x) > 1:
                        own = cells[cells // x[0, 0].size == picture] % x[0, 0].size
                    heads.append(HeadRows(op, op.likely_rows(x[picture], self.input_size, thresh, own)))
        return by_picture

    def select(self, picture: int, nms: Nms, thresholds: Thresholds, share: tuple[float, float]) -> Selected | None:
        """Decodes and runs NMS on the device that holds the maps. Returns None to leave both to the host.

        `share` is how much of the input's width and height the picture covers.
        """
        return None


class Backend(Protocol):
    @property
    def description(self) -> str:
        """What runs the network, in words."""

    @property
    def can_share_threads(self) -> bool:
        """Whether two pictures may run side by side, each on half of the CPU's threads."""

    def resize(self, pictures: Sequence[Pixels], op: Resize) -> Array:
        """Resizes pictures into a batch that `forward` takes."""

    def forward(self, batch: Array, thresh: float | None = None) -> Outputs:
        """With a threshold, the maps need be right only at the cells that `rows` reads for it."""


class ProgramCache(Generic[T]):
    """A backend's programs for the latest input shapes: many if those are small. Several threads may use it."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, tuple[T, int]] = {}  # the latest used comes last
        self._lock = ForkSafeLock()

    def __len__(self) -> int:
        return len(self._programs)

    def get(self, key: Hashable, input_values: int, compile_program: Callable[[], T]) -> T:
        with self._lock:
            if key in self._programs:
                self._programs[key] = self._programs.pop(key)
            else:
                self._programs[key] = compile_program(), max(input_values, _MOST_VALUES // _MOST_PROGRAMS)
                while len(self) > _PROGRAMS_KEPT and sum(size for _, size in self._programs.values()) > _MOST_VALUES:
                    del self._programs[next(iter(self._programs))]
            return self._programs[key][0]
