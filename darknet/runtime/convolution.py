"""Fills in a convolution's kernel call: its method, and its weights as that method reads them."""

from collections.abc import Hashable
from functools import partial

import numpy as np

from darknet.graph.operations import Conv, Int8Conv
from darknet.graph.values import Floats
from darknet.runtime.dtypes import sums_fit
from darknet.runtime.library import ACTIVATION_CODES, NO_VIEW, Dtype, KernelCall, Kernels, Kind, new_floats
from darknet.runtime.schedule import choose_int8_method, choose_method, groups_to_merge, kernels_for, suits_amx

PackedWeights = dict[Hashable, Floats]  # shared between the programs of one network
_WINOGRAD_BITS = 25  # see kernels/winograd_int8.h


def per_channel(values: Floats | None, channels: int, default: float) -> Floats:
    """One float for each channel, from `values` or else `default`, followed by the slack that a kernel may read."""
    array = new_floats(channels)
    array[:] = default
    if values is not None:
        array[:channels] = values
    return array


def _with_fewer_groups(kernel: Floats, groups: int, fewer: int) -> Floats:
    """The same convolution's kernel for fewer, larger groups."""
    if groups == fewer:
        return kernel
    count = groups // fewer
    filters, channels, size, _ = kernel.shape
    blocks = kernel.reshape(fewer, count, -1, 1, channels, size, size)
    diagonal = np.eye(count, dtype=np.float32).reshape(count, 1, count, 1, 1, 1)
    return (blocks * diagonal).reshape(filters, count * channels, size, size)


def _packing_of(conv: KernelCall) -> int:
    return Kind.GEMM if conv.kind == Kind.SPARSE or (conv.kind == Kind.STRIPS and not conv.int16) else conv.kind


def pack(conv: KernelCall, op: Conv, kernels: Kernels) -> Floats:
    call = KernelCall.from_buffer_copy(conv)
    packed, scale = new_floats(kernels.packed_floats(call)), per_channel(op.scale, conv.y.c, 1)
    kernel = op.kernel if conv.int8 else _with_fewer_groups(op.kernel, op.groups, conv.groups).astype("f4", copy=False)
    call.kind, call.method, call.most_cells, call.other = Kind.PACK, _packing_of(conv), 0, NO_VIEW
    call.x.base, call.x.offset, call.y.base, call.y.offset = 0, 0, 1, 0
    call.scale, kernel = scale.ctypes.data, np.ascontiguousarray(kernel)
    kernels.run_alone(call, kernel.ctypes.data, packed.ctypes.data)
    return packed


def describe_conv(call: KernelCall, op: Conv, kernels: Kernels, half: bool) -> None:
    """Fills in the call's window, activations and method. Its views must be set already."""
    call.size, call.pad, call.dilation, call.groups = op.kernel.shape[2], op.padding, op.dilation, op.groups
    call.stride_y, call.stride_x = op.stride
    call.activation, call.final = ACTIVATION_CODES[op.activation], ACTIVATION_CODES[op.final]
    call.int8 = isinstance(op, Int8Conv) and call.x.dtype == Dtype.BYTES
    if not call.int8:
        call.groups //= groups_to_merge(op.groups, call.x.c, call.y.c, kernels)
    if (call.int8 or half) and kernels.has_amx and suits_amx(call):
        call.kind = Kind.AMX
    elif call.int8:
        choose_int8_method(call, kernels_for(call, kernels), partial(sums_fit, op, call.x.zero_point, _WINOGRAD_BITS))
    else:
        choose_method(call, kernels_for(call, kernels), half)


def attach_weights(call: KernelCall, op: Conv, kernels: Kernels, packed: PackedWeights, key: Hashable) -> list[Floats]:
    """Packs the weights, unless they are cached, and points the call at them. Returns arrays that must outlive it."""
    kernels = kernels_for(call, kernels)
    key = (key, kernels.name, _packing_of(call), call.tile, call.int16, call.int8)
    if key not in packed:
        packed[key] = pack(call, op, kernels)
    arrays = {"weights": packed[key], "bias": per_channel(op.bias, call.y.c, 0)}
    if call.int8:
        arrays["scale"] = per_channel(op.scale, call.y.c, 1) * np.float32(call.x.step)
    for field, array in arrays.items():
        setattr(call, field, array.ctypes.data)
    return list(arrays.values())
