"""Write a network as an engine file, which runs without torch; as ONNX, for OpenCV's dnn module (both with the extra
[onnx]) or for ncnn (with [ncnn]). Each is checked against its source. Or, with `-format darknet`, as a cfg and weights
that C Darknet computes alike. The other formats take DATA, for its names; -int8 calibrates on its pictures, or on the
SOURCEs.

  darknet_cli export my.cfg my.weights -out my.dkengine
  darknet_cli export obj.data my.cfg my.weights -out fast.dkengine -int8 -precision 0.95
  darknet_cli export obj.data my.cfg my.weights -out small.onnx -preprocess -nms -int8
  darknet_cli export my.cfg my.weights -out my.onnx -format opencv
  darknet_cli export my.cfg my.weights -out my.param -format ncnn
  darknet_cli export v5.cfg v5.weights -format darknet -out v5-c
"""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet.cli.arguments import COUNT, FRACTION, Args, Parser
from darknet.cli.commands.detector_map import print_thresholds
from darknet.cli.files import Files, sort_files
from darknet.cli.rewriting import open_for_rewriting, write_model
from darknet.common.errors import DarknetError
from darknet.formats.class_names import read_names
from darknet.formats.replacing import EXPORT, IRREPLACEABLE, check_output
from darknet.formats.runs import EXPORT_SUFFIXES

if TYPE_CHECKING:
    from darknet.nn.network import Network

_SWITCHES = {
    "dynamic": "any batch, height and width",
    "raw": "the undecoded heads, as p3, p4, p5",
    "nms": "the final count, boxes, scores and classes",
    "preprocess": "take uint8 BGR pictures of any size",
    "half": "weights and arithmetic in 16 bits",
    "int8": "quantise the convolutions, calibrated on pictures",
    "letter_box": "keep a picture's aspect and pad it",
}
_FLAGS_OF = {  # of the switches and those beside them, the ones that each format takes
    "engine": "half int8 letter_box size thresholds",
    "onnx": f"{' '.join(_SWITCHES)} size thresholds",
    "opencv": "size",
    "ncnn": "half raw letter_box size thresholds",
    "darknet": "",
}
_NMS_FLAGS = ("thresh", "iou", "max_boxes")
_CHECKED_IN = {"engine": "the engine file", "onnx": "ONNX Runtime", "opencv": "OpenCV", "ncnn": "ncnn"}


def add_arguments(parser: Parser) -> None:
    parser.files("[DATA] CFG WEIGHTS [SOURCE ...]")
    parser.flag(
        "format", "what to write; by default the suffix of -out decides, or else onnx", str, choices=list(_FLAGS_OF)
    )
    parser.flag("out", "the file, or for darknet the files' name; by default after the cfg", Path, metavar="FILE")
    parser.overwrite_flag("any file but an earlier export that -out names, which needs no flag")
    for name, about in _SWITCHES.items():
        parser.flag(name, about)
    parser.flag("thresh", "for -nms: the lowest score that counts (default: the model's own, or 0.25)", FRACTION)
    about = "for -nms: the overlap above which the weaker box goes (default: the model's own, or 0.45)"
    parser.flag("iou", about, FRACTION)
    parser.flag("max_boxes", "for -nms: the length of its outputs (default 300)", COUNT, metavar="N")
    parser.flag(
        "thresholds", "store each class's best threshold on DATA's validation pictures, for use without -thresh"
    )
    parser.aim_flags()
    parser.flag("calibrate", "for -int8: the same as a SOURCE", str, metavar="SOURCE")
    parser.size_flag()
    parser.flag("names", "the class names, one per line", Path, metavar="FILE")
    parser.dialect_flag()


def _format(args: Args) -> str:
    by_name = (name for name, suffix in EXPORT_SUFFIXES.items() if args.out and args.out.suffix.lower() == suffix)
    format = args.format or next(by_name, "onnx")
    for flag in _FLAGS_OF["onnx"].split():
        if getattr(args, flag) and flag not in _FLAGS_OF[format].split():
            takers = " or ".join(name for name, flags in _FLAGS_OF.items() if flag in flags.split())
            raise DarknetError(f"-{flag} is for the format {takers}, not for {format}")
    if not args.nms and any(getattr(args, name) is not None for name in _NMS_FLAGS):
        raise DarknetError("-thresh, -iou and -max_boxes are for an ONNX export with -nms")
    if args.calibrate and not args.int8:
        raise DarknetError("-calibrate names the pictures for -int8; add that")
    return format


