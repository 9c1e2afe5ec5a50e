"""Writes ONNX nodes from ordinary expressions. What is known at export time stays a number or a NumPy array."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from darknet.graph.arrays import Dim

OPSET, _IR_VERSION = 17, 8  # old enough for TensorRT 8, OpenVINO and OpenCV
_END = 2**31 - 1
_SHARED_SIZE = 8  # equal constants of up to this many values are stored once


def _binary(kind: str, swapped: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        other = other if isinstance(other, Value) else self.w.constant(other, self.dtype)
        inputs = (other, self) if swapped else (self, other)
        return self.w.op(kind, *inputs, dtype=bool if kind == "Greater" else None)

    return apply


class Value:
    """A tensor of the graph. A size that is known only at run time is one with a single integer."""

    __array_ufunc__ = None  # so that an array on the left defers to these methods

    def __init__(self, w: Writer, name: str, dtype: Any) -> None:
        self.w, self.name, self.dtype = w, name, np.dtype(dtype)
        self._casts = {self.dtype: self}

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__  # for integers, which Div truncates
    __gt__, __lt__ = _binary("Greater"), _binary("Greater", swapped=True)
    __pow__ = _binary("Pow")
    __and__ = _binary("And")
    minimum, maximum = _binary("Min"), _binary("Max")

    def __getitem__(self, key: tuple[Any, ...]) -> Value:
        """Slices the tensor. The key holds only slices, which may follow an ellipsis."""
        axes = range(-len(key), 0) if key[0] is Ellipsis else range(len(key))
        result = self
        for axis, part in zip(axes, key, strict=True):
            if part is not Ellipsis and part != slice(None):
                start = 0 if part.start is None else part.start
                result = result.slice(axis, start, _END if part.stop is None else part.stop, part.step or 1)
        return result

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.w.op(kind, self, *others, **attributes)

    def cast(self, dtype: Any) -> Value:
        """The value in another type. Each cast is written only once."""
        wanted = np.dtype(dtype)
        if wanted not in self._casts:
            self._casts[wanted] = self.op("Cast", to=helper.np_dtype_to_tensor_dtype(wanted), dtype=wanted)
        return self._casts[wanted]

    def sigmoid(self) -> Value:
        return self.op("Sigmoid")

    def clip(self, low: float, high: float) -> Value:
        return self.op("Clip", float(low), float(high))

    def reshape(self, *dims: Dim) -> Value:
        """Reshapes the tensor. A 0 keeps that dimension as it is."""
        return self.op("Reshape", self.w.sizes(dims))

    def permute(self, *axes: int) -> Value:
        return self.op("Transpose", perm=axes)

    def unsqueeze(self, *axes: int) -> Value:
        return self.op("Unsqueeze", self.w.sizes(axes))

    def slice(self, axis: int, start: Dim, stop: Dim = _END, step: Dim = 1) -> Value:
        return self.op("Slice", *(self.w.sizes([one]) for one in (start, stop, axis, step)))

    def pad(self, before: Sequence[Dim], after: Sequence[Dim], value: float = 0) -> Value:
        return self.op("Pad", self.w.sizes([*before, *after]), self.w.constant(value, self.dtype))

    def sum(self, axis: int) -> Value:
        return self.op("ReduceSum", self.w.sizes([axis]))

    def amax(self, axis: int) -> Value:
        return self.op("ReduceMax", axes=[axis])

    def dim(self, axis: int) -> Value:
        return self.op("Shape", dtype=np.int64).slice(0, axis, axis + 1)


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._small: dict[tuple[object, ...], Value] = {}
        self._numbers = itertools.count()
        self.scope = "net"  # the start of new names

    def _name(self, kind: str) -> str:
        return f"{self.scope}/{kind}_{next(self._numbers)}"

    def input(self, name: str, dtype: Any, dims: Sequence[int | str]) -> Value:
        value = Value(self, name, dtype)
        self.inputs.append(self.info(value, dims))
        return value

    def info(self, value: Value, dims: Sequence[int | str] | None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), dims)

    def constant(self, data: Any, dtype: Any) -> Value:
        array = np.asarray(data, dtype)
        if array.size > _SHARED_SIZE:
            return self._new_constant(array)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._small:
            self._small[key] = self._new_constant(array)
        return self._small[key]

    def _new_constant(self, array: NDArray[Any]) -> Value:
        value = Value(self, self._name("constant"), array.dtype)
        self._constants.append(numpy_helper.from_array(array, value.name))
        return value

    def op(self, kind: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Value:
        """Writes a node with one output. Plain inputs become constants of the output's type; None leaves one out."""
        return self.several(kind, inputs, [dtype or inputs[0].dtype], **attributes)[0]

    def several(self, kind: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attributes: Any) -> list[Value]:
        outputs = [Value(self, self._name(kind), dtype) for dtype in dtypes]
        given = (x if x is None or isinstance(x, Value) else self.constant(x, dtypes[0]) for x in inputs)
        names = ["" if x is None else x.name for x in given]
        self.nodes.append(helper.make_node(kind, names, [y.name for y in outputs], outputs[0].name, **attributes))
        return outputs

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def sizes(self, dims: Sequence[Dim]) -> Value:
        if not any(isinstance(dim, Value) for dim in dims):
            return self.constant(dims, np.int64)
        return self.concat([dim if isinstance(dim, Value) else self.constant([dim], np.int64) for dim in dims], 0)

    def floats(self, dims: Sequence[Dim]) -> Any:
        return self.sizes(dims).cast(np.float32) if any(isinstance(d, Value) for d in dims) else np.array(dims, "f4")

    def arange(self, count: Dim) -> Value:
        stop = count.op("Squeeze") if isinstance(count, Value) else count
        return self.op("Range", 0, stop, 1, dtype=np.int64)

    @contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def named(self, value: Value, name: str) -> Value:
        self.nodes.append(helper.make_node("Identity", [value.name], [name], name))
        return Value(self, name, value.dtype)

    def model(self, outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        """Builds the model, with only the nodes and constants that the outputs need."""
        needed = {output.name for output in outputs}
        kept = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                kept.append(node)
                inner = (one for attribute in node.attribute for one in attribute.g.node)
                needed.update(name for one in (node, *inner) for name in one.input)
        constants = [tensor for tensor in self._constants if tensor.name in needed]
        graph = helper.make_graph(kept[::-1], "darknet", self.inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION)
