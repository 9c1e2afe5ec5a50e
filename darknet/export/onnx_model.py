"""A whole network as one ONNX model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import onnx

import darknet
from darknet.backends.onnx.nms import write_nms
from darknet.backends.onnx.operations import GraphWriter
from darknet.backends.onnx.resize import rows_in_picture, write_resize
from darknet.backends.onnx.writer import Value, Writer
from darknet.common.shape import Shape, Size
from darknet.export.onnx_recurrent import State, write_step
from darknet.formats.onnx_metadata import ExportOptions
from darknet.graph.decoding import Decode, join_rows
from darknet.graph.ir import Graph, Node
from darknet.graph.model_graph import split_off_decoders
from darknet.graph.stages import Nms, Resize
from darknet.graph.values import Rows
from darknet.nn.heads.base import AnchorHead, Head
from darknet.nn.heads.detection import Detection
from darknet.nn.layers.recurrent import Recurrent
from darknet.nn.lowering import result_of
from darknet.nn.network import Network

Dims = list[int | str]  # a text names a free one
Output = tuple[Value, Dims]


@dataclass(frozen=True)
class Assembled:
    model: onnx.ModelProto
    decoders: list[Decode]
    states: list[State]
    probes: dict[str, onnx.ValueInfoProto]  # inner values that the check looks at: x, head0 ... and rows


def _head_strides(net: Network) -> list[tuple[Head, int]]:
    """For each input of each head: the head, and how many of the network's input pixels a cell spans."""
    shapes = net.shapes_for(net.input_shape)
    return [
        (head, round(net.input_shape.w / (head.opt.side if isinstance(head, Detection) else shapes[source].w or 1)))
        for head in net.head_layers
        for source in head.decoded_sources
    ]


def _raw_names(net: Network) -> list[str]:
    """p3 has a stride of 8, p4 of 16, and so on."""
    strides = _head_strides(net)
    names = [f"p{round(math.log2(max(stride, 1)))}" for _, stride in strides]
    return [
        name if names.count(name) == 1 else f"{name}_{head.index}"
        for name, (head, _) in zip(names, strides, strict=True)
    ]


def _head_facts(head: Head, output: str) -> dict[str, object]:
    own = {
        key: getattr(head.opt, key) for key in ("scale_x_y", "new_coords", "softmax", "bins") if hasattr(head.opt, key)
    }
    return {"output": output, "type": head.kind, "classes": head.opt.classes, **own}


def _anchors_px(head: AnchorHead, size: Size) -> list[list[float]]:
    unit = head.decoder.anchor_unit((head.out_shape.w, head.out_shape.h), size)
    return (head.anchors[head.mask].cpu().numpy() * size / unit).tolist()


def described(net: Network, resize: Resize) -> dict[str, object]:
    """Metadata for a program that resizes and decodes by itself: strides, anchors, heads and preprocessing."""
    shape = net.input_shape
    size = shape.w, shape.h
    facts: dict[str, object] = {}
    if net.head_layers:
        heads, facts["strides"] = zip(*_head_strides(net), strict=True)
        facts["anchors"] = [_anchors_px(head, size) for head in net.head_layers if isinstance(head, AnchorHead)]
        facts["heads"] = [_head_facts(head, name) for head, name in zip(heads, _raw_names(net), strict=True)]
        facts |= {"task": net.task} if net.task_branch else {}
        facts |= {"thresholds": net.options.class_thresh} if net.options.class_thresh else {}
    if not shape.flat:
        facts["preprocessing"] = {
            "size": size,
            "channels": {3: "RGB", 4: "RGBA"}.get(shape.c, shape.c),
            "scale": 1 / 255,
            "fit": resize.mode,
            "fill": resize.fill,
            "resize": "bilinear, half-pixel centres" if resize.as_opencv else "bilinear, corners aligned",
        }
    return facts


