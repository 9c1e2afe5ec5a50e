import random

import numpy as np
import pytest
import torch
from support import assert_near

import darknet
from darknet.backends.torch.program import TorchProgram
from darknet.common.shape import Shape
from darknet.graph import operations as ops
from darknet.graph.ir import Graph, Node
from darknet.runtime.library import active_kernels, built_variants
from darknet.runtime.program import Program
from tools.random_graphs import random_graph


@pytest.mark.parametrize("first_seed", range(0, 400, 50))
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


def test_a_graph_that_needs_more_memory_than_there_is_is_refused():
    nodes = [Node(ops.Input(Shape(1, 32768, 32768)))]
    nodes += [Node(ops.Activate("relu"), (nodes[0],)) for _ in range(5000)]
    with pytest.raises(darknet.DarknetError, match=r"needs 21,\d+ GB of memory"):
        Program(Graph(tuple(nodes), tuple(nodes[1:])), 1, 1, active_kernels(), {})
