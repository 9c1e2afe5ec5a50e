"""From a cfg and its weights to a network that is ready to run. This is the part of inference that needs torch."""

import os
from pathlib import Path

from darknet.backends.engine import Engine
from darknet.backends.torch.devices import choose_device
from darknet.common.devices import Device
from darknet.common.errors import DarknetError, PathLike
from darknet.formats.catalogue import catalogue, fetch
from darknet.formats.cfg import SectionList
from darknet.formats.stock import stock_name
from darknet.infer.calibration import Int8Source, calibration_pictures
from darknet.infer.model import Model, names_of_weights
from darknet.infer.pipeline import DetectionPipeline
from darknet.nn.lowering import (
    class_count,
    classifier_classes,
    detector_classes,
    require_pictures,
    resize_of,
    result_of,
)
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg


def dialect_line(net: Network) -> str:
    reason = net.dialect_reason or "the default, as the cfg fits both; -dialect overrides it"
    return f"Dialect: {net.dialect} ({reason})"


def unusual_dialect_line(net: Network) -> str | None:
    """The line for a cfg that is read in another dialect than the default."""
    return dialect_line(net) if net.dialect_reason and net.dialect != "alexeyab" else None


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
    if not isinstance(cfg, str | os.PathLike | SectionList):
        raise DarknetError(f"a model is a path, a stock name or a Network, not {type(cfg).__name__}")
    target = choose_device(device)  # first, so that a wrong one is told before a download
    net = parse_network_cfg(cfg, dialect)
    net.load_weights(weights := official_weights(cfg) if weights is None else weights)
    net.names = names_of_weights(net.path, weights, class_count(net))
    net.time_steps = 1
    return net.to(target).eval()


def model_of(
    net: Network,
    as_detector: bool,
    letter_box: bool | None,
    half: bool | str,
    int8: Int8Source | None = None,
    owns_network: bool = False,
) -> Model:
    """Wraps a network in an `Engine`, with the resizing and the last stage that its cfg calls for."""
    classes = detector_classes(net) if as_detector else classifier_classes(net)
    require_pictures(net)
    resize = resize_of(net, letter_box)
    make_engine = Engine.owning if owns_network else Engine
    engine = make_engine(net, half=half, int8=None if int8 is None else calibration_pictures(int8, resize))
    return Model(net.path, resize, engine, result_of(net), classes, net.names)


def pipeline_of(net: Network, letter_box: bool | None = None, tile: int | None = None) -> DetectionPipeline:
    """For a detector whose weights stay as they are while it is used."""
    return DetectionPipeline(model_of(net, True, letter_box, half=False, owns_network=True).with_tile(tile))
