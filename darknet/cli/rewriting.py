"""What the commands share that write weights: one file of them, or NAME.cfg, NAME.weights and NAME.names."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from darknet.cli.arguments import Args, Parser
from darknet.cli.files import sort_files
from darknet.common.errors import DarknetError, PathLike
from darknet.formats.class_names import read_names, write_names
from darknet.formats.output_file import writing
from darknet.formats.replacing import IRREPLACEABLE, REPEATABLE, WEIGHTS, check_output

if TYPE_CHECKING:
    from darknet.nn.network import Network


def add_arguments(parser: Parser) -> None:
    """For a command that takes CFG WEIGHTS OUT."""
    parser.add_argument("files", nargs=2, metavar="CFG|WEIGHTS", help="the network, and the weights to read")
    parser.add_argument("out", type=Path, metavar="OUT", help="the file to write")
    parser.overwrite_flag("OUT if it holds other weights")
    parser.dialect_flag()


def load(args: Args, partial: bool = False) -> tuple[Network, int]:
    """The network, and how many of its layers the weights filled."""
    files = sort_files(args.files, "cfg weights")
    check_output(args.out, WEIGHTS, files.roles.values(), overwrite=True)  # `save` compares the weights

    from darknet.parse_network_cfg import parse_network_cfg

    net = parse_network_cfg(files["cfg"], args.dialect)
    return net, net.load_weights(files["weights"], partial=partial)


def save(net: Network, out: Path, overwrite: bool, cutoff: int | None = None) -> None:
    """Writes the weights. A file with the very same ones, as a repeated command finds, needs no `overwrite`."""
    weights = net.weights_bytes(cutoff)
    check_output(out, WEIGHTS, overwrite=overwrite or (out.is_file() and out.read_bytes() == weights))
    print(f"Saving weights to {out}", file=sys.stderr)
    with writing(out) as file:
        file.write(weights)


def add_output_flags(parser: Parser, default: str) -> None:
    """For a command that writes a whole model."""
    parser.flag("out", f"the new files' name, without a suffix; by default {default}", Path, metavar="NAME")
    parser.overwrite_flag("files of that name")


def model_files(name: PathLike, overwrite: bool, inputs: list[Path], weights: bool = True) -> dict[str, Path]:
    """A new model's paths, by suffix, once it is certain that they may be written."""
    stem = str(name).removesuffix(".cfg").removesuffix(".weights")
    kinds = {"cfg": IRREPLACEABLE, **({"weights": WEIGHTS} if weights else {}), "names": REPEATABLE}
    files = {suffix: Path(f"{stem}.{suffix}") for suffix in kinds}
    for suffix, path in files.items():
        check_output(path, kinds[suffix], inputs, overwrite)
    return files


def write_model(files: dict[str, Path], net: Network) -> None:
    """Writes the weights, the cfg and the names.

    A .names file that is there without its cfg is the user's own: it is kept, and must hold the same names.
    """
    names, replacing = files["names"], files["cfg"].exists()
    if net.names and names.exists() and not replacing and read_names(names) != [" ".join(n.split()) for n in net.names]:
        raise DarknetError("this file holds other class names; choose another -out", names)
    if "weights" in files:
        net.save_weights(files["weights"])
    net.sections().write(files["cfg"])
    if net.names and (replacing or not names.exists()):
        write_names(names, net.names)
    print(f"Wrote {', '.join(str(path) for path in files.values() if net.names or path != names)}")


def open_for_rewriting(args: Args, tag: str) -> tuple[Network, dict[str, Path]]:
    """The command's network, and the files of its result, which are never those that it is made from."""
    given = sort_files(args.files, "cfg", "weights")
    name = args.out or f"{given['cfg'].name.removesuffix('.cfg')}-{tag}"
    files = model_files(name, args.overwrite, list(given.roles.values()))

    from darknet.infer.load_network import ready_network
    from darknet.infer.model_names import names_beside

    net = ready_network(given["cfg"], given.get("weights"), args.dialect, "cpu")
    net.time_steps = net.options.time_steps
    if not net.names and (names := names_beside(net.path)):
        net.names = read_names(names)
    return net, files
