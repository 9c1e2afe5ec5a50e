"""What the commands share that read weights and write others."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from darknet.cli.arguments import Args, Parser
from darknet.cli.files import sort_files
from darknet.cli.targets import require_new, require_weights_target

if TYPE_CHECKING:
    from darknet.nn.network import Network


def add_arguments(parser: Parser) -> None:
    parser.add_argument("files", nargs=2, metavar="CFG|WEIGHTS", help="the network, and the weights to read")
    parser.add_argument("out", type=Path, metavar="OUT", help="the file to write")
    parser.dialect_flag()


def load(args: Args, partial: bool = False) -> tuple[Network, int]:
    """The network, and how many of its layers the weights filled."""
    files = sort_files(args.files, "cfg weights")
    require_new(args.out, files["cfg"], files["weights"])
    require_weights_target(args.out)
    from darknet.parse_network_cfg import parse_network_cfg

    net = parse_network_cfg(files["cfg"], args.dialect)
    return net, net.load_weights(files["weights"], partial=partial)


def save(net: Network, out: Path, cutoff: int | None = None) -> None:
    print(f"Saving weights to {out}", file=sys.stderr)
    net.save_weights(out, cutoff=cutoff)
