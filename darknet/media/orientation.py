"""A picture as its file stores it, before its EXIF tag turns it upright."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet.common.shape import Size

_ORIENTATION_TAG = 274
# By the tag's value: whether the axes change places, and then whether each is mirrored.
_TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}


class StoredForm(NamedTuple):
    size: Size
    orientation: int  # 1 is upright

    @property
    def upright_size(self) -> Size:
        return (self.size[1], self.size[0]) if self.orientation >= 5 else self.size

    def upright_points(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Where points on the stored pixels lie in the upright picture. They are (..., 2) fractions."""
        swaps, *mirrors = _TURNS.get(self.orientation, (0, 0, 0))
        points = points[..., ::-1] if swaps else points
        return np.where(mirrors, 1 - points, points)


def stored_form(path: Path) -> StoredForm | None:
    """From a JPEG's, a PNG's or a WebP's header. None for any other file."""
    from PIL import Image

    try:
        with Image.open(path, formats=["JPEG", "PNG", "WEBP"]) as image:
            orientation = image.getexif().get(_ORIENTATION_TAG, 1) if "exif" in image.info else 1
            return StoredForm(image.size, orientation if orientation in _TURNS else 1)
    except Exception:  # a damaged file can raise nearly anything
        return None
