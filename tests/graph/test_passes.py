import random

import numpy as np
import pytest
import torch
from support import assert_near

from darknet.backends.torch.program import TorchProgram
from darknet.common.shape import Shape
from darknet.graph import operations as ops
from darknet.graph.ir import Graph, Node
from darknet.graph.passes import optimise
from darknet.graph.serialization import graph_from_json, graph_to_json
from darknet.nn.lowering import lower_network
from tools.random_graphs import random_graph


def results(graph, x):
    return TorchProgram(graph, x.device, torch.float32, {})(x)


def test_what_the_passes_leave(build):
    net = build(
        "[net] width=9 height=9 channels=4 [conv] filters=4 [conv] filters=4 batch_normalize=1 activation=mish "
        "[shortcut] from=0 activation=leaky [dropout] [maxpool] size=5 [route] layers=-2 [maxpool] size=9 "
        "[route] layers=-1,-3"
    )
    left = [node.op for node in lower_network(net, net.input_shape).nodes]
    assert [type(op) for op in left] == [ops.Input, ops.Conv, ops.Conv, ops.MaxPool, ops.MaxPool, ops.Concat]
    assert (left[2].activation, left[2].final, left[4].size) == ("mish", "leaky", 5)


def test_a_convolution_that_is_also_an_output_is_not_fused():
    x = Node(ops.Input(Shape(1, 2, 2)))
    conv = Node(ops.Conv(np.ones((1, 1, 1, 1), np.float32)), (x,))
    relu = Node(ops.Activate("relu"), (conv,))
    first, second = optimise(Graph((x, conv, relu), (conv, relu))).outputs
    assert (first.op.activation, second.op.name) == ("linear", "relu")


@pytest.mark.parametrize("first_seed", [0, 100])
def test_passes_and_serialization_keep_the_results_and_leave_their_input_alone(first_seed):
    for seed in range(first_seed, first_seed + 100):
        whole = random_graph(random.Random(seed))
        graph = Graph(whole.nodes, whole.nodes[-1:])
        x = torch.randn(2, *graph.input.shape.dims)
        (expected,) = results(graph, x)
        stored = graph_from_json(graph_to_json(graph, lambda array: array), lambda array, _: array)
        for other in (optimise(graph), stored, graph):
            assert_near(results(other, x)[0], expected, what=f"seed {seed}", typical=expected.abs().max())
