"""Each layer's forward and backward time and its memory, as in training. For inference, see `speed`.

darknet_cli profile yolov5n -batch 8 -size 320
"""

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.files import sort_files


def add_arguments(parser: Parser) -> None:
    parser.files("CFG [WEIGHTS]")
    parser.flag("batch", "pictures or sequences at a time", COUNT, 2, metavar="N")
    parser.flag("size", "in place of the cfg's width and height", COUNT, metavar="N")
    parser.flag("repeats", "times that each layer is run", COUNT, 5, metavar="N")
    parser.device_flags()


def _cells(parameters: float, forward_ms: float, backward_ms: float, memory: float) -> list[str]:
    return [f"{parameters:,}", f"{forward_ms:.3f}", f"{backward_ms:.3f}", f"{memory / 1e6:.2f}"]


def run(args: Args) -> None:
    files = sort_files(args.files, "cfg", "weights")
    import torch

    from darknet.cli.load_model import device_of
    from darknet.common.table import print_table
    from darknet.parse_network_cfg import parse_network_cfg
    from darknet.toolbox.profiling import profile
    from darknet.train.memory import keep_freed_memory

    device, net = device_of(args), parse_network_cfg(files["cfg"], args.dialect)
    if weights := files.get("weights"):
        net.load_weights(weights, partial=True)
    shape = net.input_shape
    if args.size and not shape.flat:
        shape = shape._replace(h=args.size, w=args.size)
    net.shapes_for(shape)
    keep_freed_memory()
    rows = profile(net, torch.rand(args.batch * net.time_steps, *shape.dims, device=device), args.repeats)
    figures = [(row.parameters, row.forward_ms, row.backward_ms, row.memory) for row in rows]
    cells = [
        [row.name, " x ".join(map(str, row.output)), *_cells(*own)] for row, own in zip(rows, figures, strict=True)
    ]
    cells.append(["total", "", *_cells(*map(sum, zip(*figures, strict=True)))])
    print_table(["layer", "output>", "parameters>", "forward ms>", "backward ms>", "memory MB>"], cells)
