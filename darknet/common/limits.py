"""The largest inputs that are taken, far above real files so that mistakes end soon."""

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
