"""For the commands that write a new model: NAME.cfg, NAME.weights and NAME.names."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from darknet.cli.arguments import Args, Parser
from darknet.cli.files import sort_files
from darknet.cli.targets import require_new
from darknet.common.errors import DarknetError, PathLike
from darknet.formats.data_file import read_names, write_names

if TYPE_CHECKING:
    from darknet.nn.network import Network


def add_output_flags(parser: Parser, default: str) -> None:
    parser.flag("out", f"the new files' name, without a suffix; by default {default}", Path, metavar="NAME")
    parser.flag("force", "replace files of that name")


def model_files(name: PathLike, force: bool, weights: bool = True) -> dict[str, Path]:
    """A new model's paths, by suffix. Raises DarknetError if its cfg or weights exist, unless `force` is set.

    Call it before the work is done, so that a refusal comes early.
    """
    stem = str(name).removesuffix(".cfg").removesuffix(".weights")
    suffixes = ("cfg", "weights", "names") if weights else ("cfg", "names")
    files = {suffix: Path(f"{stem}.{suffix}") for suffix in suffixes}
    if taken := [path for suffix, path in files.items() if path.exists() and not force and suffix != "names"]:
        raise DarknetError("this file exists; choose another -out, or pass -force to replace it", taken[0])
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
    files = model_files(args.out or f"{given['cfg'].name.removesuffix('.cfg')}-{tag}", args.force)
    from darknet.infer.load_network import ready_network

    for path in files.values():
        require_new(path, *given.roles.values())
    net = ready_network(given["cfg"], given.get("weights"), args.dialect, "cpu")
    net.time_steps = net.options.time_steps
    if (names := Path(net.path).with_suffix(".names")).is_file():
        net.names = read_names(names)
    return net, files