class _Assembly:
    def __init__(self, net: Network, form: ExportOptions) -> None:
        self._net, self._form = net, form
        self._batch: int | str = "batch" if form.free_batch else 1
        self._w = Writer()
        self._writer = GraphWriter(self._w, np.float16 if form.half else np.float32, form.free_size)
        self._states: list[State] = []

    def _write_call(self, node: Node, inputs: Sequence[Value]) -> Value:
        layer = self._net.layers[node.layer]
        if not (isinstance(layer, Recurrent) and type(layer).forward.__module__.startswith("darknet.")):
            raise layer.cfg_error("has a forward of your own, which cannot be written as ONNX unless it has a `lower`")
        y, states = write_step(self._writer, layer, inputs[0], node.inputs[0].shape, self._batch, self._form.free_size)
        self._states += states
        return y

    def _write_input(self, resize: Resize) -> tuple[Value, Value, Value | None]:
        """What the model is given, the network's input, and the share of that which a letterboxed picture covers."""
        shape = resize.shape
        if self._form.preprocess:
            self._w.scope = "preprocess"
            given = self._w.input("input", np.uint8, [self._batch, "height", "width", resize.picture_channels])
            return given, *write_resize(given, resize)
        dims: Dims = [shape.c, "height", "width"] if self._form.free_size else [*shape.dims]
        given = self._w.input("input", np.float32, [self._batch, *dims])
        return given, given, None

    def _declared(self, name: str, shape: Shape) -> Dims:
        """The dimensions of an output that has this shape at the cfg's size."""
        if not self._form.free_size:
            return [self._batch, *shape.dims]
        if not shape.flat:
            return [self._batch, shape.c, f"{name}_height", f"{name}_width"]
        c, h, w = self._net.input_shape
        grows = self._net.shapes_for(Shape(c, 2 * h, 2 * w))[self._net.output_layer.index].c != shape.c
        return [self._batch, f"{name}_size" if grows else shape.c]

    def _detector_outputs(self, graph: Graph, decoders: list[Decode], rows: Value, unit: Any) -> dict[str, Output]:
        """`unit` is the width and height of what the boxes are measured in."""
        classes, selection = max(op.classes for op in decoders), self._form.selection
        if not selection:
            count = sum(node.type.count for node in graph.outputs if isinstance(node.type, Rows))
            length = 5 + classes + cast("Rows", graph.outputs[0].type).task_values
            return {"output": (rows, [self._batch, "rows" if self._form.free_size else count, length])}
        nms, most = cast("Nms", result_of(self._net)), selection.most
        chosen = write_nms(rows, nms, decoders[-1].has_objectness_gate, classes, self._w.floats(unit), selection)
        dims: dict[str, Dims] = {"count": [], "boxes": [most, 4], "scores": [most], "classes": [most]}
        return {name: (y, [self._batch, *dims[name]]) for name, y in chosen.items()}

    def run(self, graph: Graph, resize: Resize) -> Assembled:
        net, form, w = self._net, self._form, self._w
        body, decoders = split_off_decoders(graph)
        given, x, share = self._write_input(resize)
        values = self._writer.write(graph, x, self._write_call)
        results = [values[node].cast(np.float32) for node in body.outputs]
        probes = {"x": x, **{f"head{index}": y for index, y in enumerate(results)}}

        outputs: dict[str, Output]
        if form.raw:
            named = zip(_raw_names(net), results, body.outputs, strict=True)
            outputs = {name: (y, self._declared(name, node.shape)) for name, y, node in named}
        elif decoders:
            w.scope = "select"
            levels = graph.outputs[: -1 if net.task == "masks" else None]
            rows = join_rows(
                self._writer.xp, [values[node] for node in levels], [op.classes for op in decoders[: len(levels)]]
            )
            probes["rows"] = rows = rows if share is None else rows_in_picture(rows, share)
            sides = (given.dim(1), given.dim(2)) if form.preprocess else self._writer.xp.sides(x, net.input_shape)
            outputs = self._detector_outputs(graph, decoders, rows, sides[::-1])
            if net.task == "masks":
                outputs["prototypes"] = results[-1], self._declared("prototypes", body.outputs[-1].shape)
        elif net.output_layer.gives_vector:
            outputs = {"output": (results[0].reshape(0, -1), [self._batch, body.outputs[0].shape.size])}
        else:
            outputs = {"output": (results[0], self._declared("output", body.outputs[0].shape))}
        outputs |= {f"next_{state.name}": (state.next_value, state.declared) for state in self._states}

        model = w.model([w.info(w.named(y, name), dims) for name, (y, dims) in outputs.items()])
        model.producer_name, model.producer_version = "darknet-torch", darknet.__version__
        declared_probes = {name: w.info(y, None) for name, y in probes.items()}
        return Assembled(model, decoders, self._states, declared_probes)


def assemble(net: Network, graph: Graph, form: ExportOptions, resize: Resize) -> Assembled:
    """Builds the ONNX model, with the stages that `form` asks for. `graph` is the network's, at the cfg's size."""
    return _Assembly(net, form).run(graph, resize)
