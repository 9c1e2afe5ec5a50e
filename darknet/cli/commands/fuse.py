"""Fold batch norm into the kernels and biases, and write the cfg and weights of the result.

darknet_cli fuse my.cfg my.weights -out fused
"""

from darknet.cli.arguments import Args, Parser
from darknet.cli.rewriting import add_output_flags, open_for_rewriting, write_model


def add_arguments(parser: Parser) -> None:
    parser.files("CFG WEIGHTS")
    add_output_flags(parser, "the cfg's, with -fused")
    parser.dialect_flag()


def run(args: Args) -> None:
    net, files = open_for_rewriting(args, "fused")
    from darknet.toolbox.surgery import fuse

    write_model(files, fuse(net))
