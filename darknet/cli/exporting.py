"""The work of `export` for engine files and ONNX: the source, calibration pictures, and the report."""

import tempfile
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
from darknet.formats.data_file import DataFile
from darknet.formats.data_yaml import open_data
from darknet.formats.labels import find_labels
from darknet.formats.picture_list import Listed, expand_source
from darknet.infer.detector import Detector
from darknet.infer.load_network import official_weights
from darknet.media.pictures import looks_readable
from darknet.metrics.detection import evaluate
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

_CALIBRATION_PICTURES = 100
_PASSED_ON = ("dynamic", "raw", "nms", "preprocess", "half", "thresh", "iou", "max_boxes")


def _names(net: Network, data: DataFile | None) -> Path | list[str] | None:
    if not data:
        return None
    return (data.names() if net.head_layers else ClassSet(data.path).labels(shown=True)) or None


def _pictures(files: Files, data: DataFile | None) -> list[Listed]:
    if data and not files.rest:
        return listed_pictures(data, "train" if "train" in data else "valid")
    if not (pictures := [one for text in files.rest for one in expand_source(text) if looks_readable(one.path)]):
        raise DarknetError("-int8 needs readable pictures to calibrate on; name a .data file, a folder or a list")
    return pictures


def _report_map(source: Detector, out: Path, data: DataFile | None, pictures: list[Listed]) -> None:
    if data and "valid" in data:
        truth = read_validation_set(data, source.names)
    elif any(find_labels(picture.path) for picture in pictures):
        truth = ValidationSet(with_labels(pictures, len(source.names), pictures[0].path.parent))
    else:
        return
    results = [evaluate(detector, truth) for detector in (source, Detector(out, backend="cpu"))]
    pairs = {"mAP@0.50": [result.darknet.mean_ap for result in results]}
    for name in ("AP50", "AP50:95") if results[0].coco else ():
        pairs[f"COCO {name}"] = [result.coco.means[name] for result in results if result.coco]
    for name, (before, after) in pairs.items():
        print(f"{name}: {before:.4f} before, {after:.4f} after ({after - before:+.4f})")


def _open_source(args: Args, files: Files) -> tuple[Network, DataFile | None]:
    sections, data = read_cfg(files["cfg"]), open_data(files["data"]) if files.get("data") else None
    if args.size and sections.front:
        sections.front.options.update(width=str(args.size), height=str(args.size))
    net = parse_network_cfg(sections, args.dialect).eval()
    net.load_weights(files.get("weights") or official_weights(files["cfg"]))
    return net, data


def _report(differences: dict[str, float], runtime: str, out: Path) -> None:
    print(f"Difference from the source, in {runtime}: {', '.join(f'{k} {v:.1e}' for k, v in differences.items())}")
    print(f"Wrote {out}, {out.stat().st_size / 1e6:.1f} MB", flush=True)


def write_engine(args: Args, files: Files, out: Path) -> None:
    net, data = _open_source(args, files)
    differences = export_engine(net, out, names=args.names or _names(net, data), letter_box=args.letter_box or None)
    _report(differences, "the engine file", out)


def write_onnx(args: Args, files: Files, out: Path) -> None:
    net, data = _open_source(args, files)
    names = args.names or _names(net, data)
    pictures = _pictures(files, data) if args.int8 else []
    chosen = [picture.path for picture in pictures[:: max(len(pictures) // _CALIBRATION_PICTURES, 1)]]
    options: dict[str, Any] = {name: getattr(args, name) for name in _PASSED_ON}
    options |= {"int8": chosen, "letter_box": args.letter_box or None}
    _report(export_onnx(net, out, names=names, **options), "ONNX Runtime", out)
    if net.head_layers and (args.int8 or (args.half and data)):
        with tempfile.TemporaryDirectory() as folder:
            if args.nms:  # which drops the weak boxes that mAP counts
                out = Path(folder, "rows.onnx")
                options["nms"] = False
                export_onnx(net, out, **options)
            try:
                _report_map(Detector(net, names=names, letter_box=args.letter_box or None), out, data, pictures)
            except DarknetError as error:
                warn(f"{error}; so mAP is not compared")
