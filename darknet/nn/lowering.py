"""From a network to its graph: the layers lower themselves, and the cfg gives the stages at both ends."""

from dataclasses import replace

import torch

from darknet.common.errors import DarknetError, ShapeError
from darknet.common.shape import Shape, coarsest_stride
from darknet.graph.ir import Graph, Node
from darknet.graph.model_graph import Result
from darknet.graph.operations import LayerCall
from darknet.graph.passes import optimise
from darknet.graph.stages import PICTURE_CHANNELS, Probabilities, Resize, ResizeMode
from darknet.nn.graph_builder import GraphBuilder, HostCopies
from darknet.nn.heads.detection import Detection
from darknet.nn.layers.base import Layer
from darknet.nn.layers.softmax import Softmax
from darknet.nn.network import Network


@torch.no_grad()
def lower_network(net: Network, shape: Shape, host_copies: HostCopies | None = None) -> Graph:
    """The optimised network graph for an input of this shape. It ends in the decoded rows, or the network's result."""
    net.shapes_for(shape)
    g = GraphBuilder(shape, host_copies)
    heads, nodes, rows = net.head_layers, {-1: g.input}, list[Node]()
    for layer in net.layers:
        g.layer, inputs = layer.index, [nodes[source] for source in layer.sources]
        try:
            nodes[layer.index] = layer.lower(g, *inputs)
            rows += [node for head in heads if head is layer for node in head.lower_rows(g, *inputs)]
        except ShapeError as error:
            raise layer.cfg_error(str(error)) from None
    if branch := net.task_branch:
        rows = [g.emit(*pair) for pair in zip(branch.decoders, branch.decoder_inputs(nodes, g.concat), strict=True)]
    return optimise(g.finish(rows or [nodes[net.output_layer.index]]))


def called_layers(net: Network, graph: Graph) -> list[Layer]:
    """The layers that have no lowering, so that only torch can run them."""
    return [net.layers[node.layer] for node in graph.nodes if isinstance(node.op, LayerCall)]


def detector_classes(net: Network) -> int:
    if not net.head_layers:
        problem = "this is no detector: it has no [yolo], [region] or [detection]; is it a classifier?"
        raise DarknetError(problem, net.path)
    return max(head.opt.classes for head in net.head_layers)


def classifier_classes(net: Network) -> int:
    if net.head_layers:
        raise DarknetError("this is a detector, not a classifier; use `darknet_cli detector`", net.path)
    return net.output_layer.outputs


def class_count(net: Network) -> int:
    return detector_classes(net) if net.head_layers else classifier_classes(net)


def require_pictures(net: Network) -> None:
    if net.input_shape.flat or net.input_shape.c not in PICTURE_CHANNELS:
        raise DarknetError(f"pictures have 1, 3 or 4 channels, but this network takes {net.input_shape}", net.path)


def _resize_mode(net: Network, letter_box: bool | None) -> ResizeMode:
    if not net.head_layers:
        return "letterbox" if letter_box or (letter_box is None and net.dialect_rules.letterboxes) else "crop"
    if letter_box is None:
        by_dialect = net.dialect_rules.letterboxes and not isinstance(net.head_layers[-1], Detection)
        letter_box = net.options.letter_box or by_dialect
    return "letterbox" if letter_box else "stretch"


def _stride(net: Network) -> int:
    """The pixels by which a detector's input may grow or shrink: those of its coarsest cell, and at least 32."""
    shape = net.input_shape
    stride = coarsest_stride((layer.out_shape.w for layer in net.layers), shape.w)
    try:
        net.shapes_for(shape._replace(w=shape.w + stride))
    except DarknetError:
        raise DarknetError(
            "this network takes one size only, so it cannot have rect=1; remove that", net.path
        ) from None
    return stride


def resize_of(net: Network, letter_box: bool | None = None) -> Resize:
    """How a picture becomes the network's input. `letter_box` overrides the cfg and its dialect."""
    options = net.options
    fill = 0.5 if options.letter_box_fill is None else options.letter_box_fill / 255
    mode = _resize_mode(net, letter_box)
    stride = _stride(net) if options.rect and net.head_layers else 0
    tile = options.tile if net.head_layers else 0
    return Resize(net.input_shape, mode, fill, options.interpolation == "opencv", options.value_range, tile, stride)


def probabilities_of(net: Network) -> Probabilities:
    return Probabilities(net.output_layer.tree if isinstance(net.output_layer, Softmax) else None)


def result_of(net: Network) -> Result:
    """The last operation of the model's graph. As in Darknet, the last detection layer's NMS counts for all."""
    if not net.head_layers:
        return probabilities_of(net)
    nms = replace(net.head_layers[-1].nms, class_thresh=net.options.class_thresh)
    if len(nms.class_thresh) not in (0, classes := detector_classes(net)):
        raise DarknetError(f"class_thresh has {len(nms.class_thresh)} values for {classes} classes", net.path)
    return net.task_branch.nms_from(nms) if net.task_branch else nms
