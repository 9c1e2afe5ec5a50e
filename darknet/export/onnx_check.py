"""Runs an export in ONNX Runtime against its source.

Each stage is checked from the export's own previous one. End to end, a rounding error can tip a threshold or pass
through an exponential, and only a loose limit would do.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknet.backends.onnx.nms import MOST_CANDIDATES
from darknet.backends.onnx.session import open_session
from darknet.common.errors import DarknetError
from darknet.common.shape import Shape, Size
from darknet.export.onnx_model import Assembled
from darknet.export.onnx_recurrent import state_names
from darknet.formats.onnx_metadata import Form, Selection
from darknet.infer.detections import best_of_each_box
from darknet.infer.detector import Detector
from darknet.media.pictures import Pixels
from darknet.media.preprocess import Fit, boxes_in_picture, network_input
from darknet.nn.layers.recurrent import Recurrent
from darknet.nn.network import Network
from darknet.nn.train_step import size_of

Array = NDArray[Any]
Finding = tuple[str, float, float]  # a stage, its difference and its limit
_CPU = torch.device("cpu")
_LIMIT, _HALF_LIMIT, _INT8_LIMIT = 1e-3, 0.05, 0.5
_BYTE = 1.01 / 255  # OpenCV resizes in fixed point


def _difference(actual: Array, expected: Array, mean: bool = False) -> float:
    """As a share of the largest value; or the mean one, as a share of the spread. Values that overflow are left out."""
    if actual.shape != expected.shape:
        return np.inf
    known = np.abs(expected) < 1e30
    error = np.nan_to_num(np.abs(actual[known] - expected[known]), nan=np.inf)
    values = np.abs(expected[known])
    if mean:
        return float(error.mean() / max(values.mean(), 1e-12))
    return float(error.max(initial=0) / values.max(initial=1e-12))


def _selection_difference(detector: Detector, rows: Array, got: dict[str, Array], size: Size, s: Selection) -> float:
    """The share of boxes that only one side has, beyond one that a rounding error may tip."""
    found = detector._of_rows(torch.from_numpy(rows), size, s.thresh, 0.5, in_picture=True)
    found = best_of_each_box(found) if detector._best_class else found[np.argsort(-found.confidence, kind="stable")]
    ties = len(found) - len(np.unique(found.confidence))  # whose order is free
    found = detector._suppressed(found[:MOST_CANDIDATES], s.nms)[: s.most]
    count = int(got["count"])
    near = np.isclose(found.xyxy[:, None], got["boxes"][:count], rtol=1e-3, atol=0.01).all(2)
    same = near & (found.class_id[:, None] == got["classes"][:count])
    same &= np.isclose(found.confidence[:, None], got["scores"][:count], atol=1e-4)
    most = max(count, len(found))
    unmatched = most - int(same.any(1).sum())
    return max(unmatched - ties - count // 50, 0) / max(most, 1)


class _Check:
    def __init__(self, net: Network, built: Assembled, form: Form, fit: Fit) -> None:
        self._net, self._form, self._fit = net, form, fit
        probed = onnx.ModelProto()
        probed.CopyFrom(built.model)
        made = {name for node in probed.graph.node for name in node.output}
        probed.graph.output.extend({info.name: info for info in built.probes.values() if info.name in made}.values())
        self._session = open_session(probed.SerializeToString(), "cpu")
        self._probes = {key: info.name for key, info in built.probes.items()}

    def _first_states(self, batch: int, shape: Shape) -> dict[str, Array]:
        shapes = self._net._shapes_for(shape)
        states = {}
        for layer in self._net.layers:
            if isinstance(layer, Recurrent):
                sides = shapes[layer.index][1:] if layer.convolves else ()
                for name in state_names(layer):
                    states[name] = np.zeros((batch, layer._channels, *sides), np.float32)
        return {one.name: states[one.name] for one in self._session.get_inputs()[1:]}  # not those that were pruned

    def steps(self, given: Array, shape: Shape) -> Iterator[Finding]:
        """A recurrent network takes several steps."""
        names = [output.name for output in self._session.get_outputs()]
        states = self._first_states(len(given), shape)
        self._net.reset_state()
        for _ in range(3 if states else 1):
            got = {"input": given} | dict(zip(names, self._session.run(None, {"input": given, **states}), strict=True))
            states = {name: got[f"next_{name}"] for name in states}
            yield from self._stages(got | {key: got[name] for key, name in self._probes.items()})
        self._net.reset_state()

    def _stages(self, got: dict[str, Array]) -> Iterator[Finding]:
        x = torch.from_numpy(got["x"])
        size = picture = size_of(x)
        if self._form.preprocess:
            picture = got["input"].shape[2], got["input"].shape[1]
            yield self._preprocessing(got["input"], x)
        yield from self._network(got, x)
        if "rows" in got:
            yield from self._decoding(got, size, picture)
        if self._form.selection:
            detector = Detector(self._net, names=())
            for n, rows in enumerate(got["rows"]):
                chosen = {name: got[name][n] for name in ("count", "boxes", "scores", "classes")}
                yield "NMS", _selection_difference(detector, rows, chosen, picture, self._form.selection), _LIMIT

    def _preprocessing(self, pictures: Array, x: Tensor) -> Finding:
        shape = self._net.input_shape
        expected = torch.cat([network_input(pixels, shape, self._fit, _CPU, None) for pixels in pictures])
        limit = _LIMIT
        if shape.c == 1:  # the grey is rounded to bytes as well
            limit += 2 * _BYTE
        elif self._fit.as_opencv:
            limit += _BYTE
        return "preprocessing", float((x - expected).abs().max()), limit

    def _network(self, got: dict[str, Array], x: Tensor) -> Iterator[Finding]:
        net, form = self._net, self._form
        wanted = [head.sources[0] for head in net._heads] or [net._last]
        for index, y in enumerate(net._outputs(x, wanted)):
            if form.int8:
                yield "network", _difference(got[f"head{index}"], y.numpy(), mean=True), _INT8_LIMIT
            else:
                yield "network", _difference(got[f"head{index}"], y.numpy()), _HALF_LIMIT if form.half else _LIMIT

    def _decoding(self, got: dict[str, Array], size: Size, picture: Size) -> Iterator[Finding]:
        outputs = [head.forward(torch.from_numpy(got[f"head{i}"])) for i, head in enumerate(self._net._heads)]
        rows = self._net._decode(outputs, size).numpy()
        if self._form.preprocess:
            for own in rows:
                own[:, :4] = boxes_in_picture(own[:, :4], picture, size, self._fit)
        for columns in (slice(2), slice(2, 4), slice(4, None)):
            yield "decoding", _difference(got["rows"][..., columns], rows[..., columns]), _LIMIT


def _trials(net: Network, form: Form, fit: Fit, picture: Pixels | None) -> Iterator[tuple[Array, Shape]]:
    """Inputs, each with the shape that the network gets. They are noise unless there is a picture."""
    rng = np.random.default_rng(0)
    shape = net.input_shape
    if form.preprocess:
        batch = 2 if form.free_batch else 1
        for sides in ((37, 61), (shape.h + 30, shape.w // 2 + 1)):
            if picture is None:
                yield rng.integers(256, size=(batch, *sides, 3), dtype=np.uint8), shape
            else:
                yield np.stack([picture] * batch), shape
        return

    def one(own: Shape) -> Array:
        if picture is None:
            return rng.random((1, *own.dims), np.float32)
        return np.ascontiguousarray(network_input(picture, own, fit, _CPU, None))

    yield one(shape), shape
    if form.free_batch:
        other = form.other_size(shape)
        x = one(other)
        yield np.concatenate([x, x[..., ::-1]]), other


def verify(net: Network, built: Assembled, form: Form, fit: Fit, picture: Pixels | None) -> dict[str, float]:
    """The largest difference of each stage. `net` is on the CPU and in eval mode."""
    check = _Check(net, built, form, fit)
    largest: dict[str, float] = {}
    for given, shape in _trials(net, form, fit, picture):
        for stage, difference, limit in check.steps(given, shape):
            if not difference <= limit:
                problem = f"the export's {stage} differs from the source's by {difference:.2g}, so it is not written"
                if form.half or form.int8:
                    problem += "; this network needs more precision, so export it without half or int8"
                raise DarknetError(problem, net.path)
            largest[stage] = max(largest.get(stage, 0), difference)
    return largest
