"""From a network graph and some pictures to its INT8 form: which convolutions gain by it, and which can bear it."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from darknet.common.errors import DarknetError, warn
from darknet.graph.calibration import Compile, collect_statistics
from darknet.graph.composites import Flatten, Softmax
from darknet.graph.ir import Graph, Node
from darknet.graph.model_graph import split_off_decoders
from darknet.graph.operations import Conv, Int8Conv
from darknet.graph.passes import prune, split_convs
from darknet.graph.quantization import Quantizer, maps_to_round, rounded_groups
from darknet.graph.values import Floats

ERROR_BUDGET = 0.05  # of each head's norm. Published detectors at 0.02 to 0.04 lose no more than 0.003 AP50.
_TRIAL_PICTURES = 4  # on which that error is measured
# Under these, the CPU's kernels take longer to make the bytes than they save. Such layers are also the most sensitive.
_LEAST_CHANNELS, _LEAST_WEIGHTS = 16, 512


def has_int8(graph: Graph) -> bool:
    return any(isinstance(node.op, Int8Conv) for node in graph.nodes)


def _measured_part(network: Graph) -> Graph:
    """Up to the heads' inputs, or to a classifier's logits."""

    def before_softmax(node: Node) -> Node:
        return before_softmax(node.inputs[0]) if isinstance(node.op, Softmax | Flatten) else node

    body, _ = split_off_decoders(network)
    return prune(Graph(body.nodes, tuple(map(before_softmax, body.outputs))))


def _candidates(network: Graph, for_onnx: bool) -> list[Node]:
    convs = {node: node.op for node in network.nodes if isinstance(node.op, Conv)}
    if for_onnx:  # where a convolution's result is rounded too, which would show in the heads
        heads = _measured_part(network).outputs
        return [node for node in convs if node.inputs[0] is not network.input and node not in heads]
    return [
        node
        for node, op in convs.items()
        if op.kernel.shape[1] >= _LEAST_CHANNELS and op.kernel.size >= _LEAST_WEIGHTS * op.groups
    ]


def _error_meter(network: Graph, pictures: Sequence[Floats], compile: Compile) -> Callable[[Graph], float]:
    """Gives the error of a quantised graph's worst head, as a share of that head's norm."""
    step = math.ceil(len(pictures) / _TRIAL_PICTURES)
    trials = [pictures[index][None] for index in range(0, len(pictures), step)]

    def heads(graph: Graph) -> list[Floats]:
        run = compile(_measured_part(graph))
        by_picture = [run(x) for x in trials]
        return [np.concatenate(one_head) for one_head in zip(*by_picture, strict=True)]

    def squares(x: Floats) -> float:
        return float(np.square(x, dtype=np.float64).sum())

    expected = heads(network)

    def error(graph: Graph) -> float:
        pairs = zip(heads(graph), expected, strict=True)
        return max(squares(y - exact) / (squares(exact) or 1) for y, exact in pairs) ** 0.5

    return error


def _sensitive(convs: list[Node], error_with: Callable[[Collection[Node]], float]) -> list[Node]:
    """The convolutions to leave out: the one that makes the largest error alone, and so on, until the budget is met."""
    if error_with(convs) <= ERROR_BUDGET:
        return []
    worst_first = sorted(convs, key=lambda node: -error_with([node]))
    too_few, enough = 0, len(convs)
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        if error_with(worst_first[count:]) <= ERROR_BUDGET:
            enough = count
        else:
            too_few = count
    return worst_first[:enough]


def quantize_network(network: Graph, pictures: Sequence[Floats], compile: Compile, for_onnx: bool = False) -> Graph:
    """The graph with INT8 convolutions, calibrated on (c, h, w) pictures in the shape of the network's input.

    Layers that are too sensitive keep their precision, and a warning names them.
    """
    if for_onnx:
        network = split_convs(network)
    if not (convs := _candidates(network, for_onnx)):
        warn("this network has no convolution that is large enough for INT8, so that is not used")
        return network
    rounded = (node for group in rounded_groups(maps_to_round(convs, for_onnx)) for node in group)
    statistics = collect_statistics(network, rounded, pictures, compile)
    if layers := [node.layer for node, own in statistics.items() if not own.is_finite]:
        raise DarknetError(f"INT8 cannot be calibrated: layer {min(layers)} gives NaN or infinity; check the weights")
    quantizer, error_of = Quantizer(network, statistics, for_onnx), _error_meter(network, pictures, compile)
    if sensitive := _sensitive(convs, lambda chosen: error_of(quantizer.quantize(chosen))):
        named = ", ".join(map(str, sorted({node.layer for node in sensitive})))
        warn(f"these layers are too sensitive for INT8, and stay wider: {named}")
    return quantizer.quantize([node for node in convs if node not in sensitive])
