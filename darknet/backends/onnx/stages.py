"""What is needed to run one of our ONNX files, as its metadata holds it: the graph's operations at both ends."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet.common.limits import MAX_VALUES
from darknet.graph.decoding import Decode
from darknet.graph.model_graph import Result
from darknet.graph.operations import Operation, require
from darknet.graph.serialization import from_json, to_json
from darknet.graph.stages import Resize
from darknet.graph.values import Picture


class Stages(NamedTuple):
    resize: Resize
    decoders: Sequence[Decode]
    result: Result
    classes: int
    states: Mapping[str, Sequence[int]]  # a recurrent network's further inputs, each with its dimensions

    def to_json(self) -> dict[str, Any]:
        operations = [to_json(op, np.ndarray.tolist) for op in (self.resize, *self.decoders, self.result)]
        return {"operations": operations, "classes": self.classes, "states": dict(self.states)}


def _inline_array(values: Any, dtype: type) -> NDArray[Any]:
    return np.array(values, dtype)


def stages_from_json(entry: Any) -> Stages:
    resize, *decoders, result = (from_json(op, Operation, _inline_array) for op in entry["operations"])
    in_order = isinstance(resize, Resize) and isinstance(result, Result)
    require(in_order and all(isinstance(op, Decode) for op in decoders), "has its stages out of order")
    resize.output_type(Picture())
    classes = from_json(entry["classes"], int, _inline_array)
    require(classes > 0 and all(op.classes <= classes for op in decoders), "has a wrong count of classes")
    states = {name: [from_json(side, int, _inline_array) for side in dims] for name, dims in entry["states"].items()}
    require(all(min(dims) > 0 and math.prod(dims) <= MAX_VALUES for dims in states.values()), "has a wrong state")
    return Stages(resize, decoders, result, classes, states)
