"""A network graph in ONNX's standard operators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from darknet.backends.onnx.arrays import OnnxArrays
from darknet.backends.onnx.writer import Value, Writer
from darknet.graph import operations as ops
from darknet.graph.composites import Composite
from darknet.graph.decoding import Decode
from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Int8Conv, Quantize
from darknet.graph.quantization import moves_bytes

WriteCall = Callable[[Node, Sequence[Value]], Value]  # for a LayerCall


def _ramps(x: Value, low: float, high: float, outer: float, gain: float = 1, lift: float = 0) -> Value:
    inner = x.clip(low, high)
    return inner * gain + lift + outer * (x - inner)


def _stair(x: Value) -> Value:
    whole, halves = x.op("Floor"), (x / 2).op("Floor")
    return halves + (x - whole) * (whole - 2 * halves)


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "relu": lambda x: x.op("Relu"),
    "leaky": lambda x: x.op("LeakyRelu", alpha=0.1),
    "relie": lambda x: x.op("LeakyRelu", alpha=0.01),
    "ramp": lambda x: x.op("Relu") + 0.1 * x,
    "elu": lambda x: x.op("Elu"),
    "selu": lambda x: x.op("Selu", alpha=1.6732, gamma=1.0507),
    "logistic": lambda x: x.sigmoid(),
    "loggy": lambda x: (x / 2).op("Tanh"),
    "tanh": lambda x: x.op("Tanh"),
    "hardtan": lambda x: x.clip(-1, 1),
    "lhtan": lambda x: _ramps(x, 0, 1, 0.001),
    "plse": lambda x: _ramps(x, -4, 4, 0.01, 1 / 8, 0.5),
    "stair": _stair,
    "relu6": lambda x: x.clip(0, 6),
    "swish": lambda x: x * x.sigmoid(),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "hard_mish": lambda x: x * (x / 2 + 1).clip(0, 1),
    "gelu": lambda x: x * (x * (1.5957691 + 0.0713548 * x * x)).sigmoid(),
}


def activate(name: str, x: Value) -> Value:
    return _FUNCTIONS[name](x)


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


def write_rounding(x: Value, op: Quantize) -> Value:
    """Writes a QuantizeLinear and DequantizeLinear pair. It uses signed bytes, which TensorRT needs."""
    step, zero_point = x.w.constant(op.step, np.float32), x.w.constant(op.zero_point - 128, np.int8)
    whole = x.op("QuantizeLinear", step, zero_point, dtype=np.int8)
    return whole.op("DequantizeLinear", step, zero_point, dtype=np.float32)


def int8_operands(op: Int8Conv, source: Node, x: Value) -> tuple[Value, Value]:
    """A convolution's input and kernel, each straight from a DequantizeLinear."""
    origin = source
    while moves_bytes(origin):
        origin = origin.inputs[0]
    if origin is not source and isinstance(origin.op, Quantize):
        x = write_rounding(x, origin.op)  # which changes no value
    steps, zero_points = x.w.constant(op.scale, np.float32), x.w.constant(np.zeros(len(op.kernel)), np.int8)
    return x, x.w.constant(op.kernel, np.int8).op("DequantizeLinear", steps, zero_points, axis=0, dtype=np.float32)
