"""Time the Engine on a network with random weights.

darknet_cli speed yolov4-tiny 100
"""

import sys
import time

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.formats.runs import cfg_of

_WARM_UPS = 4


def add_arguments(parser: Parser) -> None:
    parser.add_argument("cfg", metavar="CFG")
    parser.add_argument("runs", nargs="?", type=COUNT, default=1000, metavar="N", help="runs (default 1000)")
    parser.inference_flags()


def run(args: Args) -> None:
    import torch

    from darknet.cli.load_model import open_noise_engine
    from darknet.common.progress import progress_bar
    from darknet.parse_network_cfg import parse_network_cfg

    net = parse_network_cfg(cfg_of(args.cfg), args.dialect).eval()
    engine = open_noise_engine(args, net)
    x = torch.rand(1, *net.input_shape.dims, device=net.weights_device)
    print(f"Running on {engine.backend}", file=sys.stderr)
    for _ in range(_WARM_UPS):
        engine(x).cpu()
    with progress_bar("speed", args.runs) as advance:
        start = time.perf_counter()
        for _ in range(args.runs):
            engine(x).cpu()
            advance()
        seconds = time.perf_counter() - start
    print(f"{args.runs} evals, {seconds:f} Seconds")
    print(f"Speed: {seconds / args.runs:f} sec/eval\nSpeed: {args.runs / seconds:f} Hz")
