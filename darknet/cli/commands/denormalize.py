"""Fold batch norm into the kernels and biases. The cfg that the result needs is written beside it.

darknet_cli denormalize my.cfg my.weights folded.weights
"""

import sys
from pathlib import Path

from darknet.cli import rewriting
from darknet.cli.arguments import Args
from darknet.common.errors import DarknetError
from darknet.formats.replacing import IRREPLACEABLE, check_output

add_arguments = rewriting.add_arguments


def run(args: Args) -> None:
    net, _ = rewriting.load(args)
    from darknet.formats.cfg import read_cfg
    from darknet.toolbox.surgery import fuse

    folded = fuse(net)
    sections = folded.sections()
    cfg = args.out.with_suffix(".cfg")
    if cfg == args.out:
        raise DarknetError("the new cfg would replace this file; give the result another name", cfg)
    is_the_same = cfg.is_file() and str(read_cfg(cfg)) == str(sections)
    check_output(cfg, IRREPLACEABLE, [] if is_the_same else [Path(net.path)], args.overwrite or is_the_same)
    rewriting.save(folded, args.out, args.overwrite)
    sections.write(cfg)
    print(f"Its cfg is {cfg}", file=sys.stderr)
