"""Prune a network, and write the result's cfg and weights. Fine-tune it afterwards, with `train -fit`.

darknet_cli prune my.cfg my.weights -by channel -amount 0.33 -out slim
darknet_cli prune my.cfg my.weights -amount 0.5 -out sparse
"""

from darknet.cli.arguments import FRACTION, Args, Parser
from darknet.cli.rewriting import add_output_flags, open_for_rewriting, write_model


def add_arguments(parser: Parser) -> None:
    parser.files("CFG WEIGHTS")
    parser.flag("amount", "the share that goes from each layer", FRACTION, 0.3)
    about = "magnitude zeroes weights, at the same speed; channel makes a smaller, faster network"
    parser.flag("by", about, str, "magnitude", choices=["magnitude", "channel"])
    add_output_flags(parser, "the cfg's, with -pruned")
    parser.dialect_flag()


def run(args: Args) -> None:
    net, files = open_for_rewriting(args, "pruned")
    from darknet.common.table import print_table
    from darknet.toolbox.pruning import prune
    from darknet.toolbox.summary import sparsity, summarise

    pruned, cells = prune(net, args.amount, args.by), []
    for name, one in (("before", net), ("after", pruned)):
        rows = summarise(one)
        filters = sum(row.layer.out_shape.c for row in rows if row.layer.kind in ("convolutional", "connected"))
        parameters, flops = sum(row.parameters for row in rows), sum(row.flops for row in rows)
        cells.append([name, f"{filters:,}", f"{parameters:,}", f"{flops / 1e9:.3f}", f"{sparsity(one):.1%}"])
    print_table(["", "channels>", "parameters>", "BFLOPs>", "sparsity>"], cells)
    write_model(files, pruned)
