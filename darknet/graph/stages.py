"""The operations at the two ends of a model's graph: resizing a picture, and NMS or class probabilities."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from darknet.common.choices import Task
from darknet.common.limits import MAX_SIDE, MIN_TILE
from darknet.common.shape import Shape, Size
from darknet.common.value_range import is_value_range
from darknet.graph.arrays import NUMPY, absolute_probabilities
from darknet.graph.class_tree import ClassTree
from darknet.graph.operations import Operation, require, require_sides
from darknet.graph.values import Answer, Floats, Picture, Rows, ValueType

ResizeMode = Literal["stretch", "letterbox", "crop"]
PICTURE_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Resize(Operation):
    """From a picture to the network's input: grey, RGB or RGBA, from 0 to 1.

    Darknet's way is bilinear, with the corners aligned.
    """

    shape: Shape
    mode: ResizeMode = "stretch"
    fill: float = 0.5  # around a letterboxed picture
    as_opencv: bool = False  # it works on bytes, rounds the sizes, and aligns the pixels' centres
    value_range: str = ""  # by which a 16-bit or float picture becomes bytes first
    tile: int = 0  # a larger picture is cut into tiles, whose longer side has this many of its pixels
    stride: int = 0  # unless 0, a letterbox loses as much of its padding as it can, in steps of so many pixels

    def output_type(self, *inputs: ValueType) -> ValueType:
        require(inputs == (Picture(),), "takes a picture")
        require(self.shape.c in PICTURE_CHANNELS, f"gives 1, 3 or 4 channels, not {self.shape.c}")
        require(is_value_range(self.value_range), "has a value range that is not two rising numbers")
        require(not self.tile or MIN_TILE <= self.tile <= MAX_SIDE, "has too small or too large a tile")
        require_sides(self.shape.h, self.shape.w)
        require_sides(self.stride, least=0)
        return self.shape

    @property
    def size(self) -> Size:
        return self.shape.w, self.shape.h

    @property
    def channel_order(self) -> list[int]:
        """For each of the input's channels, the picture's that it comes from."""
        return [2, 1, 0, 3][: self.shape.c] if self.shape.c > 1 else [0]

    @property
    def picture_channels(self) -> int:
        """A grey network is given BGR too."""
        return max(self.shape.c, 3)

    @property
    def tile_size(self) -> Size:
        """In the picture's pixels. A tile has the input's aspect."""
        w, h = (max(round(side * self.tile / max(self.size)), 1) for side in self.size)
        return w, h

    def is_tiled(self, picture: Size) -> bool:
        return bool(self.tile) and (picture[0] > self.tile_size[0] or picture[1] > self.tile_size[1])

    def scaled_size(self, picture: Size) -> tuple[float, float]:
        """The picture's size in the input's pixels, as its objects are seen: whole, or tile by tile."""
        if not self.is_tiled(picture):
            return self.resized_size(picture)
        tile = min(picture[0], self.tile_size[0]), min(picture[1], self.tile_size[1])
        w, h = self.resized_size(tile)
        return picture[0] * w / tile[0], picture[1] * h / tile[1]

    def with_size(self, size: Size) -> "Resize":
        return replace(self, shape=Shape(self.shape.c, size[1], size[0]))

    def resized_size(self, picture: Size) -> Size:
        """The size that the picture is resized to. It lies inside the input, or with "crop" covers it."""
        if self.mode == "stretch":
            return self.size
        (w, h), (input_w, input_h) = picture, self.size
        is_wider = input_w * h < input_h * w
        whole = round if self.as_opencv else int
        if is_wider == (self.mode == "letterbox"):
            return input_w, max(whole(h * input_w / w), 1)
        return max(whole(w * input_h / h), 1), input_h

    def input_size(self, picture: Size) -> Size:
        """The network's input for this picture."""
        if not self.stride or self.mode != "letterbox":
            return self.size
        (w, h), (most_w, most_h) = self.resized_size(picture), self.size
        return w + (most_w - w) % self.stride, h + (most_h - h) % self.stride

    def corner(self, picture: Size) -> tuple[int, int]:
        """Where the resized picture's left and top edges lie in the input. They are negative if it is cropped."""
        (w, h), (input_w, input_h) = self.resized_size(picture), self.input_size(picture)
        return int((input_w - w) / 2), int((input_h - h) / 2)

    def covered_share(self, picture: Size) -> tuple[float, float]:
        """How much of the input's width and height the picture covers."""
        (w, h), (input_w, input_h) = self.resized_size(picture), self.input_size(picture)
        return w / input_w, h / input_h

    def _place(self, picture: Size) -> tuple[Floats, Floats]:
        """The picture's corner and size, as fractions of the input. Darknet takes an odd padding to be even."""
        share = np.array(self.covered_share(picture), np.float32)
        if self.stride:
            return np.array(np.divide(self.corner(picture), self.input_size(picture)), np.float32), share
        return ((1 - share) / 2).astype(np.float32), share

    def boxes_in_picture(self, boxes: Floats, picture: Size) -> Floats:
        """(n, 4) cx, cy, w, h from fractions of the input to fractions of the picture."""
        if self.mode == "stretch":
            return boxes
        corner, share = self._place(picture)
        return np.concatenate([(boxes[:, :2] - corner) / share, boxes[:, 2:] / share], 1)

    def points_in_picture(self, points: Floats, picture: Size) -> Floats:
        """The same for (..., 2) points."""
        corner, share = self._place(picture)
        return (points - corner) / share

    def boxes_in_input(self, boxes: Floats, picture: Size) -> Floats:
        """The inverse of `boxes_in_picture`."""
        corner, share = self._place(picture)
        return np.concatenate([boxes[:, :2] * share + corner, boxes[:, 2:] * share], 1)

    def with_full_padding(self) -> "Resize":
        """For whatever needs one input size for all pictures."""
        return replace(self, stride=0)


