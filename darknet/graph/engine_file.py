"""A model graph and its class names, to and from an engine file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import PathLike, ShapeError
from darknet.common.limits import MAX_CLASSES
from darknet.formats.engine_file import damaged, pack_engine, read_engine
from darknet.graph.ir import Graph
from darknet.graph.model_graph import class_count, split_model
from darknet.graph.operations import Int8Conv, neighbour_sums, require
from darknet.graph.serialization import graph_from_json, graph_to_json


class StoredEngine(NamedTuple):
    model: Graph
    names: Sequence[str]  # which may be none
    half: bool = False  # its kernels are stored as float16, and it runs in half precision
    notes: Any = None  # of an entry in the cache of graphs


def engine_bytes(engine: StoredEngine) -> bytes:
    """The content of an engine file."""
    arrays: dict[str, NDArray[Any]] = {}

    def store(array: NDArray[Any]) -> str:
        name = str(len(arrays))
        with np.errstate(over="ignore"):  # the export's check sees that
            arrays[name] = array.astype(np.float16) if engine.half and array.ndim == 4 else array
        return name

    document = {"names": list(engine.names), "half": engine.half, "graph": graph_to_json(engine.model, store)}
    return pack_engine(document | ({"notes": engine.notes} if engine.notes else {}), arrays)


def _is_text(name: object) -> bool:
    return isinstance(name, str) and not any("\ud800" <= letter <= "\udfff" for letter in name)


def load_engine(path: PathLike) -> StoredEngine:
    """Reads an engine file, and checks every shape, index and size in it."""
    document, arrays = read_engine(path)

    def load(name: Any, dtype: type) -> NDArray[Any]:
        """Each array serves once, so that a small file cannot ask for a great deal of memory for packed weights."""
        require(isinstance(name, str) and name in arrays, "names an array that is missing, or that is used twice")
        array = arrays.pop(name)
        array = array.astype(np.float32) if array.dtype == np.float16 else array
        require(array.dtype == dtype, "has an array of the wrong type")
        return array

    try:
        model, names = graph_from_json(document.get("graph"), load), document.get("names")
        split_model(model)
        for op in (node.op for node in model.nodes if isinstance(node.op, Int8Conv)):
            require(np.abs(neighbour_sums(op.kernel)).max(initial=0) <= 128, "it has INT8 weights that could saturate")
        require(type(half := document.get("half", False)) is bool, "its `half` is neither true nor false")
        require(class_count(model) <= MAX_CLASSES, f"it has more than {MAX_CLASSES:,} classes")
        require(isinstance(names, list) and all(map(_is_text, names)), "its class names are not text")
        assert isinstance(names, list)
        require(len(names) in (0, class_count(model)), "it has another number of names than of classes")
    except ShapeError as error:
        raise damaged(str(error), path) from None
    return StoredEngine(model, names, half, document.get("notes"))
