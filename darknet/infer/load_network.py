"""From a cfg and its weights to a network that is ready to run. This is the part of inference that needs torch."""

import os
from typing import cast

from darknet.backends.engine import Engine
from darknet.backends.torch.devices import choose_device
from darknet.common.devices import Device
from darknet.common.errors import DarknetError, PathLike
from darknet.common.limits import MAX_CLASSES
from darknet.formats.catalogue import official_weights
from darknet.formats.cfg import SectionList
from darknet.formats.runs import is_checkpoint
from darknet.graph.ir import Graph
from darknet.graph.model_graph import model_graph
from darknet.graph.stages import PICTURE_CHANNELS
from darknet.infer.calibration import Int8Source, calibration_pictures
from darknet.infer.model import Model
from darknet.infer.model_names import names_of_weights
from darknet.infer.pipeline import DetectionPipeline
from darknet.nn.lowering import (
    called_layers,
    class_count,
    classifier_classes,
    detector_classes,
    lower_network,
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


def ready_network(
    cfg: PathLike | SectionList | Network, weights: PathLike | None, dialect: str | None, device: Device
) -> Network:
    """A cfg's network with its weights, or a checkpoint's, on the device.

    A caller's own network stays where it is unless a device is named.
    """
    if isinstance(cfg, Network):
        if weights is not None:
            cfg.load_weights(weights)
        return cfg if device is None else cfg.to(choose_device(device))
    if not isinstance(cfg, str | os.PathLike | SectionList):
        raise DarknetError(f"a model is a path, a stock name or a Network, not {type(cfg).__name__}")
    target = choose_device(device)  # first, so that a wrong one is told before a download
    if is_checkpoint(cfg):
        from darknet.importers.dispatch import import_model

        if weights is not None:
            raise DarknetError("a checkpoint holds its own weights, so give no others", str(cfg))
        return import_model(cast("PathLike", cfg)).to(target)
    net = parse_network_cfg(cfg, dialect)
    net.load_weights(weights := official_weights(cast("PathLike", cfg)) if weights is None else weights)
    net.names = names_of_weights(net.path, weights, class_count(net))
    net.time_steps = 1
    return net.to(target).eval()


def graph_to_store(net: Network) -> Graph | None:
    """The whole model's graph. None if it takes no pictures, or has a layer that only torch can run."""
    if net.input_shape.flat or net.input_shape.c not in PICTURE_CHANNELS or class_count(net) > MAX_CLASSES:
        return None
    network = lower_network(net, net.input_shape)
    return None if called_layers(net, network) else model_graph(network, resize_of(net), result_of(net))


def model_of(
    net: Network,
    letter_box: bool | None,
    half: bool | str,
    int8: Int8Source | None = None,
    owns_network: bool = False,
) -> Model:
    """Wraps a network in an `Engine`, with the resizing and the last stage that its cfg calls for."""
    classes = detector_classes(net) if net.head_layers else classifier_classes(net)
    require_pictures(net)
    resize = resize_of(net, letter_box)
    make_engine = Engine.owning if owns_network else Engine
    engine = make_engine(net, half=half, int8=None if int8 is None else calibration_pictures(int8, resize))
    return Model(
        net.path,
        resize,
        engine,
        result_of(net),
        classes,
        net.names,
        layers=len(net.layers),
        dialect_line=unusual_dialect_line(net),
    )


def pipeline_of(net: Network, letter_box: bool | None = None, tile: int | None = None) -> DetectionPipeline:
    """For a detector whose weights stay as they are while it is used."""
    detector_classes(net)
    return DetectionPipeline(model_of(net, letter_box, half=False, owns_network=True).with_tile(tile))
