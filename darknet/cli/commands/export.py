"""Write a network as an engine file, which runs without torch, or as ONNX (with the extra [onnx]); both are checked
against their source. Or, with `-format darknet`, as a cfg and weights that C Darknet computes alike.
DATA gives the names. -int8 calibrates on its pictures, or on the SOURCEs.

  darknet_cli export my.cfg my.weights -out my.dkengine
  darknet_cli export obj.data my.cfg my.weights -out fast.dkengine -int8
  darknet_cli export obj.data my.cfg my.weights -out sure.dkengine -precision 0.95
  darknet_cli export my.cfg my.weights -out my.onnx -dynamic
  darknet_cli export obj.data my.cfg my.weights -out small.onnx -preprocess -nms -int8
  darknet_cli export v5.cfg v5.weights -format darknet -out v5-c
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from darknet.cli.arguments import COUNT, FRACTION, Args, Parser
from darknet.cli.commands.detector_map import print_thresholds
from darknet.cli.files import Files, sort_files
from darknet.cli.rewriting import open_for_rewriting, write_model
from darknet.common.errors import DarknetError
from darknet.common.limits import USUAL_OVERLAP
from darknet.formats.class_names import read_names
from darknet.formats.replacing import EXPORT, IRREPLACEABLE, check_output
from darknet.formats.runs import ENGINE_SUFFIX, ONNX_SUFFIX, model_suffix

_FORMATS = ["engine", "onnx", "darknet"]
_FOR_ONNX = ("dynamic", "raw", "nms", "preprocess", "thresh", "iou", "max_boxes")
_SWITCHES = {
    "dynamic": "any batch, height and width",
    "raw": "the undecoded heads, as p3, p4, p5",
    "nms": "the final count, boxes, scores and classes",
    "preprocess": "take uint8 BGR pictures of any size",
    "half": "weights and arithmetic in 16 bits",
    "int8": "quantise the convolutions, calibrated on pictures",
    "letter_box": "keep a picture's aspect and pad it",
}


def add_arguments(parser: Parser) -> None:
    parser.files("[DATA] CFG WEIGHTS [SOURCE ...]")
    parser.flag("format", "what to write; by default the suffix of -out decides, or else onnx", str, choices=_FORMATS)
    parser.flag("out", "the file, or for darknet the files' name; by default after the cfg", Path, metavar="FILE")
    parser.overwrite_flag("any file but an earlier export that -out names, which needs no flag")
    for name, about in _SWITCHES.items():
        parser.flag(name, about)
    parser.flag("thresh", "for -nms: the lowest score that counts", FRACTION, 0.25)
    parser.flag(
        "iou",
        "for -nms: the overlap above which the weaker box goes, unless the model has its own",
        FRACTION,
        USUAL_OVERLAP,
    )
    parser.flag("max_boxes", "for -nms: the length of its outputs", COUNT, 300, metavar="N")
    parser.flag(
        "thresholds", "store each class's best threshold on DATA's validation pictures, for use without -thresh"
    )
    parser.aim_flags()
    parser.size_flag()
    parser.flag("names", "the class names, one per line", Path, metavar="FILE")
    parser.dialect_flag()


def _refuse(args: Args, flags: list[str], what: str) -> None:
    if used := [name for name in flags if getattr(args, name)]:
        raise DarknetError(f"-{used[0]} is for ONNX, not for {what}")


def _target(args: Args, cfg: Path, suffix: str) -> Path:
    if args.out is None or args.out.is_dir():
        out, kind = Path(args.out or "", cfg.name.removesuffix(".cfg").removesuffix(".pt") + suffix), IRREPLACEABLE
    elif re.fullmatch(r"\.[A-Za-z]\w*", args.out.suffix) and not model_suffix(args.out):
        raise DarknetError(f"this format is not written; end the name in {ENGINE_SUFFIX} or {ONNX_SUFFIX}", args.out)
    else:
        out, kind = args.out if model_suffix(args.out) == suffix else Path(f"{args.out}{suffix}"), EXPORT
    check_output(out, kind, overwrite=args.overwrite)
    return out


def run(args: Args) -> None:
    args.thresholds |= (args.precision, args.recall) != (None, None)
    if args.format == "darknet":
        _refuse(args, [*_SWITCHES, "size", "thresholds"], "-format darknet")
        net, written = open_for_rewriting(args, "darknet")
        from darknet.export.c_darknet import for_c_darknet

        net.names = read_names(args.names) if args.names else net.names
        write_model(written, for_c_darknet(net))
        return
    is_engine = args.format == "engine" or (args.format is None and model_suffix(args.out) == ENGINE_SUFFIX)
    if is_engine:
        _refuse(args, ["dynamic", "raw", "nms", "preprocess"], "an engine file")
    files = sort_files(args.files, "cfg", "weights data", more=args.int8, imports=True)
    if not args.nms and (args.thresh, args.iou, args.max_boxes) != (0.25, 0.45, 300):
        raise DarknetError("-thresh, -iou and -max_boxes are for an ONNX export with -nms")
    if args.thresholds and (not files.get("data") or args.thresh != 0.25):
        raise DarknetError("-thresholds, -precision and -recall need DATA to measure on, and exclude -thresh")
    out = _target(args, files["cfg"], ENGINE_SUFFIX if is_engine else ONNX_SUFFIX)
    if args.int8 and not (files.rest or files.get("data")):
        raise DarknetError("-int8 needs readable pictures to calibrate on; name a .data file, a folder or a list")
    _write(args, files, out, is_engine)


def _write(args: Args, files: Files, out: Path, is_engine: bool) -> None:
    from darknet.detector import Detector
    from darknet.export.accuracy import map_changes
    from darknet.export.model_file import export_model, with_keys, with_thresholds
    from darknet.export.source import names_from_data
    from darknet.formats.data_folder import open_data
    from darknet.infer.load_network import ready_network

    data, cfg = open_data(files["data"]) if files.get("data") else None, files["cfg"]
    net = ready_network(cfg, files.get("weights"), args.dialect, "cpu")
    net = with_keys(net, width=args.size[0], height=args.size[1]) if args.size else net
    shared: dict[str, Any] = {"names": args.names or names_from_data(net, data), "letter_box": args.letter_box or None}
    options = {name: getattr(args, name) for name in (() if is_engine else _FOR_ONNX)} | shared
    int8 = files.rest or [str(files["data"])] if args.int8 else None
    if args.thresholds:
        detector = Detector(net, **shared)
        detector.model = replace(detector.model, weights=files.get("weights"))  # whose run says what was held out
        scores = detector.evaluate(
            files["data"], nms=detector.pipeline.nms.thresh, precision=args.precision, recall=args.recall
        )
        print_thresholds(scores)
        net = with_thresholds(net, detector.names, {row["name"]: row["thresh"] for row in scores.threshold_rows()})
    differences = export_model(net, out, True, half=args.half, int8=int8, **options)
    figures = ", ".join(f"{stage} {value:.1e}" for stage, value in differences.items())
    print(f"Difference from the source, in {'the engine file' if is_engine else 'ONNX Runtime'}: {figures}")
    print(f"Wrote {out}, {out.stat().st_size / 1e6:.1f} MB", flush=True)
    if net.head_layers and (args.int8 or (args.half and data)):
        source, exported = Detector(net, **shared), Detector(out, backend=None if is_engine else "cpu")
        for line in map_changes(source.pipeline, exported.pipeline, source.names, data, files.rest):
            print(line)
