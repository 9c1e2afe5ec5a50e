"""Keep the weights of the first N layers, as a backbone to start training from.

darknet_cli partial yolov4-tiny.cfg yolov4-tiny.weights yolov4-tiny.conv.29 29
"""

from darknet.cli import rewriting
from darknet.cli.arguments import COUNT, Args, Parser
from darknet.common.errors import DarknetError


def add_arguments(parser: Parser) -> None:
    rewriting.add_arguments(parser)
    parser.add_argument("layers", type=COUNT, metavar="N", help="layers 0 to N - 1 are kept")


def run(args: Args) -> None:
    net, filled = rewriting.load(args, partial=True)
    if args.layers > len(net.layers) or any(layer.stored() for layer in list(net.layers)[filled : args.layers]):
        raise DarknetError(f"cannot keep {args.layers} layers: the cfg and its weights have only {filled}", net.path)
    net.seen = 0
    rewriting.save(net, args.out, args.overwrite, args.layers)
