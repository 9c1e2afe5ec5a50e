"""The mean of several weights files of one network.

darknet_cli average my.cfg mean.weights my_8000.weights my_9000.weights
"""

from pathlib import Path

from darknet.cli import rewriting
from darknet.cli.arguments import Args, Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("cfg", type=Path, metavar="CFG")
    parser.add_argument("out", type=Path, metavar="OUT", help="the file to write")
    parser.add_argument("weights", type=Path, nargs="+", metavar="WEIGHTS")
    parser.dialect_flag()


def run(args: Args) -> None:
    rewriting.require_new(args.out, args.cfg, *args.weights)
    from darknet.parse_network_cfg import parse_network_cfg
    from darknet.tools.surgery import load_average

    net = parse_network_cfg(args.cfg, args.dialect)
    load_average(net, args.weights)
    rewriting.save(net, args.out)
