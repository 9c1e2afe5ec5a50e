"""Lays a convolution's weights out as its kernel reads them."""

import numpy as np

from darknet.graph.operations import Conv
from darknet.graph.values import Floats
from darknet.runtime.library import NO_VIEW, KernelCall, Kernels, Kind, new_floats


def per_channel(values: Floats | None, channels: int, default: float) -> Floats:
    """With the slack that a kernel may read."""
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


def pack(conv: KernelCall, op: Conv, kernels: Kernels) -> Floats:
    packed = new_floats(kernels.packed_floats(conv))
    kernel = np.ascontiguousarray(_with_fewer_groups(op.kernel, op.groups, conv.groups), np.float32)
    scale = per_channel(op.scale, conv.y.c, 1)
    call = KernelCall.from_buffer_copy(conv)
    call.kind, call.method = Kind.PACK, conv.kind
    call.scale = scale.ctypes.data
    call.other = NO_VIEW
    call.x.base, call.x.offset = 0, 0
    call.y.base, call.y.offset = 1, 0
    kernels.run_alone(call, kernel.ctypes.data, packed.ctypes.data)
    return packed
