"""Writes a detector as ONNX whose outputs are those of OpenCV 4's Darknet reader, for programs written against that."""

import json
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch

import darknet
from darknet.common.errors import DarknetError, PathLike, import_extra, warn
from darknet.common.shape import Shape
from darknet.export import checks
from darknet.export.onnx_file import takes_other_sizes
from darknet.export.source import inference_copy, names_to_store, require_no_called_layers
from darknet.formats.onnx_metadata import OPENCV_KEY
from darknet.formats.output_file import writing
from darknet.graph.arrays import NUMPY
from darknet.graph.ir import Graph
from darknet.graph.values import Floats
from darknet.infer.model_names import Names
from darknet.nn.lowering import lower_network, require_pictures
from darknet.nn.network import Network
from darknet.nn.opencv_rows import opencv_name, opencv_rows, pop_opencv_thresholds


def _model_bytes(net: Network, graph: Graph, floors: Sequence[float], free_size: bool, names: list[str]) -> bytes:
    onnx = import_extra("onnx", "onnx")
    from darknet.backends.onnx.operations import GraphWriter
    from darknet.backends.onnx.writer import Writer

    w, shape, outputs = Writer(), net.input_shape, []
    writer = GraphWriter(w, np.float32, free_size)
    sides: list[int | str] = ["height", "width"] if free_size else [shape.h, shape.w]
    values = writer.write(graph, w.input("input", np.float32, [1, shape.c, *sides]))
    levels = iter(graph.outputs)
    for head, floor in zip(net.head_layers, floors, strict=True):
        name, length = opencv_name(head, net), 5 + head.opt.classes
        w.scope = name
        rows = opencv_rows(writer.xp, w.concat([values[next(levels)] for _ in head.decoded_sources], 1), head, floor)
        # Programs look an output's name up as getLayerNames()[id - 1]. In OpenCV 5 that is the node before the last.
        w.nodes[-1].name = name
        flat = rows.reshape(-1, length)
        w.nodes[-1].output[0] = flat.name = name
        outputs.append(w.info(flat, [f"{name}_rows", length]))
    model = w.model(outputs)
    model.producer_name, model.producer_version = "darknet-torch", darknet.__version__
    onnx.helper.set_model_props(model, {OPENCV_KEY: "1", "names": json.dumps(names)})
    onnx.checker.check_model(model)
    return model.SerializeToString()


def _run_in_opencv(data: bytes, x: Floats, net: Network) -> Sequence[Floats]:
    try:
        opened = cv2.dnn.readNetFromONNX(np.frombuffer(data, np.uint8))
        opened.setInput(x)
        return opened.forward([opencv_name(head, net) for head in net.head_layers])  # type: ignore[return-value]
    except cv2.error as error:
        raise DarknetError(f"OpenCV {cv2.__version__} cannot run this network: {error.err}", net.path) from None


def _findings(net: Network, data: bytes, floors: Sequence[float], shape: Shape) -> Iterator[checks.Difference]:
    x = np.random.default_rng(0).random((1, *shape), np.float32)
    maps = iter(net.decoder_inputs(torch.from_numpy(x)))
    for head, floor, actual in zip(net.head_layers, floors, _run_in_opencv(data, x, net), strict=True):
        rows = head.rows_from([next(maps) for _ in head.decoded_sources], (shape.w, shape.h)).numpy()
        (expected,), (unfloored,) = (opencv_rows(NUMPY, rows, head, own) for own in (floor, 0))
        if actual.shape == expected.shape:  # a score at the floor may fall on either side of it
            actual = np.where(abs(unfloored - floor) < checks.LIMIT, expected, actual)
        yield from checks.decoding_findings(actual, expected)


@torch.no_grad()
def export_opencv(net: Network, path: PathLike, *, names: Names = None) -> dict[str, float]:
    """Runs the file in this machine's OpenCV before it is written, and returns how far that is from the source."""
    if not net.head_layers:
        raise DarknetError("this format is for detectors; OpenCV reads this network's plain ONNX export", net.path)
    require_pictures(net)
    if net.task_branch:
        raise net.task_branch.cfg_error("has no place in the old reader's rows; export it as plain ONNX")
    net = inference_copy(net)
    graph, layers, shape = lower_network(net, net.input_shape), list(net.sections())[1:], net.input_shape
    require_no_called_layers(net, graph, "a file for OpenCV")
    floors = [pop_opencv_thresholds(layers[head.index])[0] for head in net.head_layers]
    stored = names_to_store(net, names, guess=True)
    # The old reader took a blob of any size. Not every version of OpenCV can do so with every network.
    for free_size in (True, False) if takes_other_sizes(net) else (False,):
        data = _model_bytes(net, graph, floors, free_size, stored)
        try:
            shapes = [shape, shape._replace(w=2 * shape.w)] if free_size else [shape]
            findings = (own for trial in shapes for own in _findings(net, data, floors, trial))
            differences = checks.largest_differences(findings, net)
            break
        except DarknetError:
            if not free_size:
                raise
            warn(f"in this version of OpenCV, the file can take only blobs of {shape.w} x {shape.h}", net.path)
    with writing(path) as file:
        file.write(data)
    return differences
