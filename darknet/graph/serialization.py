"""A graph as JSON values and named arrays, and back. Reading trusts nothing: every field is held to its declared type,
and every node to its operation's rule."""

import dataclasses
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import ShapeError
from darknet.common.limits import MAX_NODES, MAX_VALUES
from darknet.common.shape import Shape
from darknet.graph import composites, decoding, operations, stages
from darknet.graph.anchor_free import DecodeDistances
from darknet.graph.attention import Attention
from darknet.graph.class_tree import ClassTree
from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Operation, require
from darknet.graph.task_decoding import DecodeTask, Prototypes
from darknet.graph.values import Floats, Indices, Int8s

# All that a file may name. A LayerCall is not among them: nothing in a file is executed.
STORABLE: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(operations.Input, operations.Conv, operations.ConvTranspose, operations.Affine, operations.Activate),
        *(operations.Int8Conv, operations.Quantize),
        *(operations.Add, operations.Multiply, operations.Concat, operations.Slice),
        *(operations.MaxPool, operations.AveragePool, operations.Mean, operations.Upsample),
        *(composites.Flatten, composites.AppendZeros, composites.Constant, composites.CentreCrop, composites.Reorg),
        *(composites.Resample, composites.Sign, composites.Softmax, composites.ChannelShares, composites.ChannelMax),
        *(composites.L2Normalize, composites.LocalResponseNorm, composites.LocalConv),
        *(decoding.DecodeYolo, decoding.DecodeGaussian, decoding.DecodeRegion, decoding.DecodeGrid),
        *(DecodeDistances, Attention, DecodeTask, Prototypes, composites.PixelShuffle),
        *(decoding.HeadOutput, stages.Resize, stages.Nms, stages.Probabilities, ClassTree),
    )
}
_DTYPES: dict[Any, type] = {Floats: np.float32, Indices: np.int64, Int8s: np.int8}
# The fields that older files lack.
_OPTIONAL = {stages.Resize: ("value_range", "tile", "stride"), stages.Nms: ("top_k", "thresh", "task", "class_thresh")}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)

StoreArray = Callable[[NDArray[Any]], Any]  # gives the JSON value that stands for an array
LoadArray = Callable[[Any, type], NDArray[Any]]  # from that value and the expected dtype


def to_json(value: Any, store_array: StoreArray) -> Any:
    """An operation, or one of its fields."""
    if isinstance(value, np.ndarray):
        dtype = np.float32 if value.dtype.kind == "f" else np.int8 if value.dtype == np.int8 else np.int64
        return store_array(value.astype(dtype, copy=False))
    if dataclasses.is_dataclass(value):
        fields = {field.name: to_json(getattr(value, field.name), store_array) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    return list(value) if isinstance(value, tuple) else value


@cache
def _field_types(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _dataclass_from_json(value: Any, expected: type, load_array: LoadArray) -> Any:
    require(isinstance(value, dict) and isinstance(value.get("type"), str), "is not an operation")
    kind = STORABLE.get(value["type"], object)
    require(issubclass(kind, expected), f"has the unknown or misplaced type {value['type'][:40]!r}")
    absent = set(_OPTIONAL.get(kind, ())) - value.keys()
    field_types = {name: hint for name, hint in _field_types(kind).items() if name not in absent}
    require(value.keys() - {"type"} == field_types.keys(), f"has other fields than a {kind.__name__}")
    return kind(**{name: from_json(value[name], hint, load_array) for name, hint in field_types.items()})


def _is_plain(value: Any, hint: Any) -> bool:
    if typing.get_origin(hint) is Literal:
        return type(value) is str and value in typing.get_args(hint)
    if hint is int:
        return type(value) is int and abs(value) <= MAX_VALUES
    if hint is float:
        return type(value) in (int, float) and abs(value) <= _LARGEST_FLOAT
    return type(value) is hint


def from_json(value: Any, hint: Any, load_array: LoadArray) -> Any:
    """The inverse of `to_json`, for a value whose declared type is `hint`. Raises ShapeError for any other value."""
    if typing.get_origin(hint) in (types.UnionType, typing.Union):  # X | None
        return None if value is None else from_json(value, typing.get_args(hint)[0], load_array)
    if hint in _DTYPES:
        return load_array(value, _DTYPES[hint])
    if hint == tuple[float, ...]:
        require(isinstance(value, list), "has something else in place of a list of numbers")
        return tuple(from_json(one, float, load_array) for one in value)
    if hint is Shape or typing.get_origin(hint) is tuple:
        length = 3 if hint is Shape else len(typing.get_args(hint))
        require(isinstance(value, list) and len(value) == length, f"has something else in place of {length} numbers")
        numbers = [from_json(one, int, load_array) for one in value]
        return Shape(*numbers) if hint is Shape else tuple(numbers)
    if hint is Operation or dataclasses.is_dataclass(hint):
        return _dataclass_from_json(value, typing.cast("type", hint), load_array)
    require(_is_plain(value, hint), f"has the wrong value {repr(value)[:40]}")
    return float(value) if hint is float else value


def graph_to_json(graph: Graph, store_array: StoreArray) -> list[dict[str, Any]]:
    """For a graph whose only output is its last node. Types are left out, since they follow from the operations."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    return [
        {"op": to_json(node.op, store_array), "inputs": [positions[one] for one in node.inputs], "layer": node.layer}
        for node in graph.nodes
    ]


def _node_from_json(entry: Any, earlier: list[Node], load_array: LoadArray) -> Node:
    require(isinstance(entry, dict) and entry.keys() == {"op", "inputs", "layer"}, "needs op, inputs and layer")
    require(isinstance(entry["inputs"], list), "has no list of inputs")
    positions = [from_json(position, int, load_array) for position in entry["inputs"]]
    require(all(0 <= position < len(earlier) for position in positions), "reads something that is no earlier node")
    op = from_json(entry["op"], Operation, load_array)
    return Node(op, tuple(earlier[position] for position in positions), from_json(entry["layer"], int, load_array))


def graph_from_json(entries: Any, load_array: LoadArray) -> Graph:
    require(isinstance(entries, list) and 0 < len(entries) <= MAX_NODES, f"the graph needs 1 to {MAX_NODES:,} nodes")
    nodes: list[Node] = []
    for entry in entries:
        try:
            nodes.append(_node_from_json(entry, nodes, load_array))
        except ShapeError as error:
            raise ShapeError(f"node {len(nodes)} {error}") from None
    return Graph(tuple(nodes), (nodes[-1],))
