"""Labelled boxes, captions and sheets of pictures."""

import base64
import colorsys
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet.common.keypoints import COCO_KEYPOINTS, COCO_SKELETON
from darknet.common.polygons import angles_of
from darknet.common.shape import Size
from darknet.media.pictures import Pixels, size_of_picture
from darknet.media.text import draw_text, render_text

SHEET_PICTURES = 16
SHEET_SIDE = 640  # about the largest of a picture on a sheet
_OUTLINE_COLOUR = 0, 255, 255
_BLUR_PATCHES = 4  # along a box's side
_MOST_ASPECT = 8
_MASK_OPACITY, _LEAST_VISIBILITY = 0.4, 0.5
_MOST_LABELS = 1000
_COVERABLE_AREA = 4  # a label may cover part of an object that has this many times its area
PixelBox = Sequence[int]  # left, top, right and bottom, in pixels
LabelledBox = tuple[NDArray[np.floating], int, str]  # its edges, a number for its colour, and a label


def _colour(class_id: int) -> tuple[int, ...]:
    """Golden-ratio steps keep neighbouring classes' hues apart."""
    return tuple(int(255 * value) for value in colorsys.hsv_to_rgb((0.3 + 0.618034 * class_id) % 1, 0.65, 1))


def _free_place(box: PixelBox, mask: Pixels, obstacles: NDArray[np.int64], size: Size) -> PixelBox | None:
    """For a label: above its box, or else below, inside or beside it, wherever it covers no obstacle."""
    (left, top, right, bottom), (label_height, label_width) = box, mask.shape[:2]
    corners = [(left, top - label_height), (left, bottom + 1), (left, top), (right + 1, top), (left - label_width, top)]
    for x, y in corners:
        x, y = max(min(x, size[0] - label_width), 0), max(min(y, size[1] - label_height), 0)
        is_covered = (obstacles[:, :2] < (x + label_width, y + label_height)) & (obstacles[:, 2:] > (x, y))
        if not is_covered.all(1).any():
            return x, y, x + label_width, y + label_height
    return None


def _draw_labels(canvas: Pixels, edges: NDArray[np.int64], boxes: Sequence[LabelledBox], scale: float) -> None:
    """In the boxes' order. One that would cover another label or a small object is left out."""
    areas, taken = (edges[:, 2:] - edges[:, :2]).prod(1), np.zeros((0, 4), np.int64)
    for box, (_, class_id, label) in zip(edges.tolist(), boxes, strict=False):
        if not label:
            continue
        mask = render_text(label, scale, max(round(1.5 * scale), 1))
        small = edges[areas < _COVERABLE_AREA * mask.size]
        if place := _free_place(box, mask, np.concatenate([small, taken]), size_of_picture(canvas)):
            left, top, right, bottom = place
            canvas[top:bottom, left:right] = _colour(class_id)
            draw_text(canvas, mask, left, top)
            taken = np.concatenate([taken, [place]])


def _draw_mask(canvas: Pixels, left: int, top: int, mask: NDArray[np.bool_], colour: tuple[int, ...]) -> None:
    if mask.size:
        part = canvas[top : top + len(mask), left : left + mask.shape[1]]
        part[mask] = part[mask] * (1 - _MASK_OPACITY) + np.multiply(colour, _MASK_OPACITY)
        outlines, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top))
        cv2.drawContours(canvas, outlines, -1, colour)


def _draw_keypoints(canvas: Pixels, keypoints: NDArray[np.floating], colour: tuple[int, ...], line: int) -> None:
    """Each keypoint has a colour of its own. COCO's 17 get their skeleton."""
    places, is_seen = keypoints[:, :2].round().astype(int).tolist(), keypoints[:, 2] >= _LEAST_VISIBILITY
    for one, other in COCO_SKELETON if len(places) == COCO_KEYPOINTS else ():
        if is_seen[one] and is_seen[other]:
            cv2.line(canvas, places[one], places[other], colour, line, cv2.LINE_AA)
    for index in np.flatnonzero(is_seen).tolist():
        cv2.circle(canvas, places[index], line + 1, _colour(index + 1), -1, cv2.LINE_AA)


def draw_boxes(
    pixels: Pixels,
    boxes: Sequence[LabelledBox],
    line_width: int | None = None,
    masks: Iterable[tuple[int, int, NDArray[np.bool_]]] = (),
    corners: NDArray[np.floating] | None = None,
    keypoints: NDArray[np.floating] | None = None,
) -> Pixels:
    """A copy of the picture with the boxes drawn, the first on top. Lines and text scale with the picture and boxes.

    Each box may have a mask with its left and top, corners that take its place, or keypoints.
    """
    canvas, (width, height) = pixels[:, :, :3].copy(), size_of_picture(pixels)
    if not boxes:
        return canvas
    edges = np.clip([box[0] for box in boxes], 0, [width - 1, height - 1] * 2).round().astype(np.int64)
    typical_side = float(np.median((edges[:, 2:] - edges[:, :2]).clip(0).prod(1)) ** 0.5)
    line = line_width or max(round(min(max(width, height) / 400, typical_side / 16)), 1)
    colours = [_colour(class_id) for _, class_id, _ in boxes]
    for mask, colour in zip(masks, colours, strict=False):
        _draw_mask(canvas, *mask, colour)
    for index, (left, top, right, bottom) in reversed(list(enumerate(edges.tolist()))):
        if corners is None:
            cv2.rectangle(canvas, (left, top), (right, bottom), colours[index], line)
        else:
            cv2.polylines(canvas, [corners[index].round().astype(np.int32)], True, colours[index], line, cv2.LINE_AA)
        if keypoints is not None:
            _draw_keypoints(canvas, keypoints[index], colours[index], line)
    scale = max(min(max(width, height) / 1500, typical_side / 100), 0.35)
    _draw_labels(canvas, edges, boxes[:_MOST_LABELS], round(scale * 20) / 20)
    return canvas


