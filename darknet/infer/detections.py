"""What a detector finds in one picture."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darknet.common.shape import Size
from darknet.graph.values import Floats, Indices


@dataclass(frozen=True)
class Detections:
    """One entry per box and class, best first. As in Darknet, boxes may reach outside the picture."""

    xywh: Floats  # (n, 4): centre x, centre y, width, height, as fractions of the picture
    confidence: Floats
    class_id: Indices
    box_id: Indices  # equal for the classes of one box
    size: Size  # the picture's width and height

    @property
    def xyxy(self) -> Floats:
        """(n, 4): left, top, right, bottom, in the picture's pixels."""
        centres, halves = self.xywh[:, :2], self.xywh[:, 2:] / 2
        return np.concatenate([centres - halves, centres + halves], 1) * np.array(self.size * 2, np.float32)

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, chosen: NDArray[np.bool_] | Indices | slice) -> "Detections":
        """The entries that a mask, an array of indices or a slice picks."""
        if isinstance(chosen, int | np.integer):
            chosen = np.array([chosen])
        return Detections(
            self.xywh[chosen], self.confidence[chosen], self.class_id[chosen], self.box_id[chosen], self.size
        )


def best_of_each_box(found: Detections) -> Detections:
    """Best first."""
    order = np.argsort(-found.confidence, kind="stable")
    _, firsts = np.unique(found.box_id[order], return_index=True)
    return found[order[np.sort(firsts)]]
