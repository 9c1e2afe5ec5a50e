"""Runs an export in ONNX Runtime against its source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from darknet.backends.onnx.nms import MOST_CANDIDATES
from darknet.backends.onnx.session import open_session
from darknet.backends.protocol import HeadRows
from darknet.backends.torch.resize import resize_pictures
from darknet.common.shape import Shape, Size, input_size
from darknet.export import checks
from darknet.export.checks import LIMIT, Difference
from darknet.export.onnx_model import Assembled
from darknet.formats.onnx_metadata import ExportOptions, Selection
from darknet.graph.stages import Resize
from darknet.graph.values import BOX
from darknet.infer.detections import above, best_of_each_box
from darknet.infer.load_network import pipeline_of
from darknet.infer.pipeline import DetectionPipeline, usual_scoring
from darknet.media.pictures import Pixels, size_of_picture, with_channels_for
from darknet.nn.network import Network

Array = NDArray[Any]
_BYTE = 1.01 / 255  # OpenCV resizes in fixed point


def _selection_difference(
    pipeline: DetectionPipeline, head: HeadRows, got: dict[str, Array], size: Size, s: Selection
) -> float:
    """The share of boxes on which the export's NMS and ours disagree.

    Boxes with tied scores, and one box in 50, are forgiven, since a rounding error may tip them.
    """
    found = pipeline.candidates([head], size, s.thresh, usual_scoring())
    found = best_of_each_box(found) if pipeline.nms.best_class else found[np.argsort(-found.confidence, kind="stable")]
    ties = len(found) - len(np.unique(found.confidence))  # whose order is free
    found = above(pipeline.suppress(found[:MOST_CANDIDATES], s.nms), pipeline.nms.class_thresh or s.thresh)[: s.most]
    count = int(got["count"])
    near = np.isclose(found.xyxy[:, None], got["boxes"][:count], rtol=1e-3, atol=0.01).all(2)
    same = near & (found.class_id[:, None] == got["classes"][:count])
    same &= np.isclose(found.confidence[:, None], got["scores"][:count], atol=1e-4)
    most = max(count, len(found))
    unmatched = most - int(same.any(1).sum())
    return max(unmatched - ties - count // 50, 0) / max(most, 1)


def _keep_float16(model: onnx.ModelProto) -> None:
    """Makes ONNX Runtime's CPU provider round every float16 result, and overflow, as a GPU does.

    It computes in float32, and drops the casts between two such nodes. It cannot drop those around nodes that have a
    float16 kernel of their own, so two of these, which only copy, follow each result.
    """
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    halves = {info.name for info in inferred if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    nodes = []
    for node in model.graph.node:
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
        if (name := node.output[0]) in halves:
            nodes[-1].output[0] = f"{name}/wide"
            nodes.append(onnx.helper.make_node("Identity", [f"{name}/wide"], [f"{name}/rounded"]))
            nodes.append(onnx.helper.make_node("Identity", [f"{name}/rounded"], [name]))
    del model.graph.node[:]
    model.graph.node.extend(nodes)


class _Check:
    def __init__(self, net: Network, built: Assembled, form: ExportOptions, resize: Resize) -> None:
        self._net, self._built, self._form, self._resize = net, built, form, resize
        probed = onnx.ModelProto()
        probed.CopyFrom(built.model)
        made = {name for node in probed.graph.node for name in node.output}
        probed.graph.output.extend({info.name: info for info in built.probes.values() if info.name in made}.values())
        if form.half:
            _keep_float16(probed)
        self._session = open_session(probed.SerializeToString(), "cpu", optimise=not form.half)

    def steps(self, given: Array, shape: Shape) -> Iterator[Difference]:
        """Runs the export on one input and compares each stage. A recurrent network runs for three steps."""
        names, shapes = [output.name for output in self._session.get_outputs()], self._net.shapes_for(shape)
        states = {state.name: np.zeros(state.dims(len(given), shapes), np.float32) for state in self._built.states}
        self._net.reset_state()
        for _ in range(3 if states else 1):
            got = {"input": given} | dict(zip(names, self._session.run(None, {"input": given, **states}), strict=True))
            states = {name: got[f"next_{name}"] for name in states}
            yield from self._stages(got | {key: got[info.name] for key, info in self._built.probes.items()})
        self._net.reset_state()

    def _stages(self, got: dict[str, Array]) -> Iterator[Difference]:
        size = unit = input_size(got["x"].shape)  # the rows are fractions of `unit`
        if self._form.preprocess:
            unit = size_of_picture(got["input"][0])
            yield self._preprocessing(got["input"], got["x"])
        expected = checks.reference_maps(self._net, got["x"])
        maps = [got[f"head{index}"] for index in range(len(expected))]
        for actual, wanted in zip(maps, expected, strict=True):
            yield checks.network_finding(actual, wanted, self._form.half, self._form.int8)
        if "rows" in got:
            rows = checks.reference_rows(self._net, maps, size)
            for own in rows if self._form.preprocess else ():
                own[:, BOX] = self._resize.boxes_in_picture(own[:, BOX], unit)
            yield from checks.decoding_findings(got["rows"], rows)
        if self._form.selection:
            yield from self._nms(got, unit, self._form.selection)

    def _preprocessing(self, pictures: Array, x: Array) -> Difference:
        limit = LIMIT
        if self._resize.shape.c == 1:  # the grey is rounded to bytes as well
            limit += 2 * _BYTE
        elif self._resize.as_opencv:
            limit += _BYTE
        return Difference("preprocessing", checks.preprocessing_difference(x, list(pictures), self._resize), limit)

    def _nms(self, got: dict[str, Array], unit: Size, selection: Selection) -> Iterator[Difference]:
        pipeline = pipeline_of(self._net, letter_box=False)  # which leaves the boxes where they are
        decoder = self._built.decoders[-1]
        for n, rows in enumerate(got["rows"]):
            head = HeadRows(decoder, decoder.gated(rows, selection.thresh))
            chosen = {name: got[name][n] for name in ("count", "boxes", "scores", "classes")}
            yield Difference("NMS", _selection_difference(pipeline, head, chosen, unit, selection))


def _trials(form: ExportOptions, resize: Resize, picture: Pixels | None) -> Iterator[tuple[Array, Shape]]:
    """Inputs, each with the shape that the network gets. They are noise unless there is a picture."""
    rng, shape = np.random.default_rng(0), resize.shape
    if form.preprocess:
        picture = None if picture is None else with_channels_for(picture, resize)
        batch = 2 if form.free_batch else 1
        for pictures in checks.noise_pictures(shape, batch) if picture is None else [np.stack([picture] * batch)]:
            yield pictures, shape
        return

    def one(own: Shape) -> Array:
        if picture is None:
            return rng.random((1, *own.dims), np.float32)
        return np.ascontiguousarray(resize_pictures([picture], replace(resize, shape=own), "cpu"))

    yield one(shape), shape
    if form.free_batch:
        other = form.other_size(shape)
        x = one(other)
        yield np.concatenate([x, x[..., ::-1]]), other


def verify(
    net: Network, built: Assembled, form: ExportOptions, resize: Resize, pictures: Sequence[Pixels]
) -> dict[str, float]:
    """Runs the export against `net`, which is on the CPU and in eval mode. Returns each stage's largest difference."""
    check = _Check(net, built, form, resize)
    trials = (trial for picture in list[Pixels | None](pictures) or [None] for trial in _trials(form, resize, picture))
    findings = (found for given, shape in trials for found in check.steps(given, shape))
    advice = checks.advice_for(form.half, form.int8)
    return checks.largest_differences(findings, net, advice)
