"""The work of `export` for engine files and ONNX: the source, calibration pictures, and the report."""

from pathlib import Path
from typing import Any

from darknet.cli.arguments import Args
from darknet.cli.files import Files
from darknet.common.errors import DarknetError, warn
from darknet.data.box_set import ValidationSet, listed_pictures, read_validation_set, with_labels
from darknet.data.class_set import ClassSet
from darknet.export.engine_file import export_engine
from darknet.export.onnx_file import export_onnx
from darknet.formats.cfg import read_cfg
from darknet.formats.class_names import are_numbers, first_moved
from darknet.formats.data_file import DataFile
from darknet.formats.data_sets import open_data
from darknet.formats.labels import find_labels
from darknet.formats.picture_list import expand_source
from darknet.infer.detector import Detector
from darknet.infer.load_network import official_weights
from darknet.infer.model import names_of_weights, names_with_data
from darknet.media.pictures import looks_readable
from darknet.metrics.detection import changes, evaluate
from darknet.nn.lowering import class_count
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

_PASSED_ON = ("dynamic", "raw", "nms", "preprocess", "half", "thresh", "iou", "max_boxes")


def _names(net: Network, data: DataFile | None) -> Path | list[str] | None:
    if not data:
        return None
    if net.head_layers:
        return names_with_data(data, class_count(net), net) if data.listed_names() else None
    labels = ClassSet(data.path).labels(shown=True)
    return None if first_moved(net.names, labels) and not are_numbers(net.names) else labels or None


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
            print(*changes(evaluate(source, truth), evaluate(exported, truth)), sep="\n")
    except DarknetError as error:
        warn(f"{error}; so mAP is not compared")


def _open_source(args: Args, files: Files) -> tuple[Network, DataFile | None]:
    sections = read_cfg(files["cfg"])
    data = open_data(files["data"]) if files.get("data") else None
    if args.size and sections.front:
        sections.front.options.update(width=str(args.size), height=str(args.size))
    net = parse_network_cfg(sections, args.dialect).eval()
    net.load_weights(weights := files.get("weights") or official_weights(files["cfg"]))
    net.names = names_of_weights(net.path, weights, class_count(net))
    return net, data


def _report(differences: dict[str, float], runtime: str, out: Path) -> None:
    print(f"Difference from the source, in {runtime}: {', '.join(f'{k} {v:.1e}' for k, v in differences.items())}")
    print(f"Wrote {out}, {out.stat().st_size / 1e6:.1f} MB", flush=True)


def write_engine(args: Args, files: Files, out: Path) -> None:
    net, data = _open_source(args, files)
    shared: dict[str, Any] = {"names": args.names or _names(net, data), "letter_box": args.letter_box or None}
    differences = export_engine(net, out, half=args.half, int8=_calibration_sources(args, files), **shared)
    _report(differences, "the engine file", out)
    if net.head_layers and (args.int8 or (args.half and data)):
        _report_map(Detector(net, **shared), Detector(out), files, data)


def write_onnx(args: Args, files: Files, out: Path) -> None:
    net, data = _open_source(args, files)
    shared: dict[str, Any] = {"names": args.names or _names(net, data), "letter_box": args.letter_box or None}
    options: dict[str, Any] = shared | {name: getattr(args, name) for name in _PASSED_ON}
    options["int8"] = _calibration_sources(args, files)
    _report(export_onnx(net, out, **options), "ONNX Runtime", out)
    if net.head_layers and (args.int8 or (args.half and data)):
        _report_map(Detector(net, **shared), Detector(out, backend="cpu"), files, data)
