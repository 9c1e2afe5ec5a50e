"""The mean of several weights files of one network.

darknet_cli average my.cfg mean.weights my_8000.weights my_9000.weights
"""

from pathlib import Path

from darknet.cli import rewriting
from darknet.cli.arguments import Args, Parser
from darknet.common.errors import DarknetError
from darknet.formats.class_names import write_names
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

    from darknet.infer.model_names import names_of_weights
    from darknet.nn.lowering import class_count
    from darknet.parse_network_cfg import parse_network_cfg
    from darknet.toolbox.surgery import load_average

    net = parse_network_cfg(cfg, args.dialect)
    known = {tuple(own): path for path in args.weights if (own := names_of_weights(cfg, path, class_count(net)))}
    if len(known) > 1:
        raise DarknetError(f"{' and '.join(map(str, known.values()))} have different classes, and cannot be averaged")
    load_average(net, args.weights)
    rewriting.save(net, out, args.overwrite)
    if known and not out.with_suffix(".names").exists():
        write_names(out.with_suffix(".names"), next(iter(known)))
