"""Writes a network as an engine file, once that has been seen to compute the same."""

from collections.abc import Iterator

import numpy as np
import torch

from darknet.backends import host
from darknet.backends.int8 import calibrated
from darknet.common.devices import require_int8_options
from darknet.common.errors import DarknetError, PathLike
from darknet.common.limits import MAX_CLASSES
from darknet.export import checks
from darknet.export.checks import Difference, difference
from darknet.export.source import inference_copy, names_to_store, require_no_called_layers
from darknet.formats.output_file import writing
from darknet.formats.runs import ENGINE_SUFFIX, model_suffix
from darknet.graph.arrays import NUMPY
from darknet.graph.engine_file import StoredEngine, engine_bytes
from darknet.graph.model_graph import model_graph
from darknet.graph.stages import Nms
from darknet.graph.task_decoding import rows_of_all
from darknet.graph.values import Floats, Pixels
from darknet.infer.calibration import Int8Source, calibration_pictures, is_given
from darknet.infer.classifier import classify
from darknet.infer.load_model import open_engine_file
from darknet.infer.load_network import model_of
from darknet.infer.model import Model
from darknet.infer.model_names import Names
from darknet.infer.pipeline import DetectionPipeline
from darknet.nn.lowering import class_count, lower_network, require_pictures, resize_of, result_of
from darknet.nn.network import Network

_CANDIDATES, _NMS = 500, 0.45  # of the check


def _answer(model: Model, picture: Pixels) -> Floats:
    """The probabilities; or the boxes, scores and classes that NMS leaves of the best few candidates."""
    if not isinstance(model.result, Nms):
        return classify(model, [picture], model.resize)
    pipeline = DetectionPipeline(model)
    found = pipeline.candidates_in(picture, 0, _NMS)
    found = pipeline.results(found[np.argsort(-found.confidence, kind="stable")[:_CANDIDATES]], _NMS)
    return np.column_stack([found.xywh, found.confidence, found.class_id])


def _findings(net: Network, source: Model, stored: Model, half: bool, typical: list[Pixels]) -> Iterator[Difference]:
    """`typical` are the pictures that INT8 is tried on. Any other file has none, and is tried on noise."""
    for picture in typical or [batch[0] for batch in checks.noise_pictures(net.input_shape, batch=1)]:
        x = host.as_array(stored.backend.resize([picture], stored.resize))
        yield Difference("preprocessing", checks.preprocessing_difference(x, [picture], source.resize))
        outputs = stored.backend.forward(x)
        maps = outputs.arrays()
        for actual, expected in zip(maps, checks.reference_maps(net, x), strict=True):
            yield checks.network_finding(actual, expected, half, int8=bool(typical))
        if decoders := outputs.decoders:
            size = outputs.input_size
            with np.errstate(all="ignore"):
                rows = rows_of_all(NUMPY, decoders, maps, size)
            yield from checks.decoding_findings(rows, checks.reference_rows(net, maps, size))
        if not (half or typical):  # their rounding may tip a box
            stage = "NMS" if decoders else "probabilities"
            yield Difference(stage, difference(_answer(stored, picture), _answer(source, picture)))


@torch.no_grad()
def export_engine(
    net: Network,
    path: PathLike,
    *,
    names: Names = None,
    letter_box: bool | None = None,
    half: bool = False,
    int8: Int8Source = (),
) -> dict[str, float]:
    """Write a detector or a classifier as an engine file, which runs without torch. Returns how far each stage is from
    the source.

        darknet.export_engine(net, "my.dkengine")
        detector = darknet.Detector("my.dkengine")

    `names` is a file or a list. `letter_box` overrides how the cfg and its dialect resize a picture.
    With `half` the file takes half the room, and runs in 16 bits. `int8` takes pictures to calibrate on, as `Detector`.
    """
    if model_suffix(path) != ENGINE_SUFFIX:
        raise DarknetError(f"an engine file's name must end in {ENGINE_SUFFIX}", path)
    if is_given(int8):
        require_int8_options(half, "cpu")
    require_pictures(net)
    if class_count(net) > MAX_CLASSES:
        raise DarknetError(f"an engine file gives at most {MAX_CLASSES:,} classes, not {class_count(net):,}", net.path)
    net = inference_copy(net)
    network = lower_network(net, net.input_shape)
    require_no_called_layers(net, network, "an engine file")
    resize, typical = resize_of(net, letter_box), []
    if is_given(int8):
        pictures = calibration_pictures(int8, resize)
        network, typical = calibrated(network, pictures), checks.pictures_beside(pictures)
    model = model_graph(network, resize, result_of(net))
    with writing(path) as file:
        file.write(engine_bytes(StoredEngine(model, names_to_store(net, names), bool(half))))
        file.flush()
        source = model_of(net, letter_box, half=False)
        findings = _findings(net, source, open_engine_file(file.name), half, typical)
        return checks.largest_differences(findings, net, checks.advice_for(half, is_given(int8)))