def rotated_crop(pixels: Pixels, corners: NDArray[np.floating]) -> Pixels:
    """A rotated box's part of the picture, with its longer side level."""
    sides = sorted(
        np.linalg.norm(corners[1:3] - corners[:2], axis=1).round().clip(1).astype(int).tolist(), reverse=True
    )
    (angle,), centre = angles_of(corners[None]), corners.mean(0) - 0.5
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    sampling = np.column_stack([turn, centre - turn @ (np.array(sides) - 1) / 2])
    return cv2.warpAffine(pixels, sampling, sides, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def masked_crop(pixels: Pixels, left: int, top: int, mask: NDArray[np.bool_]) -> Pixels:
    """The mask's part of the picture, black outside it, and at least one pixel large."""
    part = pixels[top : top + len(mask), left : left + mask.shape[1]]
    return part * mask[..., None] if mask.size else np.zeros_like(pixels[:1, :1])


def blur_boxes(pixels: Pixels, edges: NDArray[np.floating]) -> Pixels:
    """A copy of the picture, in which each box keeps only a few patches of colour, too few to read or recognise."""
    canvas = pixels[:, :, :3].copy()
    outer = np.concatenate([np.floor(edges[:, :2]), np.ceil(edges[:, 2:])], 1).clip(0, size_of_picture(pixels) * 2)
    for left, top, right, bottom in outer.astype(int).tolist():
        if (part := canvas[top:bottom, left:right]).size:
            patches = [min(max(side // _BLUR_PATCHES, 1), _BLUR_PATCHES) for side in size_of_picture(part)]
            part[:] = cv2.resize(cv2.resize(part, patches, interpolation=cv2.INTER_AREA), size_of_picture(part))
    return canvas


def shrunk(pixels: Pixels, longest: int = SHEET_SIDE) -> Pixels:
    """The picture, scaled down if need be so that its longer side has at most `longest` pixels."""
    factor = longest / max(size := size_of_picture(pixels))
    if factor >= 1:
        return pixels
    return cv2.resize(pixels, [max(round(side * factor), 1) for side in size], interpolation=cv2.INTER_AREA)


def as_data_url(pixels: Pixels, longest: int) -> str:
    """The picture as a JPEG data URL, with at most `longest` pixels a side."""
    _, data = cv2.imencode(".jpg", shrunk(pixels, longest)[:, :, :3], [cv2.IMWRITE_JPEG_QUALITY, 80])
    return f"data:image/jpeg;base64,{base64.b64encode(data.tobytes()).decode()}"


def draw_sheet(pictures: Sequence[Pixels], captions: Sequence[str] = ()) -> Pixels:
    """Pictures side by side. Each row is scaled to the sheet's width, so that no space is left over."""
    aspects = np.clip([pixels.shape[1] / pixels.shape[0] for pixels in pictures], 1 / _MOST_ASPECT, _MOST_ASPECT)
    rows = np.array_split(np.arange(len(pictures)), min(max(round(aspects.sum() ** 0.5 * 0.9), 1), len(pictures)))
    widest = max(sum(min(max(pictures[index].shape[1], 128), SHEET_SIDE) for index in row) for row in rows)
    strips = []
    for row in rows:
        cuts = np.round(np.cumsum([0, *aspects[row]]) * widest / aspects[row].sum()).astype(int)
        height, cells = round(widest / aspects[row].sum()), []
        for index, width in zip(row.tolist(), np.diff(cuts).tolist(), strict=True):
            cell = cv2.resize(pictures[index][:, :, :3], (max(width, 1), height), interpolation=cv2.INTER_AREA)
            cell[-1], cell[:, -1] = 255, 255
            cells.append(draw_caption(cell, captions[index], scale=0.45) if captions else cell)
        strips.append(np.concatenate(cells, 1)[:, :widest])
    return np.concatenate(strips)


def _caption_scale(pixels: Pixels) -> float:
    return max(max(pixels.shape) / 1200, 0.45)


def draw_caption(pixels: Pixels, text: str, corner: Size = (0, 0), scale: float | None = None) -> Pixels:
    """Draws white text on a black bar, in place, and returns the picture."""
    mask, (left, top) = render_text(text, scale or _caption_scale(pixels)), corner
    pixels[top : top + mask.shape[0], left : left + mask.shape[1]] = 0
    draw_text(pixels, mask, left, top, 255)
    return pixels


def draw_outline(pixels: Pixels, points: NDArray[np.floating], caption: str, line_width: int | None = None) -> None:
    """In place: a line with a caption at its middle, or a polygon with one at its first corner."""
    corners, (width, height) = points.round().astype(np.int32), size_of_picture(pixels)
    line = line_width or max(round(max(width, height) / 400), 1)
    cv2.polylines(pixels, [corners], len(corners) > 2, _OUTLINE_COLOUR, line, cv2.LINE_AA)
    label_height, label_width = render_text(caption, _caption_scale(pixels)).shape[:2]
    x, y = (corners[0] if len(corners) > 2 else corners.sum(0) // 2).tolist()
    draw_caption(pixels, caption, (max(min(x, width - label_width), 0), max(min(y, height - label_height), 0)))
