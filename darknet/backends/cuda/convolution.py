"""Packs a convolution's weights for the Triton kernels, chooses their tiles, and launches them."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from triton import cdiv

from darknet.backends.cuda import kernels
from darknet.graph.operations import Conv

_WIDEST = 128  # filters in a tile; weights and biases are padded to a multiple, and read without a mask
_BLOCK_BYTES = 128  # of each window, per step of the sum
_VECTOR_BYTES = 16
_PLAIN_STORE = {"bias": None, "shortcut": None, "shortcut_step": 0, "FIRST": "linear", "FINAL": "linear"}


class Tiles(NamedTuple):
    pixels: int
    filters: int
    parts: int  # of the sum, for maps too small to occupy the GPU otherwise
    warps: int = 4


@cache
def _processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4


def _choose_tiles(pixels: int, filters: int, blocks: int, processors: int) -> Tiles:
    wide = 32 if filters <= 32 else 64
    if filters >= 128 and cdiv(pixels, 128) * cdiv(filters, 128) >= 2 * processors:
        return Tiles(128, 128, 1, 8)
    tiles = cdiv(pixels, 64) * cdiv(filters, wide)
    return Tiles(64, wide, max(min(2 * processors // tiles, blocks // 6), 1))


def _rows(x: Tensor) -> Tensor:
    """The map as a (pixels, channels) matrix. It is a view if the map is channels-last, or a slice of such a map."""
    rows = x.permute(0, 2, 3, 1).flatten(0, 2)
    return rows if rows.stride(1) == 1 else rows.contiguous()


def _unit(*maps: Tensor) -> int:
    """How many values of a row may be moved as one."""
    unit = _VECTOR_BYTES // maps[0].element_size()
    return 1 if any(n % unit for rows in maps for n in (rows.shape[1], rows.stride(0))) else unit


def _padded(x: Tensor, multiple: int) -> Tensor:
    return F.pad(x, (0, -x.shape[-1] % multiple))


class Convolution:
    @staticmethod
    def takes(op: Conv) -> bool:
        plain_or_depthwise = op.groups == 1 or op.kernel.shape[:2] == (op.groups, 1)
        return plain_or_depthwise and op.activation in kernels.ACTIVATIONS and op.final in kernels.ACTIVATIONS

    def __init__(self, op: Conv, device: torch.device, dtype: torch.dtype) -> None:
        self._op, self._depth = op, _BLOCK_BYTES // dtype.itemsize
        kernel = torch.tensor(op.scaled_kernel(), dtype=torch.float32, device=device)
        self._bias = _padded(kernel.new_zeros(len(kernel)) if op.bias is None else kernel.new_tensor(op.bias), _WIDEST)
        self._low: Tensor | None = None
        if op.groups > 1:
            self._weights = kernel.flatten(1).T.contiguous()
            return
        matrix = _padded(_padded(kernel.permute(0, 2, 3, 1).flatten(1).T, _WIDEST).T, self._depth).contiguous()
        if dtype == torch.float32:
            self._weights = ((matrix.view(torch.int32) + 4096) & -8192).view(torch.float32)  # the nearest of 11 bits
            self._low = matrix - self._weights
        else:
            self._weights = matrix.to(dtype)

    def __call__(self, y: Tensor, x: Tensor, shortcut: Tensor | None = None) -> None:
        """Fills `y`, which must be channels-last, or some channels of such a map."""
        op = self._op
        window = dict(zip(("height", "width", "rows", "columns"), (*x.shape[2:], *y.shape[2:]), strict=True))
        window |= {"down": op.stride[0], "across": op.stride[1], "padding": op.padding, "dilation": op.dilation}
        x, y, shortcut = _rows(x), _rows(y), None if shortcut is None else _rows(shortcut)
        unit = _unit(y, y if shortcut is None else shortcut, x if op.groups > 1 else y)
        store = {"pixels": len(y), "filters": y.shape[1] // unit, "y": y, "y_step": y.stride(0) // unit, "OUT": unit}
        store |= _PLAIN_STORE | {"bias": self._bias, "FIRST": op.activation, "FINAL": op.final}
        if shortcut is not None:
            store |= {"shortcut": shortcut, "shortcut_step": shortcut.stride(0) // unit}
        if op.groups > 1:
            grid = cdiv(len(y), 16), cdiv(y.shape[1], 32)
            tiles = {"SIZE": op.kernel.shape[2], "PIXELS": 16, "FILTERS": 32}
            kernels.depthwise[grid](x, x.stride(0) // unit, self._weights, **window, **store, **tiles)
        else:
            self._multiply(x, window, store)

    def _multiply(self, x: Tensor, window: dict[str, int], store: dict[str, Any]) -> None:
        pixels, filters = store["y"].shape
        blocks = self._weights.shape[1] // self._depth
        tiles = _choose_tiles(pixels, filters, blocks, _processors(x.device))
        span = cdiv(blocks, tiles.parts)
        parts = cdiv(blocks, span)
        sums = x.new_empty(parts, pixels, filters, dtype=torch.float32) if parts > 1 else None
        first_store = store if sums is None else store | _PLAIN_STORE | {"y": sums, "y_step": store["filters"]}
        unit = _unit(x)
        kernels.product[cdiv(pixels, tiles.pixels) * cdiv(filters, tiles.filters), parts](
            *(x, x.stride(0) // unit, x.shape[1] // unit, self._weights, self._low, span),
            **window,
            **first_store,
            size=self._op.kernel.shape[2],
            IN=unit,
            PIXELS=tiles.pixels,
            FILTERS=tiles.filters,
            DEPTH=self._depth,
            num_warps=tiles.warps,
            num_stages=3,
        )
        if sums is not None:
            kernels.add_parts[cdiv(pixels, 8), cdiv(filters, 64)](sums, parts, **store, PIXELS=8, FILTERS=64)
