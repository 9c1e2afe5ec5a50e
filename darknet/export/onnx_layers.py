"""The layers that the Engine runs as torch calls, in ONNX. Each function mirrors that layer's `forward`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from darknet.backends.onnx.activations import activate
from darknet.backends.onnx.operations import Body, upsampled, window_of
from darknet.backends.onnx.writer import Dim, Value
from darknet.common.errors import DarknetError
from darknet.common.shape import Shape
from darknet.export import onnx_recurrent as recurrent
from darknet.export.onnx_heads import tree_softmax, write_head_output
from darknet.nn.heads.base import Head
from darknet.nn.layers.base import Layer
from darknet.nn.layers.recurrent import Recurrent

Inputs = Sequence[Value]
Shapes = Sequence[Shape]


def _crop(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    y = xs[0]
    for axis, side, kept in zip((2, 3), b.sides(y, shapes[0]), layer.out_shape[1:], strict=True):
        start = (side - kept) // 2
        y = y.slice(axis, start, start + kept)
    return y if layer.opt.noadjust else 2 * y - 1


def _deconvolutional(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    opt = layer.opt
    scale, bias = layer.affine.folded()
    kernel = layer.weights if scale is None else layer.weights * scale.view(-1, 1, 1)
    window = window_of(opt.size, (opt.stride,) * 2, 2 * opt.margin)
    return activate(opt.activation, xs[0].op("ConvTranspose", kernel, bias, **window))


def _implicit(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    return b.w.constant(layer.weights[None], xs[0].dtype).op("Expand", b.w.sizes([xs[0].dim(0), 1, 1, 1]))


def _l2norm(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    x = xs[0].cast(np.float32)
    return (x / (x * x).sum(1).op("Sqrt").maximum(1e-20)).cast(xs[0].dtype)


def _local(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    opt = layer.opt
    numbers = torch.arange(1.0, shapes[0].size + 1, dtype=torch.float64).view(1, *shapes[0])
    places = F.unfold(numbers, opt.size, padding=opt.pad, stride=opt.stride)[0].T  # 0 is the padding
    windows = xs[0].reshape(0, -1).pad([0, 1], [0, 0]).op("Gather", b.w.constant(places, np.int64), axis=1)
    y = windows.permute(1, 0, 2).op("MatMul", layer.weights.transpose(1, 2)).permute(1, 2, 0)
    return activate(opt.activation, y.reshape(-1, *layer.out_shape) + layer.biases.view(layer.out_shape))


def _local_avgpool(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    return xs[0].op("AveragePool", **window_of(layer.size, layer.stride, layer.padding))


def _maxpool_depth(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    x, count = xs[0], layer.opt.out_channels
    h, w = b.sides(x, shapes[0])
    if extra := -shapes[0].c % count:  # repeat the channels that share a maximum with those that are missing
        x = b.w.concat([x, x.slice(1, count - extra, count)], 1)
    y = x.reshape(0, -1, count, h, w).op("ReduceMax", axes=[1], keepdims=0)
    return recurrent.write_block(b, layer.blur, y, shapes[0]._replace(c=count)) if layer.blur else y


def _normalization(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    opt = layer.opt
    x = xs[0].cast(np.float32)
    channels = np.arange(shapes[0].c)
    distance = channels - channels[:, None]
    window = ((distance >= -((opt.size - 1) // 2)) & (distance <= opt.size // 2)) * 1.0 - (channels == opt.size // 2)
    sums = (x * x).op("Conv", window[:, :, None, None], kernel_shape=[1, 1])
    return (x * (opt.kappa + opt.alpha * sums) ** -opt.beta).cast(xs[0].dtype)


def _reorg(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    opt, x, k = layer.opt, xs[0], layer.opt.stride
    if getattr(opt, "extra", 0):
        return x.reshape(0, -1).pad([0, 0], [0, opt.extra])
    c = shapes[0].c
    h, w = b.sides(x, shapes[0])
    result: tuple[Dim, ...] = (c // k**2, h * k, w * k) if opt.reverse else (c * k**2, h // k, w // k)
    if layer.kind == "reorg3d":
        c, h, w = result
    if getattr(opt, "flatten", False):
        y = (x.reshape(0, -1, c) if opt.reverse else x.reshape(0, c, -1)).permute(0, 2, 1)
    elif opt.reverse:
        y = x.reshape(-1, k, k, c // k**2, h, w).permute(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(-1, c // k**2, h, k, w, k).permute(0, 3, 5, 1, 2, 4)
    return y.reshape(-1, *result)


def _route(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    part = layer.opt.group_id
    counts = [shape.c // layer.opt.groups for shape in shapes]
    return b.w.concat([x.slice(1, part * n, (part + 1) * n).reshape(0, -1) for x, n in zip(xs, counts, strict=True)], 1)


def _scale_channels(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    return activate(layer.opt.activation, xs[1] * xs[0])


def _placed(b: Body, x: Value, shape: Shape, like: Value, its_shape: Shape) -> Value:
    """x where a shortcut adds it to `like`: sampled or spread at whole steps, with zeros where it does not reach."""
    y = x.slice(1, 0, its_shape.c)
    if shape.c < its_shape.c:
        rest = [0] * (len(shape.dims) - 1)
        y = y.pad([0, 0, *rest], [0, its_shape.c - shape.c, *rest])
    if shape[1:] == its_shape[1:]:
        return y
    if (step := its_shape.w // shape.w) > 1:
        h, w = b.sides(x, shape)
        y = y.unsqueeze(3, 5).pad([0] * 6, [0, 0, 0, step - 1, 0, step - 1]).reshape(0, 0, h * step, w * step)
    sample = max(shape.w // its_shape.w, 1)
    y = y.slice(2, 0, step=sample).slice(3, 0, step=sample)
    h, w = b.sides(like, its_shape)
    return y.pad([0] * 4, [0, 0, h, w]).slice(2, 0, h).slice(3, 0, w)


def _shortcut(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    opt, y = layer.opt, xs[0]
    terms = [_placed(b, x, shape, y, shapes[0]) for x, shape in zip(xs[1:], shapes[1:], strict=True)]
    if layer.weights is not None:
        first, *shares = layer._shares(layer.weights).view(len(xs), -1, *[1] * (len(shapes[0].dims) - 1))
        y = y * first
        terms = [term * share for term, share in zip(terms, shares, strict=True)]
    for x, shape, term in zip(xs[1:], shapes[1:], terms, strict=True):
        if opt.alpha != 1:  # which counts only where something is added
            y = y * (1 + (opt.alpha - 1) * _placed(b, x * 0 + 1, shape, y, shapes[0]))
        y = y + (term if opt.beta == 1 else opt.beta * term)
    return activate(opt.activation, y)


def _softmax(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    opt = layer.opt
    if opt.spatial and layer.hierarchy is None:
        return xs[0].op("Softmax", axis=1)
    x = xs[0].reshape(0, -1)
    if opt.temperature != 1:
        x = x / opt.temperature
    if layer.hierarchy is not None:
        return tree_softmax(x, layer.hierarchy)
    if opt.groups == 1:
        return x.op("Softmax", axis=1)
    return x.reshape(0, opt.groups, -1).op("Softmax", axis=2).reshape(0, -1)


def _upsample(b: Body, layer: Any, xs: Inputs, shapes: Shapes) -> Value:
    k = layer.opt.stride
    y = upsampled(xs[0], k) if k > 0 else xs[0].op("AveragePool", **window_of(-k, (-k, -k), 0)) * k**2
    return y * layer.opt.scale


_WRITERS: dict[str, Callable[[Body, Any, Inputs, Shapes], Value]] = {
    "crop": _crop,
    "deconvolutional": _deconvolutional,
    "implicit": _implicit,
    "l2norm": _l2norm,
    "local": _local,
    "local_avgpool": _local_avgpool,
    "maxpool": _maxpool_depth,
    "normalization": _normalization,
    "reorg": _reorg,
    "reorg3d": _reorg,
    "route": _route,
    "scale_channels": _scale_channels,
    "shortcut": _shortcut,
    "softmax": _softmax,
    "upsample": _upsample,
}


def require_built_in(layer: Layer) -> None:
    if not type(layer).forward.__module__.startswith("darknet."):
        problem = f"[{layer.kind}] has a forward of your own, which cannot be written as ONNX"
        raise DarknetError(problem, layer._path, layer.line)


def write_layer(b: Body, layer: Layer, xs: Inputs, shapes: Shapes) -> Value:
    require_built_in(layer)
    if isinstance(layer, Recurrent):
        return recurrent.write_step(b, layer, xs[0], shapes[0])
    if isinstance(layer, Head):
        return write_head_output(b, layer, xs[0], shapes[0])
    return _WRITERS[layer.kind](b, layer, xs, shapes)