@dataclass(frozen=True)
class Nms(Operation):
    """Thresholds the rows of all detection layers, and suppresses greedily, class by class."""

    overlap: Literal["iou", "diou", "probiou"] = "iou"  # with the last, even a box that is suppressed suppresses others
    beta: float = 1.0  # the exponent of DIoU's distance term
    best_class: bool = False  # a box keeps only its best class
    clip: bool = False  # boxes are clipped to the picture
    top_k: int = 0  # unless 0, the network gives one box for each object: the best so many stay, and none is suppressed
    thresh: float = 0.45  # the overlap above which the weaker box goes, unless a run gives another
    task: Task = "boxes"
    class_thresh: tuple[float, ...] = ()  # each class's lowest score, unless a run gives one for all
    input_counts = range(1, 2**16)

    def output_type(self, *inputs: ValueType) -> ValueType:
        classes = [rows.classes for rows in inputs if isinstance(rows, Rows)]
        require(len(classes) == len(inputs), "takes decoded rows")
        kinds = {(rows.task, rows.task_values) for rows in inputs if isinstance(rows, Rows)}
        require([task for task, _ in kinds] == [self.task], "takes rows of one task, and of one length")
        prototypes = sum(isinstance(rows, Rows) and not rows.count for rows in inputs)
        require(prototypes == (self.task == "masks") < len(inputs), "takes prototypes with masks, and only then")
        require(self.overlap != "probiou" or self.task == "rotated", "measures ProbIoU only on rotated boxes")
        require(self.beta >= 0 and self.top_k >= 0, "has a negative exponent or count")
        require(0 <= self.thresh <= 1, "has a threshold outside 0 to 1")
        require(len(self.class_thresh) in (0, max(classes)), "has thresholds for another count of classes")
        require(all(0 <= own <= 1 for own in self.class_thresh), "has a class's threshold outside 0 to 1")
        return Answer(max(classes))


@dataclass(frozen=True)
class Probabilities(Operation):
    """A classifier's output as one vector. With a tree, each class's probability is made absolute."""

    tree: ClassTree | None = None

    def output_type(self, *inputs: ValueType) -> ValueType:
        shape = super().output_type(*inputs)
        assert isinstance(shape, Shape)
        require(not self.tree or self.tree.classes == shape.size, "has other classes than its tree")
        return Answer(shape.size)

    def compute(self, output: Floats) -> Floats:
        """(batch, classes)."""
        flat = output.reshape(len(output), -1)
        return absolute_probabilities(NUMPY, flat, self.tree) if self.tree else flat
