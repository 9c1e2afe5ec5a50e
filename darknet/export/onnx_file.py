"""Writes a network as ONNX, once the result has been seen to compute the same."""

from dataclasses import replace

import torch

from darknet.backends.engine import calibrated_network
from darknet.backends.onnx.model_bytes import with_checksum
from darknet.backends.onnx.session import load_runtime, open_session
from darknet.backends.onnx.stages import Stages
from darknet.common.choices import DEFAULT_OVERLAP, DEFAULT_SCORE, DefaultThreshold
from darknet.common.errors import DarknetError, PathLike, import_extra, warn
from darknet.export.source import inference_copy, names_to_store, with_keys
from darknet.formats.onnx_metadata import ExportOptions, Selection, as_metadata
from darknet.formats.output_file import writing
from darknet.infer.calibration import Int8Source, calibration_pictures, is_given
from darknet.infer.model_names import Names
from darknet.nn.lowering import class_count, detector_classes, lower_network, require_pictures, resize_of, result_of
from darknet.nn.network import Network

_MOST_BYTES = 2**31 - 2**24  # of one protocol buffer


def _check_form(net: Network, form: ExportOptions) -> None:
    if form.raw and form.selection:
        raise DarknetError("raw heads and NMS exclude each other; choose one")
    if net.task_branch and (form.raw or form.selection or form.preprocess):
        raise DarknetError(
            f"raw, nms and preprocess are for boxes alone, and this model has the task {net.task}", net.path
        )
    if form.half and form.int8:
        raise DarknetError("half and int8 exclude each other; choose one")
    if form.raw or form.selection:
        detector_classes(net)
    if form.preprocess or form.int8:
        require_pictures(net)
    if form.selection and any(getattr(head, "tree", None) for head in net.head_layers):
        raise DarknetError("a class tree's choice of boxes has no ONNX form; export without NMS", net.path)
    if net.weights_size() > _MOST_BYTES:
        raise DarknetError("the weights do not fit in one ONNX file, which holds 2 GB", net.path)


def takes_other_sizes(net: Network) -> bool:
    if net.input_shape.flat:
        return False
    try:
        net.shapes_for(ExportOptions(free_size=True).other_size(net.input_shape))
    except DarknetError:
        warn("this network takes one size only, and so does its export", net.path)
        return False
    return True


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
    int8: Int8Source = (),
    letter_box: bool | None = None,
    thresh: float = DEFAULT_SCORE,
    iou: float = DEFAULT_OVERLAP,
    max_boxes: int = 300,
) -> dict[str, float]:
    """Write `net` as ONNX, and return how far each stage is from the source.

        darknet.export_onnx(net, "my.onnx", preprocess=True, nms=True)

    `dynamic` leaves the batch and the input's size open. `raw` gives the heads undecoded. `preprocess` takes BGR bytes
    of any size. `nms` gives at most `max_boxes` final boxes; `thresh` and `iou` replace the model's own thresholds.
    `half` computes in float16, and `int8` takes the pictures to calibrate on. `names` and `letter_box` are as in
    `Detector`.
    """
    onnx = import_extra("onnx", "onnx")
    load_runtime()
    from darknet.export import checks, onnx_check, onnx_model

    if net.head_layers and isinstance(iou, DefaultThreshold):
        iou = net.head_layers[-1].nms.thresh
    if nms and net.options.class_thresh and not isinstance(thresh, DefaultThreshold):
        net = with_keys(net, class_thresh=None)
    form = ExportOptions(
        free_batch=dynamic,
        raw=raw,
        preprocess=preprocess,
        half=half,
        int8=is_given(int8),
        selection=Selection(min(net.options.class_thresh, default=thresh), iou, max_boxes) if nms else None,
    )
    _check_form(net, form)
    net = inference_copy(net)
    form = replace(form, free_size=dynamic and not preprocess and takes_other_sizes(net))
    resize = resize_of(net, letter_box).with_full_padding()
    if form.int8:
        pictures = calibration_pictures(int8, resize)
        graph, typical = calibrated_network(net, pictures, for_onnx=True), checks.pictures_beside(pictures)
    else:
        graph, typical = lower_network(net, net.input_shape), []
    built = onnx_model.assemble(net, graph, form, resize)
    states = {state.name: state.dims(1, net.shapes_for(net.input_shape)) for state in built.states}
    stages = Stages(resize, built.decoders, result_of(net), class_count(net), states)
    facts = onnx_model.described(net, resize) | {
        "names": names_to_store(net, names, guess=bool(net.head_layers)),
        "stages": stages.to_json(),
    }
    onnx.helper.set_model_props(built.model, as_metadata(net.sections(), net.dialect, form, resize.mode, facts))
    differences = onnx_check.verify(net, built, form, resize, typical)
    data = with_checksum(built.model.SerializeToString())
    onnx.checker.check_model(data)
    open_session(data, "cpu")
    with writing(path) as file:
        file.write(data)
    return differences
