"""Fold batch norm into the kernels and biases. The cfg that the result needs is written beside it.

darknet_cli denormalize my.cfg my.weights folded.weights
"""

import sys

from darknet.cli import rewriting
from darknet.cli.arguments import Args
from darknet.common.errors import DarknetError

add_arguments = rewriting.add_arguments


def run(args: Args) -> None:
    net, _ = rewriting.load(args)
    from darknet.formats.cfg import read_cfg
    from darknet.toolbox.surgery import fuse

    folded = fuse(net)
    sections = folded.sections()
    cfg = args.out.with_suffix(".cfg")
    if cfg == args.out or (cfg.exists() and str(read_cfg(cfg)) != str(sections)):
        raise DarknetError("the new cfg would replace this file; give the result another name", cfg)
    rewriting.save(folded, args.out)
    sections.write(cfg)
    print(f"Its cfg is {cfg}", file=sys.stderr)
