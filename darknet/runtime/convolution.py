"""Fills in a convolution's kernel call: its method, and its weights as that method reads them."""

from collections.abc import Hashable
from functools import partial

import numpy as np

from darknet.graph.operations import Conv, Int8Conv
from darknet.graph.values import Floats
from darknet.runtime.byte_maps import sums_fit
from darknet.runtime.library import ACTIVATION_CODES, KernelCall, Kernels, Kind
from darknet.runtime.packing import pack, per_channel
from darknet.runtime.schedule import choose_int8_method, choose_method, groups_to_merge, kernels_for, suits_amx

PackedWeights = dict[Hashable, Floats]  # shared between the programs of one network
_WINOGRAD_BITS = 25  # see kernels/winograd_int8.h


def describe_conv(call: KernelCall, op: Conv, kernels: Kernels, half: bool) -> None:
    """Fills in the call's window, activations and method. Its views must be set already."""
    call.size, call.pad, call.dilation, call.groups = op.kernel.shape[2], op.padding, op.dilation, op.groups
    call.stride_y, call.stride_x = op.stride
    call.activation, call.final = ACTIVATION_CODES[op.activation], ACTIVATION_CODES[op.final]
    call.int8 = isinstance(op, Int8Conv) and bool(call.x.step)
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
    key = (key, kernels.name, call.kind, call.tile, call.int16, call.int8)
    if key not in packed:
        packed[key] = pack(call, op, kernels)
    arrays = {"weights": packed[key], "bias": per_channel(op.bias, call.y.c, 0)}
    if call.int8:
        arrays["scale"] = per_channel(op.scale, call.y.c, 1) * np.float32(call.x.step)
    for field, array in arrays.items():
        setattr(call, field, array.ctypes.data)
    return list(arrays.values())
