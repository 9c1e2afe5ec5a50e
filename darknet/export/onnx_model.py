"""A whole network as one ONNX model."""

import math
from dataclasses import dataclass

import numpy as np
import onnx

import darknet
from darknet.backends.onnx.nms import write_selection
from darknet.backends.onnx.operations import Body
from darknet.backends.onnx.resize import rows_in_picture, write_fitting
from darknet.backends.onnx.writer import Value, Writer
from darknet.common.shape import Shape, Size
from darknet.export.onnx_heads import write_rows
from darknet.export.onnx_layers import require_built_in, write_layer
from darknet.formats.onnx_metadata import Form
from darknet.graph.ir import Graph
from darknet.graph.passes import optimise
from darknet.infer.detector import detector_classes
from darknet.media.preprocess import Fit
from darknet.nn.heads.base import AnchorHead, Head
from darknet.nn.network import Network

Dims = list[int | str]  # a text names a free one
Output = tuple[Value, Dims]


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


def _head_facts(head: Head, output: str) -> dict[str, object]:
    own = {key: getattr(head.opt, key) for key in ("scale_x_y", "new_coords", "softmax") if hasattr(head.opt, key)}
    return {"output": output, "type": head.kind, "classes": head.opt.classes, **own}


def _anchors_px(head: AnchorHead, size: Size) -> list[list[float]]:
    unit = head.anchor_unit((head.out_shape.w, head.out_shape.h), size)
    return (head.anchors[head.mask].cpu().numpy() * size / unit).tolist()


def described(net: Network, fit: Fit) -> dict[str, object]:
    """What a program with a decoder of its own needs to know."""
    shape = net.input_shape
    size = shape.w, shape.h
    facts: dict[str, object] = {}
    if net._heads:
        facts["strides"] = [stride_of(net, index) for index in net._head_indices]
        facts["anchors"] = [_anchors_px(head, size) for head in net._heads if isinstance(head, AnchorHead)]
        facts["heads"] = [_head_facts(head, name) for head, name in zip(net._heads, _raw_names(net), strict=True)]
    if not shape.flat:
        facts["preprocessing"] = {
            "size": size,
            "channels": "RGB" if shape.c == 3 else shape.c,
            "scale": 1 / 255,
            "fit": fit.kind,
            "fill": fit.fill,
            "resize": "bilinear, half-pixel centres" if fit.as_opencv else "bilinear, corners aligned",
        }
    return facts


def _declared(net: Network, body: Body, name: str, shape: Shape) -> Dims:
    """The dimensions of an output that has this shape at the cfg's size."""
    if not body.free_size:
        return [body.batch, *shape.dims]
    if not shape.flat:
        return [body.batch, shape.c, f"{name}_height", f"{name}_width"]
    c, h, w = net.input_shape
    grows = net._shapes_for(Shape(c, 2 * h, 2 * w))[net._last].c != shape.c
    return [body.batch, f"{name}_size" if grows else shape.c]


def _row_count(head: Head, shape: Shape) -> int:
    return len(head.mask) * shape.h * shape.w if isinstance(head, AnchorHead) else head.opt.side**2 * head.opt.num


def _delicate(model: onnx.ModelProto, graph: Graph) -> list[str]:
    convs = [node.name for node in model.graph.node if node.op_type == "Conv"]
    last = {f"layer{node.layer}" for node in graph.outputs}
    return convs[:1] + [name for name in convs if name.partition("/")[0] in last]


def assemble(net: Network, form: Form, fit: Fit) -> Assembled:
    shape, heads = net.input_shape, net._heads
    batch: int | str = "batch" if form.free_batch else 1
    w = Writer()
    if form.preprocess:
        w.scope = "preprocess"
        given = w.input("input", np.uint8, [batch, "height", "width", 3])
        x, share = write_fitting(given, shape, fit)
    else:
        dims: Dims = [shape.c, "height", "width"] if form.free_size else [*shape.dims]
        given = w.input("input", np.float32, [batch, *dims])
        x, share = given, None

    graph = optimise(net._lower(shape))
    body = Body(w, batch, form.free_size, write_layer)
    results = body.write(graph, x.cast(np.float16 if form.half else np.float32), net.layers)
    results = [y.cast(np.float32) for y in results]
    shapes = [node.shape for node in graph.outputs]
    size = body.sides(x, shape)[::-1]
    probes = {"x": x, **{f"head{index}": y for index, y in enumerate(results)}}

    outputs: dict[str, Output] = {}
    if form.raw:
        for name, y, own in zip(_raw_names(net), results, shapes, strict=True):
            outputs[name] = y, _declared(net, body, name, own)
    elif heads:
        for head in heads:
            require_built_in(head)
        classes = detector_classes(net)
        rows = write_rows(body, heads, results, shapes, size)
        w.scope = "select"
        if share is not None:
            rows = rows_in_picture(rows, share)
        probes["rows"] = rows
        if form.selection:
            whole = w.floats([given.dim(2), given.dim(1)] if form.preprocess else size)
            most = form.selection.most
            sizes: dict[str, Dims] = {"count": [], "boxes": [most, 4], "scores": [most], "classes": [most]}
            for name, y in write_selection(rows, heads[-1], classes, whole, form.selection).items():
                outputs[name] = y, [batch, *sizes[name]]
        else:
            count = "rows" if form.free_size else sum(map(_row_count, heads, shapes))
            outputs["output"] = rows, [batch, count, 5 + classes]
    elif net.layers[net._last].gives_vector:
        outputs["output"] = results[0].reshape(0, -1), [batch, shapes[0].size]
    else:
        outputs["output"] = results[0], _declared(net, body, "output", shapes[0])
    outputs |= {f"next_{name}": (y, own) for name, y, own in body.states}

    model = w.model([w.info(w.named(y, name), own) for name, (y, own) in outputs.items()])
    model.producer_name, model.producer_version = "darknet-torch", darknet.__version__
    return Assembled(model, {name: w.info(y, None) for name, y in probes.items()}, _delicate(model, graph))
