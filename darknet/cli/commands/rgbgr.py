"""Swap red and blue in the first convolution, so that the network takes BGR pictures.

darknet_cli rgbgr my.cfg my.weights my-bgr.weights
"""

from darknet.cli import rewriting
from darknet.cli.arguments import Args

add_arguments = rewriting.add_arguments


def run(args: Args) -> None:
    net, _ = rewriting.load(args)
    from darknet.toolbox.surgery import swap_red_and_blue

    swap_red_and_blue(net)
    rewriting.save(net, args.out, args.overwrite)
