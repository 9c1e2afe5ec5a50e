"""Write a network for another program. `-format darknet` gives a cfg and weights that C Darknet computes alike.

darknet_cli export v5.cfg v5.weights -format darknet -out v5-c
"""

from darknet.cli.arguments import Args, Parser
from darknet.cli.outputs import add_output_flags, open_for_rewriting, write_model


def add_arguments(parser: Parser) -> None:
    parser.files("CFG WEIGHTS")
    parser.flag("format", "what to write", str, choices=["darknet"], required=True)
    add_output_flags(parser, "the cfg's, with -darknet")
    parser.dialect_flag()


def run(args: Args) -> None:
    net, files = open_for_rewriting(args, "darknet")
    from darknet.convert.to_darknet import for_c_darknet

    write_model(files, for_c_darknet(net))
