"""From a user's arguments to a network that is ready to run."""

from collections.abc import Sequence
from pathlib import Path

import torch

from darknet.common.errors import DarknetError, PathLike
from darknet.formats.catalogue import catalogue, fetch
from darknet.formats.data_file import one_name_per_class, read_names
from darknet.formats.stock import shipped, stock_name
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

Device = str | int | torch.device | None
Names = PathLike | Sequence[str] | None
_COCO_CLASSES = 80


def choose_device(wanted: Device) -> torch.device:
    """`cpu`, a GPU's number or `cuda:N`; by default the first GPU if there is one."""
    if wanted is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    text = str(wanted).lower()
    if text == "cpu":
        return torch.device("cpu")
    number = "0" if text == "cuda" else text.removeprefix("cuda:")
    if not number.isdecimal():
        raise DarknetError(f"unknown device {wanted}; use cpu, or the number of one GPU")
    count = torch.cuda.device_count()
    if int(number) >= count:
        raise DarknetError(f"there is no CUDA device {number}: torch sees {count}; use the device cpu")
    return torch.device("cuda", int(number))


def dialect_line(net: Network) -> str:
    reason = net._dialect_reason or "the default, as the cfg fits both; -dialect overrides it"
    return f"Dialect: {net.dialect} ({reason})"


def official_weights(cfg: PathLike) -> Path:
    """The pretrained file of a stock network, downloaded on first use."""
    if (entry := catalogue().get(stock_name(Path(cfg)) or "")) is None:
        fix = "; `darknet_cli import` makes them from a .pt file" if Path(cfg).name.startswith("yolov5") else ""
        raise DarknetError(f"no weights were given, and this is not a stock network that has official ones{fix}", cfg)
    return fetch(entry)


def ready_network(cfg: PathLike | Network, weights: PathLike | None, dialect: str | None, device: Device) -> Network:
    """A cfg's network with its weights, on the device. A caller's own network stays where it is unless one is named."""
    if isinstance(cfg, Network):
        if weights is not None:
            cfg.load_weights(weights)
        return cfg if device is None else cfg.to(choose_device(device))
    target = choose_device(device)  # first, so that a wrong one is told before a download
    net = parse_network_cfg(cfg, dialect)
    net.load_weights(official_weights(cfg) if weights is None else weights)
    net.time_steps = 1
    return net.to(target).eval()


def _usual_names(net: Network, classes: int) -> Path | Sequence[str]:
    beside = Path(net.path).with_suffix(".names")
    if beside.is_file():
        return beside
    return shipped("cfg") / "coco.names" if classes == _COCO_CLASSES else ()


def class_names(names: Names, classes: int, net: Network) -> list[str]:
    """The given names or file; else the network's, the .names file's beside its cfg, COCO's, or numbers."""
    if names is None:
        names = net.names or _usual_names(net, classes)
    if isinstance(names, Sequence) and not isinstance(names, str):
        return one_name_per_class([str(name) for name in names], classes, "names" if names else None)
    return one_name_per_class(read_names(names), classes, names)
