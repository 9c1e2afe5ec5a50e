"""A network graph in ONNX's standard operators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from darknet.backends.onnx.activations import activate
from darknet.backends.onnx.arrays import OnnxArrays
from darknet.backends.onnx.quantization import int8_operands, write_rounding
from darknet.backends.onnx.writer import Value, Writer
from darknet.graph import operations as ops
from darknet.graph.composites import Composite
from darknet.graph.decoding import Decode
from darknet.graph.ir import Graph, Node

WriteCall = Callable[[Node, Sequence[Value]], Value]  # for a LayerCall


def _window(size: int, stride: tuple[int, int], padding: int) -> dict[str, Sequence[int]]:
    return {"kernel_shape": [size] * 2, "strides": stride, "pads": [padding // 2] * 2 + [padding - padding // 2] * 2}


class GraphWriter:
    """Writes a graph's nodes. The arithmetic is in `dtype`, except that composites and decoding use float32."""

    def __init__(self, w: Writer, dtype: Any, free_size: bool) -> None:
        self.w = w
        self.dtype = dtype
        self.xp = OnnxArrays(w, free_size)

    def write(self, graph: Graph, x: Value, write_call: WriteCall | None = None) -> dict[Node, Value]:
        """Writes the graph for the input x, and returns every node's value."""
        values = {graph.input: x}
        for node in graph.nodes[1:]:
            self.w.scope = f"layer{node.layer}"
            dtype = np.float32 if isinstance(node.op, Composite | Decode) else self.dtype
            inputs = [values[source].cast(dtype) for source in node.inputs]
            if isinstance(node.op, Decode):
                height, width = self.xp.sides(x, graph.input.shape)
                values[node] = node.op.all_rows(self.xp, inputs[0], node.inputs[0].shape, (width, height))
            elif isinstance(node.op, ops.LayerCall) and write_call:
                values[node] = write_call(node, inputs)
            else:
                values[node] = self._write_node(node, inputs)
        return values

    def _write_node(self, node: Node, inputs: list[Value]) -> Value:
        x = inputs[0]
        match op := node.op:
            case ops.Conv():
                window = _window(op.kernel.shape[2], op.stride, 2 * op.padding)
                bias = np.zeros(len(op.kernel)) if op.bias is None else op.bias
                x, kernel = (
                    int8_operands(op, node.inputs[0], x) if isinstance(op, ops.Int8Conv) else (x, op.scaled_kernel())
                )
                y = x.op("Conv", kernel, bias, dilations=[op.dilation] * 2, group=op.groups, **window)
                y = activate(op.activation, y)
                return activate(op.final, y + inputs[1]) if len(inputs) > 1 else y
            case ops.Quantize():
                return write_rounding(x, op)
            case ops.ConvTranspose():
                return x.op("ConvTranspose", op.kernel, **_window(op.kernel.shape[2], (op.stride,) * 2, 2 * op.padding))
            case ops.Affine():
                dims = (-1, *[1] * (len(node.shape.dims) - 1))
                return (x if op.scale is None else x * op.scale.reshape(dims)) + op.bias.reshape(dims)
            case ops.Activate():
                return activate(op.name, x)
            case ops.Add():
                return x + inputs[1]
            case ops.Multiply():
                return x * inputs[1]
            case ops.Concat():
                return self.w.concat(inputs, 1)
            case ops.Slice():
                return x[:, op.start : op.start + op.channels]
            case ops.MaxPool():
                return x.op("MaxPool", **_window(op.size, op.stride, op.padding))
            case ops.AveragePool():
                return x.op("AveragePool", **_window(op.size, op.stride, op.padding))
            case ops.Mean():
                return x.op("GlobalAveragePool")
            case ops.Upsample():
                scales = self.w.constant([1, 1, op.factor, op.factor], np.float32)
                nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return x.op("Resize", None, scales, **nearest)
            case Composite():
                return op.compute(self.xp, inputs, [source.shape for source in node.inputs])
        raise TypeError(f"{node} has no ONNX form")
