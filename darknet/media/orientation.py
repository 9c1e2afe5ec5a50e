"""A picture as its file stores it, before its EXIF tag turns it upright."""

from pathlib import Path
from typing import NamedTuple

from darknet.common.shape import Size

Edges = tuple[float, float, float, float]  # left, top, right and bottom, as fractions
_ORIENTATION_TAG = 274
# By the tag's value: whether the axes change places, and then whether each is mirrored.
_TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}


class StoredForm(NamedTuple):
    size: Size
    orientation: int  # 1 is upright

    @property
    def upright_size(self) -> Size:
        return (self.size[1], self.size[0]) if self.orientation >= 5 else self.size

    def upright_edges(self, edges: Edges) -> Edges:
        """Where a box on the stored pixels lies in the upright picture."""
        swaps, mirrors_x, mirrors_y = _TURNS.get(self.orientation, (0, 0, 0))
        xs, ys = (edges[1::2], edges[0::2]) if swaps else (edges[0::2], edges[1::2])
        left, right = (1 - xs[1], 1 - xs[0]) if mirrors_x else xs
        top, bottom = (1 - ys[1], 1 - ys[0]) if mirrors_y else ys
        return left, top, right, bottom


def stored_form(path: Path) -> StoredForm | None:
    """From a JPEG's, a PNG's or a WebP's header. None for any other file."""
    from PIL import Image

    try:
        with Image.open(path, formats=["JPEG", "PNG", "WEBP"]) as image:
            orientation = image.getexif().get(_ORIENTATION_TAG, 1) if "exif" in image.info else 1
            return StoredForm(image.size, orientation if orientation in _TURNS else 1)
    except Exception:  # a damaged file can raise nearly anything
        return None
