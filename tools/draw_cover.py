"""Draws the README's picture: what the detector of `make demo` finds in held-out pictures.

python -m tools.draw_cover
"""

from pathlib import Path

import cv2
import numpy as np

from darknet import Detector
from darknet.media.pictures import Pixels, read_picture, write_picture

_SIDE, _GAP = 220, 6

if __name__ == "__main__":
    detector = Detector("yolo-demo", "demo/backup/yolo-demo_final.weights", "demo/shapes.names")
    cells: list[Pixels] = []
    for path in sorted(Path("demo/valid").glob("*.jpg")):
        found = detector.detect(path, 0.5)
        if len(found) >= 3 and len(cells) < 4:
            pixels = cv2.resize(read_picture(path), (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
            drawn = found.plot(pixels)
            cells.append(np.pad(drawn, ((0, 0), (0, _GAP), (0, 0)), constant_values=255))
    write_picture(Path("docs/cover.jpg"), np.hstack(cells)[:, :-_GAP])