def _target(args: Args, cfg: Path, format: str) -> Path:
    suffix, known = EXPORT_SUFFIXES[format], list(dict.fromkeys(EXPORT_SUFFIXES.values()))
    if args.out is None or args.out.is_dir():
        out, kind = Path(args.out or "", cfg.name.removesuffix(".cfg").removesuffix(".pt") + suffix), IRREPLACEABLE
    elif re.fullmatch(r"\.[A-Za-z]\w*", args.out.suffix) and args.out.suffix.lower() not in known:
        raise DarknetError(f"this format is not written; end the name in {' or '.join(known)}", args.out)
    elif args.out.suffix.lower() in {*known} - {suffix}:
        raise DarknetError(f"the format {format} is written as {suffix}; end the name in that", args.out)
    else:
        out, kind = args.out if args.out.suffix.lower() == suffix else Path(f"{args.out}{suffix}"), EXPORT
    if format != "ncnn" or kind is IRREPLACEABLE:  # ncnn's three files are judged together, as they are written
        check_output(out, kind, overwrite=args.overwrite)
    return out


def _files(args: Args) -> Files:
    """A labelled folder that comes first is DATA. Those that follow the model are to calibrate on."""
    files = sort_files(args.files, "cfg", "weights data", more=args.int8, imports=True)
    roles, rest = files.roles, files.rest
    if "data" not in roles and rest[:1] == args.files[:1] and Path(rest[0]).is_dir():
        from darknet.formats.data_folder import holds_boxes

        if holds_boxes(Path(rest[0])):
            roles, rest = roles | {"data": Path(rest[0])}, rest[1:]
    return Files(roles, [*rest, *filter(None, [args.calibrate])])


def run(args: Args) -> None:
    args.thresholds |= (args.precision, args.recall) != (None, None)
    if (format := _format(args)) == "darknet":
        net, written = open_for_rewriting(args, "darknet")
        from darknet.export.c_darknet import for_c_darknet

        net.names = read_names(args.names) if args.names else net.names
        write_model(written, for_c_darknet(net))
        return
    files = _files(args)
    if args.thresholds and (not files.get("data") or args.thresh is not None):
        raise DarknetError("-thresholds, -precision and -recall need DATA to measure on, and exclude -thresh")
    out = _target(args, files["cfg"], format)
    if args.int8 and not (files.rest or files.get("data")):
        raise DarknetError("-int8 needs readable pictures to calibrate on; name a .data file, a folder or a list")
    _write(args, files, out, format)


def _with_measured_thresholds(args: Args, files: Files, net: Network, shared: dict[str, Any]) -> Network:
    from darknet.detector import Detector
    from darknet.export.model_file import with_thresholds

    detector = Detector(net, **shared)
    detector.model = replace(detector.model, weights=files.get("weights"))  # whose run says what was held out
    aim = {"precision": args.precision, "recall": args.recall}
    scores = detector.evaluate(files["data"], nms=detector.pipeline.nms.thresh, **aim)
    print_thresholds(scores)
    return with_thresholds(net, detector.names, {row["name"]: row["thresh"] for row in scores.threshold_rows()})


def _write(args: Args, files: Files, out: Path, format: str) -> None:
    from darknet.detector import Detector
    from darknet.export.accuracy import map_changes
    from darknet.export.model_file import export_model
    from darknet.export.source import names_from_data, with_keys
    from darknet.formats.data_folder import open_data
    from darknet.infer.load_network import ready_network

    data, cfg = open_data(files["data"]) if files.get("data") else None, files["cfg"]
    net = ready_network(cfg, files.get("weights"), args.dialect, "cpu")
    net = with_keys(net, width=args.size[0], height=args.size[1]) if args.size else net
    shared: dict[str, Any] = {"names": args.names or names_from_data(net, data), "letter_box": args.letter_box or None}
    net = _with_measured_thresholds(args, files, net, shared) if args.thresholds else net
    options: dict[str, Any] = {name: True for name in _SWITCHES if getattr(args, name)} | shared
    options |= {name: getattr(args, name) for name in _NMS_FLAGS}
    options |= {"int8": files.rest or [str(files["data"])]} if args.int8 else {}
    differences = export_model(net, out, args.overwrite, format, **options)
    figures = ", ".join(f"{stage} {value:.1e}" for stage, value in differences.items())
    print(f"Difference from the source, in {_CHECKED_IN[format]}: {figures}")
    written = [out, out.with_suffix(".bin"), out.with_suffix(".json")] if format == "ncnn" else [out]
    print(
        f"Wrote {', '.join(map(str, written))}, {sum(own.stat().st_size for own in written) / 1e6:.1f} MB", flush=True
    )
    if args.nms or args.preprocess:
        print("To load this file in OpenCV, you need version 5.1 or later.", file=sys.stderr)
    if net.head_layers and format in ("engine", "onnx") and (args.int8 or (args.half and data)):
        source, exported = Detector(net, **shared), Detector(out, backend="cpu" if format == "onnx" else None)
        for line in map_changes(source.pipeline, exported.pipeline, source.names, data, files.rest):
            print(line)
