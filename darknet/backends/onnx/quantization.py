"""INT8 in ONNX's QDQ form: a runtime sees the QuantizeLinear and DequantizeLinear around a Conv, and fuses them."""

import numpy as np

from darknet.backends.onnx.writer import Value
from darknet.graph.ir import Node
from darknet.graph.operations import Int8Conv, Quantize
from darknet.graph.quantization import moves_bytes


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
