"""A model's graph and its sections.

    picture -> Resize -> the network -> a Decode for each detection layer -> Nms
    picture -> Resize -> the network -> Probabilities

A *network graph* is the middle: from the network's input to the decoded rows, or to the output of a network that is
no detector. Engine files and ONNX exports hold a whole *model graph*.
"""

from darknet.common.errors import DarknetError, ShapeError
from darknet.common.shape import Shape
from darknet.graph.decoding import Decode
from darknet.graph.ir import Graph, Node
from darknet.graph.operations import Input, require
from darknet.graph.passes import prune, rewrite
from darknet.graph.stages import Nms, Probabilities, Resize
from darknet.graph.values import Answer

Result = Nms | Probabilities


def model_graph(network: Graph, resize: Resize, result: Result) -> Graph:
    """Puts the resize before a network graph, and NMS or the probabilities after it."""
    resized = Node(resize, (Node(Input()),))
    body = rewrite(network, lambda node, _: resized if node is network.input else None)
    last = Node(result, body.outputs)
    return Graph((*body.nodes, last), (last,))


def split_model(model: Graph) -> tuple[Resize, Graph, Result]:
    """The inverse of `model_graph`. Raises ShapeError for a graph of another form."""
    require(len(model.nodes) >= 3, "the graph is too short")
    _, resized, *middle, last = model.nodes
    resize, result = resized.op, last.op
    has_both_ends = isinstance(resize, Resize) and isinstance(result, Result)
    require(has_both_ends, "the graph does not lead from a picture to an answer")
    has_more_ends = any(isinstance(node.op, Input | Resize | Result) for node in middle)
    require(not has_more_ends, "the graph has several inputs or ends")
    assert isinstance(resize, Resize)
    assert isinstance(result, Result)
    return resize, with_input_shape(Graph((resized, *middle), last.inputs), resize.shape), result


def class_count(model: Graph) -> int:
    answer = model.outputs[0].type
    assert isinstance(answer, Answer)
    return answer.classes


def with_input_shape(network: Graph, shape: Shape) -> Graph:
    """The same operations on an input of another size. Raises ShapeError if one of them cannot take it."""
    start = Node(Input(shape))
    new = {network.input: start}
    for node in network.nodes[1:]:
        new[node] = Node(node.op, tuple(new[source] for source in node.inputs), node.layer)
    return Graph(tuple(new.values()), tuple(new[node] for node in network.outputs))


def graph_for_shape(network: Graph, path: str, shape: Shape) -> Graph:
    """`with_input_shape` for a user's input. An error names the model's file."""
    try:
        return network if shape == network.input.shape else with_input_shape(network, shape)
    except ShapeError as error:
        raise DarknetError(f"with an input of {shape}, a layer {error}", path) from None


def split_off_decoders(network: Graph) -> tuple[Graph, list[Decode]]:
    """The graph that ends at the decoders' inputs, and the decoders. A network that is no detector has none."""
    decoders = [node.op for node in network.outputs if isinstance(node.op, Decode)]
    outputs = tuple(node.inputs[0] for node in network.outputs) if decoders else network.outputs
    return prune(Graph(network.nodes, outputs)), decoders
