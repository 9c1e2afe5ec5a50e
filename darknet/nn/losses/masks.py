"""The loss of masks that are sums of prototypes. Only the cells inside each truth's box are computed."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

SAMPLES = 8  # along each side of a prototype's cell, so that a target is the share of the cell that is covered
_SHIFT = 4  # OpenCV takes corners in sixteenths


def owners_of(outlines: Tensor, boxes: Tensor, is_real: Tensor, grid: tuple[int, int]) -> Tensor:
    """(batch, rows, columns): the truth that owns each sample of a prototype's grid, or -1. The smaller one wins.

    `outlines` is (batch, truths, points, 2) and `boxes` (batch, truths, 4), both in fractions.
    """
    import cv2

    size = np.array(grid) * SAMPLES
    corners = np.rint((outlines.cpu().numpy() * size - 0.5) * 2**_SHIFT).astype(np.int32)
    owners = np.full((len(outlines), *size[::-1]), -1, np.int32)
    areas = (boxes[..., 2] * boxes[..., 3] * is_real).cpu().numpy()
    for canvas, own, its_areas in zip(owners, corners, areas, strict=True):
        for truth in np.argsort(-its_areas, kind="stable")[: np.count_nonzero(its_areas)].tolist():
            cv2.fillPoly(canvas, [own[truth]], (truth,), shift=_SHIFT)
    return torch.from_numpy(owners).to(outlines.device)


def _by_truth(values: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct truths, their (truths, most, ...) values padded with zeros, and which of those are real."""
    order = truth.argsort(stable=True)
    distinct, counts = truth[order].unique_consecutive(return_counts=True)
    is_real = torch.arange(int(counts.max()), device=truth.device) < counts[:, None]
    return distinct, values.new_zeros(*is_real.shape, values.shape[1]).index_put((is_real,), values[order]), is_real


def mask_loss(
    coefficients: Tensor,
    picture: Tensor,
    truth: Tensor,
    boxes: Tensor,
    prototypes: Tensor,
    owners: Tensor,
    margin: float,
) -> Tensor:
    """Summed over matches: the cross-entropy inside the truth's box, widened by `margin` cells, over that box's area.

    A match has its coefficients, its picture, and its truth among the (batch, truths, 4) `boxes`.
    """
    (count, _, height, width), samples = prototypes.shape, owners.shape[1] // prototypes.shape[2]
    distinct, coefficients, is_match = _by_truth(coefficients, picture * boxes.shape[1] + truth)
    picture, truth, grid = distinct // boxes.shape[1], distinct % boxes.shape[1], boxes.new_tensor([width, height])
    centres, sides = boxes[picture, truth, :2] * grid, boxes[picture, truth, 2:] * grid + 2 * margin
    low, high = (torch.minimum((centres + way * sides / 2).ceil().clamp_min(0), grid).long() for way in (-1, 1))
    columns, cells = (high - low)[:, :1].clamp_min(1), (high - low).prod(1)
    by_cell = prototypes.permute(0, 2, 3, 1).flatten(0, 2)
    blocks = owners.view(count, height, samples, width, samples)
    total, size_class = prototypes.new_zeros(()), cells.clamp_min(1).log2().ceil()
    places, parts = [], []
    for own in (size_class == one for one in size_class.unique()):  # boxes of like sizes go together, with padding
        number = torch.arange(int(cells[own].max()), device=cells.device)
        is_inside = number < cells[own, None]
        x, y = (
            (low[own, axis, None] + step) * is_inside
            for axis, step in enumerate((number % columns[own], number // columns[own]))
        )
        aims = (blocks[picture[own, None], y, :, x] == truth[own, None, None, None]).sum((2, 3)) / samples**2
        places.append(((picture[own, None] * height + y) * width + x).flatten())
        parts.append((own, is_inside, aims))
    patches = by_cell.index_select(0, torch.cat(places)).split([len(own) for own in places])  # one pass going back
    for patch, (own, is_inside, aims) in zip(patches, parts, strict=True):
        logits = coefficients[own] @ patch.view(*aims.shape, by_cell.shape[1]).transpose(1, 2)
        weights = is_match[own, :, None] * (is_inside / sides[own].prod(1, keepdim=True))[:, None]
        total = total + F.binary_cross_entropy_with_logits(
            logits, aims[:, None].expand_as(logits), weights, reduction="sum"
        )
    return total
