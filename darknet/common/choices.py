"""What a user chooses from: tasks, label formats and thresholds. The flags need these before NumPy is loaded."""

from typing import Literal, get_args

from darknet.common.errors import DarknetError

Task = Literal["boxes", "masks", "keypoints", "rotated"]  # what a detector gives for each object
TASKS: tuple[Task, ...] = get_args(Task)
LABEL_FORMATS = ("yolo", "coco", "labelme", "cvat", "labelstudio")


class DefaultThreshold(float):
    """An argument's default, which a model's own threshold takes the place of."""


DEFAULT_SCORE, DEFAULT_OVERLAP = DefaultThreshold(0.25), DefaultThreshold(0.45)


def require_fractions(**values: float) -> None:
    for name, value in values.items():
        if not (hasattr(value, "__float__") and 0 <= value <= 1):
            raise DarknetError(f"{name} is a fraction from 0 to 1, such as 0.25, not {value!r}")
