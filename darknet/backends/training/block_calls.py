"""The kernel calls of a *block*: a convolution, a bias or batch norm, and the activation.

Training is bound by memory more than by arithmetic. So the calls that need no sum over the whole batch take a few
pictures at a time, and what passes between them stays in the cache.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet.backends.training.launch import Dims, Launch, dense, view
from darknet.common.shape import Shape, slide
from darknet.runtime import schedule
from darknet.runtime.library import ACTIVATION_CODES, NO_VIEW, KernelCall, Kernels, Kind, View, new_floats

# The buffers of a launch; kernels/normalize.h names the first five too. Going back, SCALES and BIASES take gradients,
# and LATER_GRADIENT is what the input's later readers have given it.
SCALES, BIASES, MEANS, VARIANCES, TABLE, KERNEL, INPUT, PRODUCT, OUTPUT = range(9)
INPUT_GRADIENT, KERNEL_GRADIENT, LATER_GRADIENT = range(9, 12)
PACKED, SUMS, CACHED, KERNEL_SUMS = range(12, 16)  # workspaces; CACHED has a group's product, or the gradient of that
TABLE_ROWS = 6
_KEPT = 2048  # launches: enough for a deep network at several sizes
_WIDEST_JOINED = 288  # channels of the pixels that are taken as one


class Block(NamedTuple):
    filters: int
    size: int
    stride: tuple[int, int] = (1, 1)
    padding: int = 0
    dilation: int = 1
    groups: int = 1  # 1, or one for each channel
    activation: str = "linear"
    eps: float = 0.0  # of batch norm; 0 for a fixed scale and bias
    momentum: float = 0.0
    half: bool = False  # it multiplies in 16 bits where that is faster
    float16: bool = False  # with batch norm: the product is kept in 16 bits

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def output(self, x: Dims) -> Dims:
        return dense(x[0], *slide(Shape(*x[1:4]), self.filters, self.span, self.stride, 2 * self.padding))

    def product(self, x: Dims) -> Dims:
        """As `output`, for the convolution's result. Its pitch counts words, which may hold two values."""
        y = self.output(x)
        return (*y[:4], -(-self.filters // 2)) if self.float16 else y

    def pixels_abreast(self, x: Dims, lanes: int) -> int:
        """How many pixels batch norm and the activation take as one, so that their channels fill whole vectors."""
        count, (_, _, h, w, _) = lanes // math.gcd(self.filters, lanes), self.output(x)
        is_even = self.filters % 2 == 0 and h * w % count == 0
        return count if is_even and count * self.filters <= _WIDEST_JOINED else 1


@cache
def _zeros(count: int) -> NDArray[np.float32]:
    zeros = new_floats(count)
    zeros.fill(0)
    return zeros


def _changed(call: KernelCall, **fields: object) -> KernelCall:
    call = KernelCall.from_buffer_copy(call)
    for name, value in fields.items():
        setattr(call, name, value)
    return call


def _moved(old: View, base: int) -> View:
    return View(base, 0, old.h, old.w, old.c, old.pitch)


class _Calls:
    def __init__(self, block: Block, x: Dims, kernels: Kernels, threads: int) -> None:
        self.block, self.kernels, self.threads = block, kernels, threads
        self.x, self.y = x, block.output(x)
        self.conv = self.convolution(view(INPUT, x), view(PRODUCT, self.y), x[0], block.padding, block.half)
        self.wide = self.convolution(self.conv.x, self.conv.y, x[0], block.padding, half=False)
        self.floats = kernels.packed_floats(self.wide)
        self.group = schedule.pictures_at_a_time(self.conv, self.floats, threads)
        self.groups = [(first, min(self.group, x[0] - first)) for first in range(0, x[0], self.group)]
        self.cached_floats = self.group * block.filters * self.y[2] * self.y[3]
        self.abreast = block.pixels_abreast(x, kernels.lanes)
        self.row = -(-block.filters * self.abreast // kernels.lanes) * kernels.lanes

    def convolution(self, x: View, y: View, batch: int, padding: int, half: bool) -> KernelCall:
        b = self.block
        call = KernelCall(Kind.GEMM, batch, x, y, NO_VIEW, b.size, *b.stride, padding, b.dilation, b.groups)
        call.bias, call.weights_base = _zeros(y.c).ctypes.data, PACKED
        schedule.choose_method(call, self.kernels, half, trains=True)
        return call

    def part(self, conv: KernelCall, count: int, x: View, y: View, other: View = NO_VIEW) -> KernelCall:
        call = _changed(conv, batch=count, x=x, y=y, other=other)
        if call.kind != Kind.SCATTER:
            schedule.cut_into_tasks(call, self.kernels, self.threads)
        return call

    def packing(self, conv: KernelCall, turned: bool = False) -> KernelCall:
        x, y = _moved(conv.x, KERNEL), _moved(conv.y, PACKED)
        return _changed(conv, kind=Kind.PACK, method=conv.kind, x=x, y=y, turned=turned)

    def product(self, first: int) -> View:
        return view(PRODUCT, self.block.product(self.x), first)

    def _joined(self, maps: View) -> View:
        if self.abreast == 1:
            return maps
        pixels = maps.h * maps.w // self.abreast
        return View(maps.base, maps.offset, 1, pixels, maps.c * self.abreast, maps.pitch * self.abreast)

    def normalizing(self, kind: Kind, count: int, x: View, y: View, other: View = NO_VIEW) -> KernelCall:
        call = KernelCall(kind, count, *map(self._joined, (x, y, other)), groups=self.abreast, weights_base=TABLE)
        call.float16 = self.block.float16
        call.activation = ACTIVATION_CODES[self.block.activation]
        call.eps, call.momentum = self.block.eps, self.block.momentum
        call.shares = schedule.shares_of_pixels(count * call.x.h * call.x.w, self.threads)
        return call

    def backward_calls(self) -> tuple[KernelCall, KernelCall]:
        """What makes the input's gradient, and the convolution whose packed weights that reads."""
        b = self.block
        x, y = view(CACHED, self.y), view(INPUT_GRADIENT, dense(*self.x[:4]))
        if turns_kernel(b):
            conv = self.convolution(x, y, self.x[0], b.span - 1 - b.padding, b.half)
            return conv, conv
        scatter = conv = self.convolution(x, y, self.x[0], b.padding, half=False)
        if b.groups == 1:  # a 1 x 1 convolution makes each pixel's window
            conv = KernelCall(
                Kind.GEMM, self.x[0], x, View(y.base, 0, x.h, x.w, b.size**2 * y.c), NO_VIEW, 1, 1, 1, 0, 1, 1
            )
            schedule.choose_method(conv, self.kernels, b.half, trains=True)
        block = schedule.scatter_block(conv.y.c, self.kernels)
        return _changed(scatter, kind=Kind.SCATTER, method=conv.kind, int16=conv.int16, block=block), conv


def turns_kernel(block: Block) -> bool:
    """Whether the backward pass is itself a convolution. If not, it takes the kernel as [filter][tap][channel]."""
    return block.stride == (1, 1) and block.padding < block.span


@lru_cache(_KEPT)
def forward_launch(block: Block, x: Dims, output_pitch: int, kernels: Kernels, threads: int) -> Launch:
    s = _Calls(block, x, kernels, threads)
    output = (*s.y[:4], output_pitch)
    settle = s.normalizing(Kind.SETTLE, x[0], s.product(0), View(SUMS))
    calls, last_calls, shares = [s.packing(s.conv), *([] if block.eps else [settle])], list[KernelCall](), 0
    for first, count in s.groups:
        product = view(CACHED, s.y) if block.float16 else s.product(first)
        calls.append(s.part(s.conv, count, view(INPUT, x, first), product))
        if block.eps:
            calls.append(s.normalizing(Kind.MOMENTS, count, product, View(SUMS, 4 * s.row * shares), s.product(first)))
            shares += calls[-1].shares
        result = s.normalizing(Kind.NORMALIZE, count, s.product(first), view(OUTPUT, output, first))
        (last_calls if block.eps else calls).append(result)
    if block.eps:
        calls += [_changed(settle, shares=shares), *reversed(last_calls)]
    work = [kernels.packed_floats(s.conv), 4 * s.row * shares, block.float16 * s.cached_floats]
    return Launch(kernels, threads, calls, work)


@lru_cache(_KEPT)
def frozen_launch(block: Block, x: Dims, output_pitch: int, kernels: Kernels, threads: int) -> Launch:
    """As in inference, one call for a block that needs no gradient. The caller sets `scale` and then `bias`."""
    s = _Calls(block, x, kernels, threads)
    conv = s.part(s.conv, x[0], view(INPUT, x), view(OUTPUT, (*s.y[:4], output_pitch)))
    conv.activation = ACTIVATION_CODES[block.activation]
    return Launch(kernels, threads, [s.packing(s.conv), conv], [kernels.packed_floats(s.conv)])


@lru_cache(_KEPT)
def backward_launch(
    block: Block, x: Dims, gradient: Dims, to_input: bool, later: Dims | None, kernels: Kernels, threads: int
) -> Launch:
    """The calls of a block's backward pass. The OUTPUT buffer holds the output's gradient."""
    s = _Calls(block, x, kernels, threads)
    back, packed = s.backward_calls()
    cached = view(CACHED, s.y)
    sums = s.normalizing(Kind.GRADIENT_MOMENTS, x[0], s.product(0), View(SUMS), view(OUTPUT, gradient))
    calls = [sums, _changed(sums, kind=Kind.SETTLE_BACK)]
    if to_input:
        calls.append(s.packing(packed, turned=block.groups == 1 or turns_kernel(block)))
    summing = _changed(s.wide, kind=Kind.KERNEL_GRADIENT, method=s.wide.kind, other=cached, batch=s.groups[-1][1])
    summing.y.base = KERNEL_SUMS
    schedule.choose_gradient_method(summing, kernels, block.half)
    schedule.cut_gradient_into_tasks(summing, s.floats, kernels, threads)  # for the smallest group
    for index, (first, count) in enumerate(reversed(s.groups)):
        calls.append(s.normalizing(Kind.NORMALIZE_BACK, count, s.product(first), cached, view(OUTPUT, gradient, first)))
        calls.append(_changed(summing, batch=count, x=view(INPUT, x, first), adds=index > 0))
        if to_input:
            added = view(LATER_GRADIENT, later, first) if later else NO_VIEW
            calls.append(s.part(back, count, cached, view(INPUT_GRADIENT, dense(*x[:4]), first), added))
    summed, unpacked = _moved(s.conv.x, KERNEL_SUMS), _moved(cached, KERNEL_GRADIENT)
    calls.append(_changed(summing, kind=Kind.UNPACK, x=summed, y=unpacked))
    work = [kernels.packed_floats(packed), 4 * s.row * sums.shares, s.cached_floats, summing.shares * s.floats]
    return Launch(kernels, threads, calls, work)
