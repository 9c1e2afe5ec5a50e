"""The Engine's graph in ONNX."""

from collections.abc import Callable, Sequence

import numpy as np

from darknet.backends.onnx.activations import activate
from darknet.backends.onnx.writer import Dim, Value, Writer
from darknet.common.shape import Shape
from darknet.graph import ir
from darknet.nn.layers.base import Layer

WriteLayer = Callable[["Body", Layer, Sequence[Value], Sequence[Shape]], Value]


def window_of(size: int, stride: tuple[int, int], padding: int) -> dict[str, Sequence[int]]:
    return {"kernel_shape": [size] * 2, "strides": stride, "pads": [padding // 2] * 2 + [padding - padding // 2] * 2}


class Body:
    """`batch` is 1 or the name of a free dimension; `free_size` says that height and width are free too."""

    def __init__(self, w: Writer, batch: int | str, free_size: bool, write_layer: WriteLayer) -> None:
        self.w = w
        self.batch = batch
        self.free_size = free_size
        self._write_layer = write_layer
        self.states: list[tuple[str, Value, list[int | str]]] = []  # each input's name, next value and dimensions

    def sides(self, x: Value, shape: Shape) -> tuple[Dim, Dim]:
        return (x.dim(2), x.dim(3)) if self.free_size else (shape.h, shape.w)

    def write(self, graph: ir.Graph, x: Value, layers: Sequence[Layer] | None = None) -> list[Value]:
        """A layer's own graph has no `layers`, and no call of one."""
        values = {graph.input: x}
        for node in graph.nodes[1:]:
            if layers:
                self.w.scope = f"layer{node.layer}"
            inputs = [values[source] for source in node.inputs]
            if isinstance(node.op, ir.Call) and node.op.name == "layer" and layers:
                values[node] = self._write_layer(self, layers[node.layer], inputs, [one.shape for one in node.inputs])
            else:
                values[node] = self._node(node, inputs)
        return [values[node] for node in graph.outputs]

    def _node(self, node: ir.Node, inputs: list[Value]) -> Value:
        x = inputs[0]
        match op := node.op:
            case ir.Conv():
                kernel = op.scaled_kernel()
                window = window_of(kernel.shape[2], op.stride, 2 * op.padding)
                bias = np.zeros(len(kernel)) if op.bias is None else op.bias
                y = x.op("Conv", kernel, bias, dilations=[op.dilation] * 2, group=op.groups, **window)
                y = activate(op.activation, y)
                return activate(op.final, y + inputs[1]) if len(inputs) > 1 else y
            case ir.Affine():
                dims = (-1, *[1] * (len(node.shape.dims) - 1))
                return (x if op.scale is None else x * op.scale.view(dims)) + op.bias.view(dims)
            case ir.Activate():
                return activate(op.name, x)
            case ir.Add():
                return x + inputs[1]
            case ir.Multiply():
                return x * inputs[1]
            case ir.Concat():
                return self.w.concat(inputs, 1)
            case ir.Slice():
                return x.slice(1, op.start, op.start + node.shape.c)
            case ir.MaxPool():
                return x.op("MaxPool", **window_of(op.size, op.stride, op.padding))
            case ir.Mean():
                return x.op("GlobalAveragePool")
            case ir.Upsample():
                return upsampled(x, op.factor)
            case ir.Call(name="signs"):
                return (x > 0).cast(x.dtype) * 2 - 1
            case ir.Call(name="flatten"):
                return x.reshape(-1, *node.shape)
        raise TypeError(f"{op} has no ONNX form")


def upsampled(x: Value, factor: int) -> Value:
    scales = x.w.constant([1, 1, factor, factor], np.float32)
    return x.op(
        "Resize", None, scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
