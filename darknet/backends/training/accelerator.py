"""Applies the C kernels to a network's training. The layers know nothing of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch.nn.modules import module as torch_hooks

from darknet.backends.training import resampling
from darknet.backends.training.block import run_block
from darknet.backends.training.block_calls import Block
from darknet.backends.training.joining import Joins
from darknet.backends.training.launch import MemoryPool
from darknet.backends.training.resampling import upsample_into
from darknet.common.shape import Shape
from darknet.nn.backprop import Accelerator, FastForward
from darknet.nn.half_precision import is_sensitive
from darknet.nn.layers.affine import require_several
from darknet.nn.layers.base import Layer
from darknet.nn.layers.convolutional import Convolutional
from darknet.nn.layers.maxpool import MaxPool
from darknet.nn.layers.route import Route
from darknet.nn.layers.upsample import Upsample
from darknet.runtime.library import Kernels, active_kernels

_HOOK_KINDS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def _has_torch_hooks(layer: Layer) -> bool:
    """Whether PyTorch's own hooks wait for a call of the layer, or of a module in it."""
    own = (getattr(module, f"_{kind}") for module in (layer, *layer.children()) for kind in _HOOK_KINDS)
    return any(own) or any(getattr(torch_hooks, f"_global_{kind}") for kind in _HOOK_KINDS)


def _is_built_in(layer: Layer) -> bool:
    return type(layer).__module__.startswith("darknet.nn.")


def _convolve(layer: Convolutional, x: Tensor, kernels: Kernels, joins: Joins, half: bool) -> Tensor | None:
    opt, affine = layer.opt, layer.affine
    dense_or_depthwise = layer.groups == 1 or layer.groups == x.shape[1] == opt.filters
    if opt.xnor or affine.synchronised or not dense_or_depthwise:
        return None
    half = half and not (kernels.has_amx and is_sensitive(layer))  # 16-bit integers are exact enough for all layers
    block = Block(
        opt.filters, opt.size, layer.stride, layer.padding, layer.dilation, layer.groups, opt.activation, half=half
    )
    n, c, h, w, _ = block.output(x.shape)
    out = None if layer.blur else joins.output_for(layer, n, c, h, w)
    if affine.measures_batch:
        require_several(n * h * w)
        affine.batches += 1
        block = block._replace(eps=affine.eps, momentum=affine.momentum, float16=half and kernels.has_float16)
        statistics = affine.rolling_mean, affine.rolling_variance
        result = run_block(x, layer.effective_kernel(), affine.scales, affine.biases, block, statistics, kernels, out)
    else:
        result = run_block(x, layer.effective_kernel(), *affine.folded(), block, (None, None), kernels, out)
    y = joins.hand_on(x, result)
    return y if layer.blur is None else layer.blur(y)


def _max_pool(layer: MaxPool, x: Tensor, kernels: Kernels, joins: Joins) -> Tensor | None:
    if layer.opt.maxpool_depth or layer.blur:
        return None
    out = joins.output_for(layer, len(x), *layer.output_shape(Shape(*x.shape[1:])))
    return joins.hand_on(x, resampling.max_pool(x, layer.size, layer.stride, layer.padding, kernels, out))


def _route(layer: Route, inputs: Sequence[Tensor], joins: Joins) -> Tensor | None:
    if len(inputs) > 1 or layer.opt.groups == 1 or not joins.shares_memory:
        return joins.join(layer, inputs)
    count = inputs[0].shape[1] // layer.opt.groups
    return joins.hand_on(inputs[0], resampling.channels_of(inputs[0], layer.opt.group_id * count, count))


def _upsample(layer: Upsample, x: Tensor, joins: Joins) -> Tensor | None:
    (n, c, h, w), factor = x.shape, layer.opt.stride
    if factor < 0 or layer.opt.scale != 1 or layer.opt.shuffle:
        return None
    out = joins.output_for(layer, n, c, h * factor, w * factor)
    return None if out is None else upsample_into(out, x, factor)


def _stand_in(kernels: Kernels, joins: Joins, half: bool, layer: Layer, inputs: Sequence[Tensor]) -> Tensor | None:
    x, forward = inputs[0], type(layer).forward  # a subclass with a forward of its own keeps that
    if forward not in (Convolutional.forward, MaxPool.forward, Upsample.forward, Route.forward):
        return None
    if x.dim() != 4 or x.dtype != torch.float32 or (not joins.shares_memory and _has_torch_hooks(layer)):
        return None
    if isinstance(layer, Convolutional):
        return _convolve(layer, x, kernels, joins, half)
    if isinstance(layer, MaxPool):
        return _max_pool(layer, x, kernels, joins)
    if isinstance(layer, Upsample):
        return _upsample(layer, x, joins)
    return _route(cast("Route", layer), inputs, joins)


def forward_on_kernels(kernels: Kernels, joins: Joins, half: bool, layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    """A layer's `forward` under autograd, on the kernels if they can stand in for it."""
    inputs = [joins.latest(x) for x in inputs]
    y = _stand_in(kernels, joins, half, layer, inputs)
    return layer.call_without_tape(*inputs) if y is None else y


class CpuKernels(Accelerator):
    def __init__(self) -> None:
        self._pool = MemoryPool()

    @contextmanager
    def mini_batch(
        self, layers: Sequence[Layer], like: Tensor, sizes: object, half: bool = False
    ) -> Iterator[FastForward | None]:
        kernels = active_kernels() if like.is_cpu and not torch.is_autocast_enabled("cpu") else None
        # A user's layer or hook may change a map in place, which shared memory does not allow.
        may_share = kernels and all(_is_built_in(layer) and not _has_torch_hooks(layer) for layer in layers)
        joins = Joins(layers if may_share else ())
        with self._pool.in_use(sizes):
            yield partial(forward_on_kernels, kernels, joins, half) if kernels else None

    def release_memory(self) -> None:
        self._pool.clear()
