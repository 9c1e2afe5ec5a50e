"""How shapes flow from layer to layer. Layer -1 is the network's input."""

from collections.abc import Mapping, Sequence

from darknet.common.errors import DarknetError, ShapeError
from darknet.common.limits import MAX_VALUES
from darknet.common.shape import Shape
from darknet.nn.layers.base import Layer
from darknet.nn.layers.route import Route


def shape_after(layer: Layer, shapes: Mapping[int, Shape]) -> Shape:
    shape = Shape(*layer.output_shape(*(shapes[source] for source in layer.sources)))
    if shape.size > MAX_VALUES:
        raise ShapeError(f"is too large: its output is {shape}, where the limit is {MAX_VALUES:,} values")
    return shape


def explain(error: ShapeError, index: int, layers: Sequence[Layer], shapes: Mapping[int, Shape]) -> str:
    """The error of layer `index`, with the route to blame if one of unequal sizes feeds it."""
    before = layers[index - 1] if index else None
    if isinstance(before, Route) and len({shapes[source][1:] for source in before.sources}) > 1:
        joined = " and ".join(f"layer {source} ({shapes[source]})" for source in before.sources)
        fix = "check its layers=, and that width and height are multiples of the network's stride (usually 32)"
        return f"needs a picture, but the [route] on line {before.line} joins {joined}, which differ in size; {fix}"
    return str(error)


def infer_shapes(layers: Sequence[Layer], x: Shape) -> dict[int, Shape]:
    """Every layer's output for an input of shape x."""
    shapes = {-1: x}
    for layer in layers:
        try:
            shapes[layer.index] = shape_after(layer, shapes)
        except ShapeError as error:
            cause = explain(error, layer.index, layers, shapes)
            raise DarknetError(f"with an input of {x}, [{layer.kind}] {cause}", layer.cfg_path, layer.line) from None
    return shapes
