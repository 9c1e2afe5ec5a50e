"""The types of the values that flow through a graph. A type describes one item of a batch.

Most values are feature maps or flat vectors, whose type is their `Shape`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.shape import Shape

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
Int8s = NDArray[np.int8]
Pixels = NDArray[Any]  # (h, w, 3) bytes, BGR


BOX, OBJECTNESS, CLASSES = slice(0, 4), slice(4, 5), slice(5, None)  # the parts of a row


@dataclass(frozen=True)
class Picture:
    """BGR bytes, of any height and width."""


@dataclass(frozen=True)
class Rows:
    """A detection layer's predictions. A row is cx, cy, w, h as fractions of the input, objectness, and the classes.

    The values of another task than boxes follow.
    """

    count: int
    classes: int
    task: str = "boxes"
    task_values: int = 0


@dataclass(frozen=True)
class Answer:
    """What the user gets: the boxes that NMS has left, or a probability for each class."""

    classes: int


ValueType = Shape | Picture | Rows | Answer
