"""Writes a network as ONNX, once the result has been seen to compute the same."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from darknet.backends.onnx.session import load_runtime, open_session
from darknet.common.errors import DarknetError, PathLike, import_extra, warn
from darknet.formats.files import writing
from darknet.formats.onnx_metadata import Form, Selection, as_metadata
from darknet.infer.classifier import class_count, classifier_fit
from darknet.infer.detector import detector_classes, fit_of
from darknet.infer.load_model import Names, class_names
from darknet.media.pictures import Pixels, as_pixels
from darknet.media.preprocess import Fit, network_input, require_pictures
from darknet.nn.layers.recurrent import Recurrent
from darknet.nn.network import Network

_MOST_BYTES = 2**31 - 2**24  # of one protocol buffer


def _check_form(net: Network, form: Form) -> None:
    if form.raw and form.selection:
        raise DarknetError("raw heads and NMS exclude each other; choose one")
    if form.half and form.int8:
        raise DarknetError("half and int8 exclude each other; choose one")
    if form.raw or form.selection:
        detector_classes(net)
    if form.preprocess or form.int8:
        require_pictures(net.input_shape, net.path)
    if form.selection and any(getattr(head, "hierarchy", None) for head in net._heads):
        raise DarknetError("a class tree's choice of boxes has no ONNX form; export without NMS", net.path)
    if form.int8 and any(isinstance(layer, Recurrent) for layer in net.layers):
        problem = "a recurrent network cannot be calibrated on single pictures; export it without int8"
        raise DarknetError(problem, net.path)
    if net.weights_size() > _MOST_BYTES:
        raise DarknetError("the weights do not fit in one ONNX file, which holds 2 GB", net.path)


def _takes_other_sizes(net: Network) -> bool:
    if net.input_shape.flat:
        return False
    try:
        net._shapes_for(Form(free_size=True).other_size(net.input_shape))
    except DarknetError:
        warn("this network takes one size only, so only the batch is free", net.path)
        return False
    return True


def _inputs(net: Network, pictures: Iterable[PathLike | Pixels], form: Form, fit: Fit) -> Iterator[NDArray[Any]]:
    for pixels in map(as_pixels, pictures):
        if form.preprocess:
            yield pixels[None]
        else:
            yield np.ascontiguousarray(network_input(pixels, net.input_shape, fit, torch.device("cpu"), None))


def _names(net: Network, names: Names) -> list[str]:
    """A network that is no detector need not be a classifier either, so it gets no names by default."""
    if net._heads:
        return class_names(names, detector_classes(net), net)
    return class_names(names, class_count(net), net) if names or net.names else []


@torch.no_grad()
def export_onnx(
    net: Network,
    path: PathLike,
    *,
    names: Names = None,
    dynamic: bool = False,
    raw: bool = False,
    nms: bool = False,
    preprocess: bool = False,
    half: bool = False,
    int8: Sequence[PathLike | Pixels] = (),
    letter_box: bool | None = None,
    thresh: float = 0.25,
    iou: float = 0.45,
    max_boxes: int = 300,
) -> dict[str, float]:
    """Write `net` as ONNX, and return how far each stage is from the source. See docs/deployment.md.

    `int8` takes the pictures to calibrate on. `thresh`, `iou` and `max_boxes` are those of `nms`.
    """
    onnx = import_extra("onnx", "onnx")
    load_runtime()
    from darknet.export import onnx_check as verification
    from darknet.export import onnx_model as assembly

    form = Form(
        free_batch=dynamic,
        raw=raw,
        preprocess=preprocess,
        half=half,
        int8=len(int8) > 0,
        selection=Selection(thresh, iou, max_boxes) if nms else None,
    )
    _check_form(net, form)
    net = copy.deepcopy(net).cpu().float().eval()
    net.time_steps = 1
    form = replace(form, free_size=dynamic and not preprocess and _takes_other_sizes(net))
    fit = fit_of(net, letter_box) if net._heads else Fit.of(net.options, classifier_fit(net))
    built = assembly.assemble(net, form, fit)
    if form.int8:
        from darknet.backends.onnx.quantization import quantize

        built = replace(built, model=quantize(built.model, _inputs(net, int8, form, fit), built.delicate))
    facts = assembly.described(net, fit) | {"names": _names(net, names)}
    onnx.helper.set_model_props(built.model, as_metadata(net.sections(), net.dialect, form, fit.kind, facts))
    differences = verification.verify(net, built, form, fit, as_pixels(int8[0]) if form.int8 else None)
    data = built.model.SerializeToString()
    onnx.checker.check_model(data)
    open_session(data, "cpu")
    with writing(path) as file:
        file.write(data)
    return differences
