"""A network's layers in figures."""

from dataclasses import dataclass

from darknet.layers.base import Layer
from darknet.network import Network
from darknet.shape import Shape


@dataclass(frozen=True)
class LayerSummary:
    layer: Layer
    inputs: list[Shape]
    parameters: int
    flops: int


def summarise(net: Network) -> list[LayerSummary]:
    shapes, counted, rows = net._shapes_for(net.input_shape), set[int](), []
    for layer in net.layers:
        own = {id(p): p.numel() for p in layer.parameters() if id(p) not in counted}  # shared ones count once
        counted.update(own)
        inputs = [shapes[source] for source in layer.sources]
        rows.append(LayerSummary(layer, inputs, sum(own.values()), layer.flops(*inputs)))
    return rows
