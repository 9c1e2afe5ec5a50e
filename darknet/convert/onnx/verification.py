"""Runs an export in ONNX Runtime against its source.

Each stage is checked from the export's own previous one. End to end, a rounding error can tip a threshold or pass
through an exponential, and only a loose limit would do.
"""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from darknet.backends.onnx_runtime import open_session
from darknet.convert.onnx.assembly import Assembled
from darknet.convert.onnx.suppression import MOST_CANDIDATES
from darknet.data.fitting import Fit, boxes_in_picture, network_input
from darknet.data.pictures import Pixels
from darknet.errors import DarknetError
from darknet.formats.onnx_metadata import Form, Selection
from darknet.infer.detector import Detector, best_of_each_box
from darknet.layers.recurrent import Recurrent
from darknet.network import Network
from darknet.shape import Shape, Size
from darknet.stepping import size_of

Array = NDArray[Any]
_LIMIT, _HALF_LIMIT, _INT8_LIMIT = 1e-3, 0.05, 0.5
_BYTE = 1.01 / 255  # OpenCV resizes in fixed point


def _difference(actual: Array, expected: Array, mean: bool = False) -> float:
    """As a share of the largest value; or the mean one, as a share of the spread. Values that overflow are left out."""
    if actual.shape != expected.shape:
        return np.inf
    known = np.abs(expected) < 1e30
    error, values = np.nan_to_num(np.abs(actual[known] - expected[known]), nan=np.inf), np.abs(expected[known])
    return float(error.mean() / max(values.mean(), 1e-12) if mean else error.max(initial=0) / values.max(initial=1e-12))


def _selection_difference(detector: Detector, rows: Array, got: dict[str, Array], size: Size, s: Selection) -> float:
    """The share of boxes that only one side has, beyond one that a rounding error may tip."""
    found = detector._of_rows(torch.from_numpy(rows), size, s.thresh, 0.5, in_picture=True)
    found = best_of_each_box(found) if detector._best_class else found[np.argsort(-found.confidence, kind="stable")]
    ties = len(found) - len(np.unique(found.confidence))  # whose order is free
    found, count = detector._suppressed(found[:MOST_CANDIDATES], s.nms)[: s.most], int(got["count"])
    near = np.isclose(found.xyxy[:, None], got["boxes"][:count], rtol=1e-3, atol=0.01).all(2)
    same = near & (found.class_id[:, None] == got["classes"][:count])
    same &= np.isclose(found.confidence[:, None], got["scores"][:count], atol=1e-4)
    return max(max(count, len(found)) - int(same.any(1).sum()) - ties - count // 50, 0) / max(count, len(found), 1)


class _Check:
    def __init__(self, net: Network, built: Assembled, form: Form, fit: Fit) -> None:
        self._net, self._form, self._fit, probed = net, form, fit, onnx.ModelProto()
        probed.CopyFrom(built.model)
        made = {name for node in probed.graph.node for name in node.output}
        probed.graph.output.extend({info.name: info for info in built.probes.values() if info.name in made}.values())
        self._session, self._probes = (
            open_session(probed.SerializeToString(), "cpu"),
            {k: v.name for k, v in built.probes.items()},
        )

    def steps(self, given: Array, shape: Shape) -> Iterator[tuple[str, float, float]]:
        """Each stage's name, its difference and its limit. A recurrent network takes several steps."""
        net, shapes = self._net, self._net._shapes_for(shape)
        states = {}
        for layer in net.layers:
            for number in range(layer.states) if isinstance(layer, Recurrent) else ():
                sides = shapes[layer.index][1:] if layer.kind in ("crnn", "conv_lstm") else ()
                dims: list[int] = [len(given), cast("Recurrent", layer)._channels, *sides]
                states[f"state_{layer.index}_{number}"] = np.zeros(dims, np.float32)
        states = {one.name: states[one.name] for one in self._session.get_inputs()[1:]}
        net.reset_state()
        for _ in range(3 if states else 1):
            names = [output.name for output in self._session.get_outputs()]
            got = {"input": given} | dict(zip(names, self._session.run(None, {"input": given, **states}), strict=True))
            states = {name: got[f"next_{name}"] for name in states}
            yield from self._stages(got | {key: got[name] for key, name in self._probes.items()})
        net.reset_state()

    def _stages(self, got: dict[str, Array]) -> Iterator[tuple[str, float, float]]:
        net, form, x = self._net, self._form, torch.from_numpy(got["x"])
        size = picture = size_of(x)
        if form.preprocess:
            picture, cpu = (got["input"].shape[2], got["input"].shape[1]), torch.device("cpu")
            expected = torch.cat(
                [network_input(pixels, net.input_shape, self._fit, cpu, None) for pixels in got["input"]]
            )
            rounds = self._fit.as_opencv or net.input_shape.c == 1
            yield (
                "preprocessing",
                float((x - expected).abs().max()),
                _LIMIT + _BYTE * rounds * (1 + (net.input_shape.c == 1)),
            )
        wanted = [head.sources[0] for head in net._heads] or [net._last]
        limit = _INT8_LIMIT if form.int8 else _HALF_LIMIT if form.half else _LIMIT
        for index, y in enumerate(net._outputs(x, wanted)):
            yield "network", _difference(got[f"head{index}"], y.numpy(), mean=form.int8), limit
        if "rows" not in got:
            return
        rows = net._decode(
            [head.forward(torch.from_numpy(got[f"head{i}"])) for i, head in enumerate(net._heads)], size
        ).numpy()
        for own in rows if form.preprocess else ():
            own[:, :4] = boxes_in_picture(own[:, :4], picture, size, self._fit)
        for columns in (slice(2), slice(2, 4), slice(4, None)):
            yield "decoding", _difference(got["rows"][..., columns], rows[..., columns]), _LIMIT
        for n, own in enumerate(got["rows"]) if form.selection else ():
            chosen = {name: got[name][n] for name in ("count", "boxes", "scores", "classes")}
            yield "NMS", _selection_difference(Detector(net, names=()), own, chosen, picture, form.selection), _LIMIT  # type: ignore[arg-type]


def _trials(net: Network, form: Form, fit: Fit, picture: Pixels | None) -> Iterator[tuple[Array, Shape]]:
    rng, shape, rows = np.random.default_rng(0), net.input_shape, 1 + form.free_batch
    if form.preprocess:
        for sides in ((37, 61), (shape.h + 30, shape.w // 2 + 1)):
            yield (
                np.stack([picture] * rows)
                if picture is not None
                else rng.integers(256, size=(rows, *sides, 3), dtype=np.uint8),
                shape,
            )
        return
    for own, count in [(shape, 1), (form.other_size(shape), rows)][: 1 + form.free_batch]:
        x = (
            rng.random((1, *own.dims), np.float32)
            if picture is None
            else network_input(picture, own, fit, torch.device("cpu"), None).numpy()
        )
        yield np.concatenate([x, x[..., ::-1]][:count]), own


def verify(net: Network, built: Assembled, form: Form, fit: Fit, picture: Pixels | None) -> dict[str, float]:
    """The largest difference of each stage. `net` is on the CPU and in eval mode."""
    check, largest = _Check(net, built, form, fit), dict[str, float]()
    for given, shape in _trials(net, form, fit, picture):
        for stage, difference, limit in check.steps(given, shape):
            if not difference <= limit:
                fix = "; this network needs more precision, so export it without half or int8" * (
                    form.half or form.int8
                )
                raise DarknetError(
                    f"the export's {stage} differs from the source's by {difference:.2g}, so it is not written{fix}",
                    net.path,
                )
            largest[stage] = max(largest.get(stage, 0), difference)
    return largest
