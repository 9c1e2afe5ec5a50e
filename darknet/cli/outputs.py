"""Writes a new model: NAME.cfg, NAME.weights and NAME.names."""

from collections.abc import Sequence
from pathlib import Path

from darknet.errors import DarknetError, PathLike
from darknet.formats.cfg import SectionList
from darknet.formats.data_file import write_names
from darknet.network import Network


def model_files(name: PathLike, force: bool, weights: bool = True) -> dict[str, Path]:
    """By suffix. Ask before the work is done: no cfg or weights file is replaced unless `force` is set."""
    stem = str(name).removesuffix(".cfg").removesuffix(".weights")
    files = {suffix: Path(f"{stem}.{suffix}") for suffix in ["cfg", *["weights"] * weights, "names"]}
    for suffix, path in files.items():
        if path.exists() and not force and suffix != "names":
            raise DarknetError("this file exists; choose another -out, or pass -force to replace it", path)
    return files if force or not files["names"].exists() else {key: files[key] for key in files if key != "names"}


def write_model(files: dict[str, Path], sections: SectionList, net: Network, names: Sequence[str]) -> None:
    if "weights" in files:
        net.save_weights(files["weights"])
    sections.write(files["cfg"])
    if names and "names" in files:
        write_names(files["names"], names)
    print(f"Wrote {', '.join(str(path) for suffix, path in files.items() if names or suffix != 'names')}")
