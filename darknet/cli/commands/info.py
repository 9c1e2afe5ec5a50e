"""A network's layers with their shapes, parameters and operations, its dialect, and the path that runs it.
Without a cfg: the path, and the stock networks.

  darknet_cli info yolov4-tiny
  darknet_cli info yolov4-tiny -plot network.svg
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import darknet
from darknet.cli.arguments import Args, Parser
from darknet.cli.files import sort_files
from darknet.common.errors import DarknetError, warn
from darknet.common.terminal import one_line
from darknet.formats.replacing import check_chart_output
from darknet.formats.runs import model_suffix
from darknet.formats.stock import stock_cfgs

if TYPE_CHECKING:
    from darknet.nn.network import Network
    from darknet.toolbox.summary import LayerSummary

_COLUMNS = ["#>", "layer", "", "input>", "output>", "parameters>", "BFLOPs>"]
_DETAILS = ["gradients>", "mean>", "std>", "min>", "max>", "sparsity>"]


def _details(row: "LayerSummary") -> list[str]:
    if not (figures := row.statistics()):
        return []
    return [
        f"{row.gradients:,}",
        *(f"{value:.1%}" if name == "sparsity" else f"{value:.3g}" for name, value in figures.items()),
    ]


def _cells(row: "LayerSummary") -> list[object]:
    layer = row.layer
    parameters = f"{row.parameters:,}" if row.parameters else ""
    bflops = f"{row.flops / 1e9:.3f}" if row.flops else ""
    return [layer.index, layer.kind, layer.describe(), row.inputs[0], layer.out_shape, parameters, bflops]


def _print_layers(net: "Network", verbose: bool) -> None:
    """The table of layers, its totals, and the dialect."""
    from darknet.common.table import print_table
    from darknet.infer.load_network import dialect_line
    from darknet.toolbox.summary import sparsity, summarise

    rows = summarise(net)
    if verbose:
        print_table(_COLUMNS + _DETAILS, [[*_cells(row), *_details(row)] for row in rows])
    else:
        print_table(_COLUMNS, [_cells(row) for row in rows])
    print(f"Total BFLOPS {sum(row.flops for row in rows) / 1e9:.3f} ")
    parameters = sum(row.parameters for row in rows)
    print(f"{len(rows)} layers, {parameters:,} parameters, {net.weights_size():,} bytes of weights")
    if verbose:
        print(f"{sum(row.gradients for row in rows):,} gradients, sparsity {sparsity(net):.1%}")
    print(dialect_line(net))


def _missing_kernels_note() -> str:
    """Empty if the C kernels are built."""
    from darknet.runtime.library import built_variants

    if built_variants():
        return ""
    in_clone = (Path(darknet.__file__).parents[1] / "setup.py").exists()
    fix = "this is the clone's copy, and `make` builds them" if in_clone else "install the package again"
    return f" (the C kernels are not built; {fix})"


def _describe_export(args: Args, path: Path) -> None:
    from darknet.cli.load_model import asked_device
    from darknet.graph.stages import Nms
    from darknet.infer.load_model import load_model

    for flag in (flag for flag in ("verbose", "int8") if getattr(args, flag)):
        warn(f"-{flag} has no effect on an export")
    device = asked_device(args, path)
    model = load_model(path, None, device, as_detector=None, dialect=args.dialect, half=args.half or False)
    resize, kind = model.resize, "detector" if isinstance(model.result, Nms) else "classifier"
    print(f"A {kind}, in {path.stat().st_size:,} bytes")
    tiles = f", in tiles of {resize.tile}" if resize.tile else ""
    print(f"Input: {resize.size[0]} x {resize.size[1]}, {resize.mode}{tiles}")
    names = f": {', '.join(map(one_line, model.names))}" if model.names else ""
    print(f"{model.classes} classes{names}")
    print(f"Active path: {model.backend.description}")


def add_arguments(parser: Parser) -> None:
    parser.files("[CFG [WEIGHTS] | MODEL]")
    parser.flag("verbose", "also each layer's gradients, and its weights' statistics and sparsity")
    parser.flag("plot", "draw the network, as .svg, .png or .pdf; or as Graphviz's .dot", Path, metavar="FILE")
    parser.inference_flags()
    parser.overwrite_flag("a file that is no earlier chart")


def run(args: Args) -> None:
    files = sort_files(args.files, "", "cfg weights", whole_model=any(map(model_suffix, args.files)))
    cfg, is_export = files.get("cfg"), model_suffix(files.get("cfg")) is not None
    if files.get("weights") and not cfg:
        raise DarknetError("weights do not say what network they are for; name their cfg too", files["weights"])
    if args.plot and (is_export or not cfg):
        args.refuse("-plot needs a cfg to draw")
    if is_export:
        _describe_export(args, files["cfg"])
        return
    if args.plot:
        check_chart_output(args.plot, (".svg", ".png", ".pdf", ".dot", ".gv"), args.overwrite)
    from darknet.cli.load_model import open_noise_engine
    from darknet.parse_network_cfg import parse_network_cfg
    from darknet.toolbox.network_drawing import draw_network

    net = parse_network_cfg(files.get("cfg") or stock_cfgs()["cifar-small"], args.dialect)
    weights = files.get("weights")
    filled = net.load_weights(weights, partial=True) if weights else 0
    if args.plot:
        draw_network(net, args.plot)
        print(f"The drawing is {args.plot}", file=sys.stderr)
    if files.get("cfg"):
        _print_layers(net, args.verbose)
    else:
        print(f"Stock networks: {', '.join(stock_cfgs())}")
    if weights:
        print(f"Weights: {filled} layers, {net.seen:,} {'rows' if net.input_shape.flat else 'pictures'} seen")
    print(f"Active path: {open_noise_engine(args, net).backend}{_missing_kernels_note()}")
