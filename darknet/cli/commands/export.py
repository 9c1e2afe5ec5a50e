"""Write a network as ONNX (with the extra [onnx]), checked against its source; or, with `-format darknet`, as a cfg and
weights that C Darknet computes alike. DATA gives the names. -int8 calibrates on its pictures, or on the SOURCEs.

  darknet_cli export my.cfg my.weights -out my.onnx -dynamic
  darknet_cli export obj.data my.cfg my.weights -out small.onnx -preprocess -nms -int8
  darknet_cli export v5.cfg v5.weights -format darknet -out v5-c
"""

from pathlib import Path

from darknet.cli.arguments import COUNT, FRACTION, Args, Parser
from darknet.cli.files import sort_files
from darknet.cli.outputs import open_for_rewriting, write_model
from darknet.common.errors import DarknetError

_SWITCHES = {
    "dynamic": "any batch, height and width",
    "raw": "the undecoded heads, as p3, p4, p5",
    "nms": "the final count, boxes, scores and classes",
    "preprocess": "take uint8 BGR pictures of any size",
    "half": "weights and arithmetic in float16",
    "int8": "quantise the convolutions, calibrated on pictures",
    "letter_box": "keep a picture's aspect and pad it",
}


def add_arguments(parser: Parser) -> None:
    parser.files("[DATA] CFG WEIGHTS [SOURCE ...]")
    parser.flag("format", "what to write", str, "onnx", choices=["onnx", "darknet"])
    parser.flag("out", "the file, or for darknet the files' name; by default after the cfg", Path, metavar="FILE")
    parser.flag("force", "replace files, other than an .onnx that -out names")
    for name, about in _SWITCHES.items():
        parser.flag(name, about)
    parser.flag("thresh", "for -nms: the lowest score that counts", FRACTION, 0.25)
    parser.flag("iou", "for -nms: the overlap above which the weaker box goes", FRACTION, 0.45)
    parser.flag("max_boxes", "for -nms: the length of its outputs", COUNT, 300, metavar="N")
    parser.flag("size", "in place of the cfg's width and height", COUNT, metavar="N")
    parser.flag("names", "the class names, one per line", Path, metavar="FILE")
    parser.dialect_flag()


def run(args: Args) -> None:
    if args.format == "darknet":
        if used := [name for name in (*_SWITCHES, "size") if getattr(args, name)]:
            raise DarknetError(f"-{used[0]} is for ONNX, not for -format darknet")
        net, written = open_for_rewriting(args, "darknet")
        from darknet.export.c_darknet import for_c_darknet

        write_model(written, for_c_darknet(net))
        return
    files = sort_files(args.files, "cfg", "weights data", more=args.int8)
    if not args.nms and (args.thresh, args.iou, args.max_boxes) != (0.25, 0.45, 300):
        raise DarknetError("-thresh, -iou and -max_boxes are for -nms; add that, or leave them out")
    if args.out is None or args.out.is_dir():
        out = Path(args.out or "", files["cfg"].name.removesuffix(".cfg") + ".onnx")
        if out.exists() and not args.force:
            raise DarknetError("this file exists; name the result with -out, or pass -force to replace it", out)
    else:
        out = args.out if args.out.suffix.lower() == ".onnx" else Path(f"{args.out}.onnx")
    from darknet.cli.onnx_export import export

    export(args, files, out)
