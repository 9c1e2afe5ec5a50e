"""The mean of several weights files of one network.

darknet_cli average my.cfg mean.weights my_8000.weights my_9000.weights
"""

from pathlib import Path

from darknet.cli import rewriting
from darknet.cli.arguments import Args, Parser
from darknet.formats.replacing import WEIGHTS, check_output


def add_arguments(parser: Parser) -> None:
    parser.add_argument("cfg", type=Path, metavar="CFG")
    parser.add_argument("out", type=Path, metavar="OUT", help="the file to write")
    parser.add_argument("weights", type=Path, nargs="+", metavar="WEIGHTS")
    parser.overwrite_flag("OUT if it exists")
    parser.dialect_flag()


def run(args: Args) -> None:
    cfg, out = (args.out, args.cfg) if args.out.suffix == ".cfg" else (args.cfg, args.out)
    check_output(out, WEIGHTS, [cfg, *args.weights], args.overwrite)  # with OUT forgotten, a checkpoint stands there

    from darknet.parse_network_cfg import parse_network_cfg
    from darknet.toolbox.surgery import load_average

    net = parse_network_cfg(cfg, args.dialect)
    load_average(net, args.weights)
    rewriting.save(net, out, args.overwrite)
