"""Lays a convolution's weights out as its kernel reads them."""

import numpy as np

from darknet.graph.operations import Conv
from darknet.graph.values import Floats, Int8s
from darknet.runtime.library import NO_VIEW, KernelCall, Kernels, Kind, new_floats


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


def _repacked(
    conv: KernelCall, kind: Kind, source: Floats | Int8s, kernels: Kernels, scale: Floats | None = None
) -> Floats:
    call = KernelCall.from_buffer_copy(conv)
    call.int16 = kind == Kind.PACK_PAIRS
    packed = new_floats(kernels.packed_floats(call))
    call.kind, call.method = kind, conv.kind
    call.scale = None if scale is None else scale.ctypes.data
    call.other = NO_VIEW
    call.x.base, call.x.offset = 0, 0
    call.y.base, call.y.offset = 1, 0
    kernels.run_alone(call, source.ctypes.data, packed.ctypes.data)
    return packed


def pack(conv: KernelCall, op: Conv, kernels: Kernels) -> Floats:
    if conv.int8:
        kind = Kind.PACK_AMX if conv.kind == Kind.AMX else Kind.PACK_INT8
        return _repacked(conv, kind, np.ascontiguousarray(op.kernel), kernels)
    kernel = np.ascontiguousarray(_with_fewer_groups(op.kernel, op.groups, conv.groups), np.float32)
    kind = Kind.PACK_AMX if conv.kind == Kind.AMX else Kind.PACK
    packed = _repacked(conv, kind, kernel, kernels, per_channel(op.scale, conv.y.c, 1))
    return _repacked(conv, Kind.PACK_PAIRS, packed, kernels) if conv.int16 else packed
