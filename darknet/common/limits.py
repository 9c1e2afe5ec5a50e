"""The largest inputs that are taken, far above real files so that mistakes end soon; and usual thresholds."""

from darknet.common.errors import DarknetError

MAX_SETTINGS_BYTES = 4 << 20  # a cfg, a .data file or a YAML file
MAX_TEXT_BYTES = 64 << 20  # names, a tree, or one picture's labels
MAX_LIST_BYTES = 8 << 30  # a list of pictures, or a COCO JSON
MAX_PICTURE_BYTES = 1 << 30
MAX_PIXELS = 1 << 30  # OpenCV's limit, which it checks in the picture's header
MAX_SIDE = 32768  # of a network's input
MAX_LAYERS = 10_000
MAX_NODES = 100_000  # of the graph in an engine file
MAX_CLASSES = 1_000_000
MAX_VALUES = 2**31 - 1  # in all of a network's weights, and in one row of a layer's output
MAX_LINE_WIDTH = 1000  # of a drawn box, in pixels
MIN_TILE = 16  # pixels

_MOST_LOST = 0.1


def is_much_lost(lost: int, kept: int) -> bool:
    """Whether so much of a data set is lost that the result would not be the set's. One slip never is."""
    return lost > max(_MOST_LOST * (lost + kept), 1)


class UsualThreshold(float):
    """An argument's default, which a model's own threshold takes the place of."""


USUAL_SCORE, USUAL_OVERLAP = UsualThreshold(0.25), UsualThreshold(0.45)


TASKS = ("boxes", "masks", "keypoints", "rotated")  # what a detector may give for each object
LABEL_FORMATS = ("yolo", "coco", "labelme", "cvat", "labelstudio")


def require_fractions(**values: float) -> None:
    for name, value in values.items():
        if not (hasattr(value, "__float__") and 0 <= value <= 1):
            raise DarknetError(f"{name} is a fraction from 0 to 1, such as 0.25, not {value!r}")
