"""Draws the demo's data set: shapes of any colour, size and turn, each kind with its own pattern, amid clutter.

python -m tools.draw_shapes FOLDER
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
SIDE = 160
COUNTS = {"train": 800, "valid": 120}
# Each outline as the radii of its corners, at even angles.
OUTLINES = {"disc": [1.0] * 32, "box": [1.0] * 4, "triangle": [1.0] * 3, "star": [1.0, 0.45] * 5}


def _colour(rng: np.random.Generator) -> list[int]:
    return rng.integers(0, 256, 3).tolist()


def _background(rng: np.random.Generator) -> Pixels:
    cells = int(rng.integers(2, 9))
    coarse = (rng.integers(60, 196, 3) + rng.normal(0, 30, (cells, cells, 3))).clip(0, 255).astype(np.uint8)
    canvas = np.asarray(cv2.resize(coarse, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC), np.uint8)
    for _ in range(rng.integers(8, 20)):
        start, end = rng.integers(0, SIDE, (2, 2)).tolist()
        colour, width = _colour(rng), int(rng.integers(1, 3))
        match rng.integers(3):
            case 0:
                cv2.line(canvas, start, end, colour, width, cv2.LINE_AA)
            case 1:
                cv2.ellipse(canvas, start, rng.integers(6, 40, 2).tolist(), end[0], 0, 140, colour, width, cv2.LINE_AA)
            case _:
                cv2.putText(canvas, str(end[0]), start, cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)
    return canvas


def _paint(canvas: Pixels, corners: NDArray[np.float64], label: int, rng: np.random.Generator) -> None:
    mask = np.zeros((SIDE, SIDE), np.uint8)
    outline = [(corners * 16).round().astype(np.int32)]
    cv2.fillPoly(mask, outline, 255, cv2.LINE_AA, shift=4)
    rows, columns = np.nonzero(mask)
    behind = canvas[rows, columns]
    colour = max((rng.integers(0, 256, 3) for _ in range(3)), key=lambda c: np.abs(c - behind.mean(0)).sum())
    turn = np.exp(1j * rng.uniform(0, 2 * np.pi)) * rng.uniform(0.45, 0.7)
    place = (columns + 1j * rows - complex(*corners.mean(0))) * turn
    rings, checks, stripes = np.cos(abs(place)), 2 * np.cos(place.real) * np.cos(place.imag), np.cos(place.real)
    pattern = rng.uniform(30, 70) * (rings, checks, stripes, 0 * stripes)[label].clip(-1, 1)
    cover = mask[rows, columns, None] / 255
    canvas[rows, columns] = ((colour + pattern[:, None]) * cover + behind * (1 - cover)).clip(0, 255)
    cv2.polylines(canvas, outline, True, rng.integers(0, 70, 3).tolist(), 2, cv2.LINE_AA, shift=4)


def draw_picture(rng: np.random.Generator) -> tuple[Pixels, str]:
    """A picture and the text of its label file."""
    canvas, rows = _background(rng), []
    placed: list[tuple[NDArray[np.float64], float]] = []
    for _ in range(rng.integers(2, 8)):
        radius, label = rng.uniform(17, 36), int(rng.integers(len(OUTLINES)))
        centre = rng.uniform(radius, SIDE - radius, 2)
        if any(np.hypot(*(centre - other)) < 0.8 * (radius + its_radius) for other, its_radius in placed):
            continue
        placed.append((centre, radius))
        radii = radius * np.array(list(OUTLINES.values())[label])[:, None]
        angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
        corners = centre + radii * np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.8, 1, 2)
        _paint(canvas, corners, label, rng)
        low, high = (corners.min(0) + 0.5) / SIDE, (corners.max(0) + 0.5) / SIDE
        rows.append(f"{label} {' '.join(f'{value:.5f}' for value in (*(low + high) / 2, *(high - low)))}\n")
    noisy = canvas + rng.uniform(0, 8) * rng.standard_normal(canvas.shape, np.float32)
    return noisy.clip(0, 255).astype(np.uint8), "".join(rows)


def draw_data_set(folder: Path, counts: dict[str, int] = COUNTS) -> Path:
    """Returns the .data file."""
    rng = np.random.default_rng(0)
    for part, count in counts.items():
        (folder / part).mkdir(parents=True, exist_ok=True)
        names = [f"{part}/{index:04}.jpg" for index in range(count)]
        for name in names:
            pixels, labels = draw_picture(rng)
            (folder / name).write_bytes(cv2.imencode(".jpg", pixels)[1].tobytes())
            (folder / name).with_suffix(".txt").write_text(labels)
        (folder / f"{part}.txt").write_text("".join(f"{name}\n" for name in names))
    (folder / "shapes.names").write_text("".join(f"{name}\n" for name in OUTLINES))
    lines = [
        f"classes = {len(OUTLINES)}",
        "train = train.txt",
        "valid = valid.txt",
        "names = shapes.names",
        "backup = backup",
    ]
    (folder / "shapes.data").write_text("\n".join(lines) + "\n")
    return folder / "shapes.data"


if __name__ == "__main__":
    draw_data_set(Path(sys.argv[1]))
