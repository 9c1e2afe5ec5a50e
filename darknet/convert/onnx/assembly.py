"""A whole network as one ONNX model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

import darknet
from darknet.convert.onnx.body import Body
from darknet.convert.onnx.heads import write_rows
from darknet.convert.onnx.layers import require_built_in, write_layer
from darknet.convert.onnx.picture import rows_in_picture, write_fitting
from darknet.convert.onnx.suppression import write_selection
from darknet.convert.onnx.writer import Value, Writer
from darknet.data.fitting import Fit
from darknet.formats.onnx_metadata import Form
from darknet.graph.passes import optimise
from darknet.layers.head import AnchorHead
from darknet.network import Network

Output = tuple[Value, list[int | str]]


@dataclass(frozen=True)
class Assembled:
    model: onnx.ModelProto
    probes: dict[str, onnx.ValueInfoProto]  # inner values that the check looks at: x, head0 ... and rows
    delicate: list[str]  # the nodes of the first convolution and of those before the heads


def stride_of(net: Network, index: int) -> int:
    head = net.layers[index]
    return round(net.input_shape.w / (head.out_shape.w or head.opt.side))


def _raw_names(net: Network) -> list[str]:
    """p3 has a stride of 8, p4 of 16, and so on."""
    names = [f"p{round(math.log2(max(stride_of(net, index), 1)))}" for index in net._head_indices]
    return [
        name if names.count(name) == 1 else f"{name}_{index}"
        for name, index in zip(names, net._head_indices, strict=True)
    ]


def described(net: Network, fit: Fit) -> dict[str, object]:
    """What a program with a decoder of its own needs to know."""
    heads = [
        {"output": name, "type": head.kind, "classes": head.opt.classes}
        | {key: getattr(head.opt, key) for key in ("scale_x_y", "new_coords", "softmax") if hasattr(head.opt, key)}
        for name, head in zip(_raw_names(net), net._heads, strict=True)
    ]
    size = net.input_shape.w, net.input_shape.h
    anchors = [
        (
            head.anchors[head.mask].cpu().numpy() * size / head.anchor_unit((head.out_shape.w, head.out_shape.h), size)
        ).tolist()
        for head in net._heads
        if isinstance(head, AnchorHead)
    ]
    resize = "bilinear, " + ("half-pixel centres" if fit.as_opencv else "corners aligned")
    fitting = {"size": size, "channels": "RGB" if net.input_shape.c == 3 else net.input_shape.c, "scale": 1 / 255}
    fitting |= {"fit": fit.kind, "fill": fit.fill, "resize": resize}
    found = {"strides": [stride_of(net, index) for index in net._head_indices], "anchors": anchors, "heads": heads}
    return (found if heads else {}) | ({} if net.input_shape.flat else {"preprocessing": fitting})


def assemble(net: Network, form: Form, fit: Fit) -> Assembled:
    w, shape, heads = Writer(), net.input_shape, net._heads
    batch: int | str = "batch" if form.free_batch else 1
    share, graph = None, optimise(net._lower(shape))
    if form.preprocess:
        w.scope = "preprocess"
        x, share = write_fitting(given := w.input("input", np.uint8, [batch, "height", "width", 3]), shape, fit)
    else:
        x = given = w.input(
            "input", np.float32, [batch, *((shape.c, "height", "width") if form.free_size else shape.dims)]
        )
    body = Body(w, batch, form.free_size, write_layer)
    results = [
        y.cast(np.float32) for y in body.write(graph, x.cast(np.float16 if form.half else np.float32), net.layers)
    ]
    shapes, size = [node.shape for node in graph.outputs], body.sides(x, shape)[::-1]
    probes = {"x": x, **{f"head{index}": y for index, y in enumerate(results)}}

    def dims(name: str, own: tuple[int, ...]) -> list[int | str]:
        sides: list[int | str] = [f"{name}_height", f"{name}_width"] if form.free_size and own[1:] else [*own[1:]]
        return [
            batch,
            f"{name}_size"
            if form.free_size
            and not own[1:]
            and net._shapes_for(shape._replace(h=2 * shape.h, w=2 * shape.w))[net._last].c != own[0]
            else own[0],
            *sides,
        ]

    outputs: dict[str, Output]
    if form.raw:
        outputs = {
            name: (y, dims(name, own.dims)) for name, y, own in zip(_raw_names(net), results, shapes, strict=True)
        }
    elif heads:
        for head in heads:
            require_built_in(head)
        rows, classes = write_rows(body, heads, results, shapes, size), max(head.opt.classes for head in heads)
        w.scope = "select"
        rows = probes["rows"] = rows if share is None else rows_in_picture(rows, share)
        count = sum(
            len(h.mask) * s.h * s.w if isinstance(h, AnchorHead) else h.opt.side**2 * h.opt.num
            for h, s in zip(heads, shapes, strict=True)
        )
        outputs = {"output": (rows, [batch, "rows" if form.free_size else count, 5 + classes])}
        if s := form.selection:
            whole = w.floats([given.dim(2), given.dim(1)] if form.preprocess else size)
            sizes: dict[str, list[Any]] = {"count": [], "boxes": [s.most, 4], "scores": [s.most], "classes": [s.most]}
            outputs = {
                name: (y, [batch, *sizes[name]])
                for name, y in write_selection(rows, heads[-1], classes, whole, s).items()
            }
    elif net.layers[net._last].gives_vector:
        outputs = {"output": (results[0].reshape(0, -1), [batch, shapes[0].size])}
    else:
        outputs = {"output": (results[0], dims("output", shapes[0].dims))}
    outputs |= {f"next_{name}": (y, own) for name, y, own in body.states}
    model = w.model([w.info(w.named(y, name), own) for name, (y, own) in outputs.items()])
    model.producer_name, model.producer_version = "darknet-torch", darknet.__version__
    convs = [node.name for node in model.graph.node if node.op_type == "Conv"]
    last = {f"layer{node.layer}" for node in graph.outputs}
    delicate = convs[:1] + [name for name in convs if name.partition("/")[0] in last]
    return Assembled(model, {name: w.info(y, None) for name, y in probes.items()}, delicate)
