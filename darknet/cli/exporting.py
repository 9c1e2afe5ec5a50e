"""The work of `export` for engine files and ONNX: the source, calibration pictures, and the report."""

from pathlib import Path
from typing import Any

from darknet.cli.arguments import Args
from darknet.cli.files import Files
from darknet.common.errors import DarknetError, warn
from darknet.data.box_set import ValidationSet, listed_pictures, read_validation_set, with_labels
from darknet.data.class_set import ClassSet
from darknet.detector import Detector
from darknet.export.model_file import export_model, with_keys
from darknet.formats.class_names import is_renumbered
from darknet.formats.data_file import DataFile
from darknet.formats.data_sets import open_data
from darknet.formats.labels import find_labels
from darknet.formats.model_files import ONNX_SUFFIX, is_checkpoint, model_suffix
from darknet.formats.picture_list import expand_source
from darknet.importers.dispatch import import_model
from darknet.infer.load_network import official_weights
from darknet.infer.model import names_of_weights, names_with_data
from darknet.media.pictures import looks_readable
from darknet.metrics.detection import changes, evaluate
from darknet.nn.lowering import class_count
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

_FOR_ONNX = ("dynamic", "raw", "nms", "preprocess", "thresh", "iou", "max_boxes")


def _names(net: Network, data: DataFile | None) -> Path | list[str] | None:
    if not data:
        return None
    if net.head_layers:
        return names_with_data(data, class_count(net), net) if data.listed_names() else None
    labels = ClassSet(data.path).labels(shown=True)
    return None if is_renumbered(net.names, labels) else labels or None


def _calibration_sources(args: Args, files: Files) -> list[str | Path]:
    if not args.int8:
        return []
    if not (files.rest or files.get("data")):
        raise DarknetError("-int8 needs readable pictures to calibrate on; name a .data file, a folder or a list")
    return [*files.rest] or [files["data"]]


def _truth(files: Files, data: DataFile | None, names: list[str]) -> ValidationSet | None:
    """The validation set, or else the pictures that were calibrated on, if they have labels."""
    if data and "valid" in data:
        return read_validation_set(data, names)
    pictures = [one for text in files.rest for one in expand_source(text) if looks_readable(one.path)]
    if data and not pictures and "train" in data:
        pictures = listed_pictures(data, "train")
    if not any(find_labels(picture.path) for picture in pictures):
        return None
    return ValidationSet(with_labels(pictures, len(names), pictures[0].path.parent, data), names)


def _report_map(source: Detector, exported: Detector, files: Files, data: DataFile | None) -> None:
    try:
        if truth := _truth(files, data, source.names):
            print(*changes(evaluate(source.pipeline, truth), evaluate(exported.pipeline, truth)), sep="\n")
    except DarknetError as error:
        warn(f"{error}; so mAP is not compared")


def _open_source(args: Args, files: Files) -> Network:
    if is_checkpoint(files["cfg"]):
        net = import_model(files["cfg"])
    else:
        net = parse_network_cfg(files["cfg"], args.dialect).eval()
        net.load_weights(weights := files.get("weights") or official_weights(files["cfg"]))
        net.names = names_of_weights(net.path, weights, class_count(net))
    return with_keys(net, width=args.size[0], height=args.size[1]) if args.size else net


def write_export(args: Args, files: Files, out: Path) -> None:
    data = open_data(files["data"]) if files.get("data") else None
    net, is_onnx = _open_source(args, files), model_suffix(out) == ONNX_SUFFIX
    shared: dict[str, Any] = {"names": args.names or _names(net, data), "letter_box": args.letter_box or None}
    options = {name: getattr(args, name) for name in (_FOR_ONNX if is_onnx else ())} | shared
    differences = export_model(net, out, True, half=args.half, int8=_calibration_sources(args, files), **options)
    figures = ", ".join(f"{stage} {value:.1e}" for stage, value in differences.items())
    print(f"Difference from the source, in {'ONNX Runtime' if is_onnx else 'the engine file'}: {figures}")
    print(f"Wrote {out}, {out.stat().st_size / 1e6:.1f} MB", flush=True)
    if net.head_layers and (args.int8 or (args.half and data)):
        _report_map(Detector(net, **shared), Detector(out, backend="cpu" if is_onnx else None), files, data)
