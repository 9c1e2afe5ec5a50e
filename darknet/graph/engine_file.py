"""A model graph and its class names, to and from an engine file."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from darknet.common.errors import PathLike, ShapeError
from darknet.common.limits import MAX_CLASSES
from darknet.formats.engine_file import damaged, pack_engine, read_engine
from darknet.graph.ir import Graph
from darknet.graph.operations import require
from darknet.graph.sections import class_count, split_model
from darknet.graph.serialization import graph_from_json, graph_to_json


def engine_bytes(model: Graph, names: Sequence[str]) -> bytes:
    arrays: dict[str, NDArray[Any]] = {}

    def store(array: NDArray[Any]) -> str:
        name = str(len(arrays))
        arrays[name] = array
        return name

    return pack_engine({"names": list(names), "graph": graph_to_json(model, store)}, arrays)


def _is_text(name: object) -> bool:
    return isinstance(name, str) and not any("\ud800" <= letter <= "\udfff" for letter in name)


def load_engine(path: PathLike) -> tuple[Graph, list[str]]:
    """The model graph, with every shape, index and size in it checked, and the names, if it has any."""
    document, arrays = read_engine(path)

    def load(name: Any, dtype: type) -> NDArray[Any]:
        """Each array serves once, so that a small file cannot ask for a great deal of memory for packed weights."""
        require(isinstance(name, str) and name in arrays, "names an array that is missing, or that is used twice")
        require(arrays[name].dtype == dtype, "has an array of the wrong type")
        return arrays.pop(name)

    try:
        model, names = graph_from_json(document.get("graph"), load), document.get("names")
        split_model(model)
        require(class_count(model) <= MAX_CLASSES, f"it has more than {MAX_CLASSES:,} classes")
        require(isinstance(names, list) and all(map(_is_text, names)), "its class names are not text")
        assert isinstance(names, list)
        require(len(names) in (0, class_count(model)), "it has another number of names than of classes")
    except ShapeError as error:
        raise damaged(str(error), path) from None
    return model, names
