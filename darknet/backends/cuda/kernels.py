"""Convolutions in Triton, with the bias, activations and shortcut in their store.

A map is a matrix with a row per pixel. Its `step` from row to row, and its count of channels, come in units of
IN or OUT values, which tells the compiler how wide a load or store may be.
"""

import triton
import triton.language as tl

ACTIVATIONS = ("linear", "relu", "relu6", "leaky", "revleaky", "relie", "logistic", "swish", "mish")

# Triton would compile a kernel again for each of these that is 1, or a multiple of 16.
_SIZES = ["pixels", "filters", "channels", "x_step", "y_step", "shortcut_step", "span", "parts"]
_WINDOW = ["height", "width", "rows", "columns", "size", "down", "across", "padding", "dilation"]
_kernel = triton.jit(do_not_specialize=_SIZES + _WINDOW)


@triton.jit
def _activate(x, NAME: tl.constexpr):
    if NAME == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif NAME == "relu6":
        x = tl.where(x < 0, 0.0, tl.where(x > 6, 6.0, x))
    elif NAME == "leaky" or NAME == "revleaky":
        x = tl.where(x < 0, 0.1 * x, x)
    elif NAME == "relie":
        x = tl.where(x < 0, 0.01 * x, x)
    elif NAME == "logistic":
        x = tl.sigmoid(x)
    elif NAME == "swish":
        x = x * tl.sigmoid(x)
    elif NAME == "mish":  # tanh(log(1 + e)) = n / (n + 2)
        e = tl.exp(tl.minimum(x, 20.0))
        n = e * (e + 2)
        x = x * (n / (n + 2))
    return x


@triton.jit
def _store(sums, pixel, channel, pixels, filters, y, y_step, bias, shortcut, shortcut_step, OUT, FIRST, FINAL):
    inside = (pixel < pixels)[:, None] & (channel < filters * OUT)[None, :]
    row = pixel.to(tl.int64)[:, None]
    if bias is not None:
        sums += tl.load(bias + channel)[None, :]
    sums = _activate(sums, FIRST)
    if shortcut is not None:
        sums += tl.load(shortcut + row * shortcut_step * OUT + channel[None, :], inside).to(tl.float32)
        sums = _activate(sums, FINAL)
    tl.store(y + row * y_step * OUT + channel[None, :], sums.to(y.dtype.element_ty), inside)


@triton.jit
def _corners(pixel, height, width, rows, columns, down, across, padding):
    """Where the windows start: their row, their column, and that pixel's number."""
    top = pixel // columns % rows * down - padding
    left = pixel % columns * across - padding
    return top, left, ((pixel // (rows * columns)).to(tl.int64) * height + top) * width + left


@_kernel
def product(
    x, x_step, channels, high, low, span,
    height, width, rows, columns, size, down, across, padding, dilation,
    pixels, filters, y, y_step, bias, shortcut, shortcut_step,
    OUT: tl.constexpr, FIRST: tl.constexpr, FINAL: tl.constexpr,
    IN: tl.constexpr, PIXELS: tl.constexpr, FILTERS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Windows times filters. The grid's second axis splits the sum into parts of `span` blocks, stored in turn.

    Tensor cores keep 11 of a float32's 24 bits, so both sides are split into a high and a low half.
    """
    across_tiles = tl.cdiv(filters * OUT, FILTERS)
    pixel = tl.program_id(0) // across_tiles * PIXELS + tl.arange(0, PIXELS)
    channel = tl.program_id(0) % across_tiles * FILTERS + tl.arange(0, FILTERS)
    top, left, corner = _corners(pixel, height, width, rows, columns, down, across, padding)
    top = tl.where(pixel < pixels, top, height)
    windows = x + corner * x_step * IN
    lane = tl.arange(0, DEPTH)
    blocks = tl.cdiv(size * size * channels * IN, DEPTH)
    weights = channel.to(tl.int64)[None, :] * blocks * DEPTH + lane[:, None]

    sums = tl.zeros((PIXELS, FILTERS), tl.float32)
    first = tl.program_id(1) * span
    for block in range(first, tl.minimum(first + span, blocks)):
        unit = block * (DEPTH // IN) + lane // IN
        tap = unit // channels
        dy, dx = tap // size * dilation, tap % size * dilation
        row, column = top[:, None] + dy[None, :], left[:, None] + dx[None, :]
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width) & (tap < size * size)[None, :]
        offset = ((dy * width + dx) * x_step + unit % channels) * IN + lane % IN
        a = tl.load(windows[:, None] + offset[None, :], inside, 0.0)
        b = tl.load(high + weights + block * DEPTH)
        if low is None:
            sums = tl.dot(a, b, sums)
        else:
            a_high = (a.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)
            small = tl.dot(a_high, tl.load(low + weights + block * DEPTH), input_precision="tf32")
            small = tl.dot(a - a_high, b, small, input_precision="tf32")
            sums += tl.dot(a_high, b, small, input_precision="tf32")  # their own sums round towards zero, and drift

    y += tl.program_id(1).to(tl.int64) * pixels * y_step * OUT
    _store(sums, pixel, channel, pixels, filters, y, y_step, bias, shortcut, shortcut_step, OUT, FIRST, FINAL)


@_kernel
def add_parts(
    x, parts,
    pixels, filters, y, y_step, bias, shortcut, shortcut_step,
    OUT: tl.constexpr, FIRST: tl.constexpr, FINAL: tl.constexpr,
    PIXELS: tl.constexpr, FILTERS: tl.constexpr,
):  # fmt: skip
    """Finishes a product that was split, always in the same order."""
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    channel = tl.program_id(1) * FILTERS + tl.arange(0, FILTERS)
    inside = (pixel < pixels)[:, None] & (channel < filters * OUT)[None, :]
    sums = tl.zeros((PIXELS, FILTERS), tl.float32)
    for part in tl.range(parts, loop_unroll_factor=4):
        sums += tl.load(x + (part * pixels + pixel)[:, None] * filters * OUT + channel[None, :], inside, 0.0)
    _store(sums, pixel, channel, pixels, filters, y, y_step, bias, shortcut, shortcut_step, OUT, FIRST, FINAL)


@_kernel
def depthwise(
    x, x_step, weights,
    height, width, rows, columns, down, across, padding, dilation,
    pixels, filters, y, y_step, bias, shortcut, shortcut_step,
    OUT: tl.constexpr, FIRST: tl.constexpr, FINAL: tl.constexpr,
    SIZE: tl.constexpr, PIXELS: tl.constexpr, FILTERS: tl.constexpr,
):  # fmt: skip
    """One filter per channel. The weights have a row per tap."""
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    channel = tl.program_id(1) * FILTERS + tl.arange(0, FILTERS)
    top, left, corner = _corners(pixel, height, width, rows, columns, down, across, padding)
    real = channel < filters * OUT
    sums = tl.zeros((PIXELS, FILTERS), tl.float32)
    for tap in tl.range(SIZE * SIZE, loop_unroll_factor=min(SIZE * SIZE, 25)):
        dy, dx = tap // SIZE * dilation, tap % SIZE * dilation
        inside = (pixel < pixels) & (top + dy >= 0) & (top + dy < height) & (left + dx >= 0) & (left + dx < width)
        at = x + (corner + dy * width + dx)[:, None] * x_step * OUT + channel[None, :]
        weight = tl.load(weights + tap * filters * OUT + channel, real)
        sums += tl.load(at, inside[:, None] & real[None, :], 0.0).to(tl.float32) * weight[None, :]
    _store(sums, pixel, channel, pixels, filters, y, y_step, bias, shortcut, shortcut_step, OUT, FIRST, FINAL)
