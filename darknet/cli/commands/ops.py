"""Count the multiplications and additions of one forward pass, in the layers that have weights.

darknet_cli ops yolov4-tiny
"""

from darknet.cli.arguments import Args, Parser
from darknet.formats.runs import cfg_of


def add_arguments(parser: Parser) -> None:
    parser.add_argument("cfg", metavar="CFG")
    parser.dialect_flag()


def run(args: Args) -> None:
    from darknet.parse_network_cfg import parse_network_cfg
    from darknet.toolbox.summary import summarise

    rows = summarise(parse_network_cfg(cfg_of(args.cfg), args.dialect))
    count = sum(row.flops for row in rows if any(True for _ in row.layer.parameters()))
    print(f"Floating Point Operations: {count}\nFloating Point Operations: {count / 1e9:.2f} Bn")
