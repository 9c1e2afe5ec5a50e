"""Moves a network's arrays to and from a .weights file."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknet.common.errors import DarknetError, PathLike, warn
from darknet.formats.output_file import writing
from darknet.formats.weights import HEADER_BYTES, Header, read_weights, weights_pieces
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.base import Layer

Arrays = list[list[Tensor]]  # per layer

_LARGEST = 1e30
_LEAST_VARIANCE = -1e-5  # an export for C Darknet may store a little under 0, to make up for its epsilon


def _count(arrays: Arrays) -> int:
    return sum(array.numel() for own in arrays for array in own)


def _saved(layers: Sequence[Layer]) -> Arrays:
    return [[] if layer.opt.dontsave else layer.stored() for layer in layers]


def _as_filed(array: Tensor, header: Header) -> Tensor:
    return array.T if header.transposed and array.dim() == 2 else array


def _name(layer: Layer) -> str:
    return f"layer {layer.index} ([{layer.kind}], line {layer.line})"


def file_size(layers: Sequence[Layer]) -> int:
    return HEADER_BYTES + 4 * _count(_saved(layers))


def file_pieces(layers: Sequence[Layer], header: Header) -> Iterator[bytes | memoryview]:
    arrays = (array for own in _saved(layers) for array in own)
    return weights_pieces(header, (_as_filed(array.detach(), header).float().cpu().numpy() for array in arrays))


def save(layers: Sequence[Layer], header: Header, path: PathLike) -> None:
    with writing(path) as file:
        file.writelines(file_pieces(layers, header))


@torch.no_grad()
def load(layers: Sequence[Layer], path: PathLike, partial: bool) -> tuple[Header, int]:
    """Loads a .weights file, and returns its header and how many layers it filled. A bad file changes nothing."""
    header, values, size = read_weights(path, layers[0].dialect, _count([layer.stored() for layer in layers]))
    arrays = [layer.arrays_to_load() for layer in layers]
    if _count(arrays) != (size - header.size) // 4 == _count(_saved(layers)):  # saved from this very cfg
        warn(
            "the file also holds what the cfg's dontload, dontloadscales or numload leaves out; all of it is read", path
        )
        arrays = _saved(layers)
    filled = _layers_filled(layers, arrays, size, header, path, partial)
    pieces: list[tuple[Tensor, NDArray[np.float32]]] = []
    start = 0
    for layer, own in zip(layers[:filled], arrays, strict=False):
        first = start
        variances = {m.rolling_variance.data_ptr() for m in layer.modules() if isinstance(m, Affine) and m.normalize}
        for array in own:
            piece = values[start : start + array.numel()]
            if not -_LARGEST < piece.min(initial=0) <= piece.max(initial=0) < _LARGEST:
                cause = "its training diverged or the file is damaged; use an earlier one"
                raise DarknetError(f"{_name(layer)} holds NaN or infinite values, or nearly so: {cause}", path)
            if array.data_ptr() in variances and piece.min(initial=0) < _LEAST_VARIANCE:
                cause = "the file is damaged, or is for another cfg"
                raise DarknetError(f"{_name(layer)} has a negative variance: {cause}", path)
            pieces.append((_as_filed(array, header), piece))
            start += array.numel()
        if variances and start > first and not values[first:start].any():
            cause = "the file is damaged, as by an unfinished copy; fetch it again"
            raise DarknetError(f"{_name(layer)} holds only zeros, even as its scales and variances: {cause}", path)

    for array, piece in pieces:
        array.copy_(torch.from_numpy(piece).view(array.shape))
    return header, filled


def _layers_filled(
    layers: Sequence[Layer], arrays: Arrays, size: int, header: Header, path: PathLike, partial: bool
) -> int:
    expected = header.size + 4 * _count(arrays)
    sizes = f"the file has {size:,} bytes, but {layers[0].cfg_path} needs {expected:,}"
    if size > expected:
        fix = "check classes and filters; to train from another network's start, cut it with `darknet_cli partial`"
        raise DarknetError(f"{sizes}, so these weights are for a different network; {fix}", path)
    end = header.size
    for layer, own in zip(layers, arrays, strict=True):
        if own and end == size:
            if partial and size > header.size:
                return max(index for index in range(layer.index) if arrays[index]) + 1
            use = "a backbone like this can only start training" if size > header.size else "it holds only a header"
            raise DarknetError(f"{sizes}: it ends before {_name(layer)}; {use}", path)
        end += 4 * _count([own])
        if end > size:
            cause = "it is cut off, or is for a different network; download it again, or check classes and filters"
            fitted = "after `train -fit`, the weights' cfg is the one in the run's folder"
            raise DarknetError(f"{sizes}: it ends inside {_name(layer)}; {cause} ({fitted})", path)
    return len(layers)
