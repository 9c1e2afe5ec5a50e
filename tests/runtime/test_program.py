import random
from itertools import product

import numpy as np
import pytest
import torch
from kernel_support import normal
from support import assert_near

import darknet
from darknet.backends.torch.program import TorchProgram
from darknet.common.shape import Shape
from darknet.graph import operations as ops
from darknet.graph.ir import Graph, Node
from darknet.runtime.library import Kind, Tile, active_kernels, built_variants
from darknet.runtime.program import Program
from tools.random_graphs import random_graph


@pytest.mark.parametrize("first_seed", range(0, 400, 50))
@pytest.mark.sweep(every=4)
def test_every_graph_that_can_be_built_runs_as_in_float64(first_seed):
    for seed in range(first_seed, first_seed + 50):
        rng = random.Random(seed)
        graph = random_graph(rng)
        x = torch.randn(rng.choice([1, 3]), *graph.input.shape.dims)
        expected = TorchProgram(graph, x.device, torch.float64, {})(x)
        results = {"torch": TorchProgram(graph, x.device, torch.float32, {})(x)}
        for name, kernels in built_variants().items():
            program = Program(graph, len(x), rng.choice([1, 2, 3]), kernels, {})
            program(np.full(x.shape, np.nan, np.float32))  # whatever a kernel reads by mistake now shows
            results[name] = program(x.numpy())
        for name, outputs in results.items():
            for actual, y in zip(outputs, expected, strict=True):
                assert_near(actual, y, what=f"seed {seed} on {name}", typical=y.abs().max())


def assert_as_in_float64(nodes, kernels):
    graph = Graph(tuple(nodes), (nodes[-1],))
    x = torch.randn(2, *graph.input.shape.dims)
    (expected,) = TorchProgram(graph, x.device, torch.float64, {})(x)
    program = Program(graph, len(x), 2, kernels, {})
    program(np.full(x.shape, np.nan, np.float32))
    assert_near(program(x.numpy())[0], expected, typical=expected.abs().max())
    return program


@pytest.mark.parametrize("variant", built_variants())
@pytest.mark.parametrize("filters", [1, 3, 4, 8, 13, 16, 24, 40, 61])
def test_few_filters_or_channels_with_a_shortcut_and_inside_a_route(variant, filters):
    cases = product((3, 4, 8, 16), (1, 2, 3), (5, 99), ("leaky", "mish"), (False, True))
    for channels, size, width, activation, is_routed in cases:
        x = Node(ops.Input(Shape(channels, 6, width)))
        first, second = normal(2, filters, channels, size, size)
        window = {"stride": (2, 2), "padding": size // 2, "activation": activation}
        shortcut = Node(ops.Conv(first, bias=normal(filters), **window), (x,))
        total = Node(ops.Conv(second, **window), (x, shortcut))
        route = [Node(ops.Concat(), (total, shortcut))] if is_routed else []
        assert_as_in_float64([x, shortcut, total, *route], built_variants()[variant])


@pytest.mark.parametrize("variant", built_variants())
def test_depthwise_on_eight_channels(variant):
    for height, width, stride, padding in product((3, 6), (3, 4, 18), ((1, 1), (2, 1), (1, 2)), (0, 1, 2)):
        x = Node(ops.Input(Shape(8, height, width)))
        conv = ops.Conv(normal(8, 1, 3, 3), stride, padding, groups=8, bias=normal(8), activation="leaky")
        assert_as_in_float64([x, Node(conv, (x,))], built_variants()[variant])


@pytest.mark.parametrize("variant", built_variants())
@pytest.mark.parametrize(("size", "padding"), [((24, 24), 1), ((21, 27), 1), ((25, 22), 0)])
def test_winograd_at_stride_2(variant, size, padding):
    x = Node(ops.Input(Shape(70, *size)))
    y = Node(ops.Conv(normal(67, 70, 3, 3), (2, 2), padding, bias=normal(67), activation="swish"), (x,))
    assert any(call.tile == Tile.STRIDED for call in assert_as_in_float64([x, y], built_variants()[variant]).calls)


@pytest.mark.parametrize("variant", built_variants())
def test_a_convolution_of_an_upsampled_map_runs_on_the_small_one(variant):
    x = Node(ops.Input(Shape(20, 8, 12)))
    small = Node(ops.Conv(normal(48, 20, 2, 2), (2, 2)), (x,))
    route = Node(ops.Concat(), (large := Node(ops.Upsample(2), (small,)), x))
    y = Node(ops.Conv(normal(17, 68, 1, 1) / 30, scale=normal(17), bias=normal(17), activation="swish"), (route,))
    program = assert_as_in_float64([x, small, large, route, y], built_variants()[variant])
    assert [call.y.c for call in program.calls if call.kind == Kind.UPSAMPLE] == [17]


def test_a_graph_that_needs_more_memory_than_there_is_is_refused():
    nodes = [Node(ops.Input(Shape(1, 32768, 32768)))]
    nodes += [Node(ops.Activate("relu"), (nodes[0],)) for _ in range(5000)]
    with pytest.raises(darknet.DarknetError, match=r"needs 21,\d+ GB of memory"):
        Program(Graph(tuple(nodes), tuple(nodes[1:])), 1, 1, active_kernels(), {})
