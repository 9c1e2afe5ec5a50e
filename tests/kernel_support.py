"""Small graphs for the kernels' tests, and what they should give."""

import numpy as np
import torch

from darknet.backends.torch.program import TorchProgram
from darknet.graph import operations as ops
from darknet.graph.ir import Graph, Node


def chain(shape, *operations):
    nodes = [Node(ops.Input(shape))]
    for op in operations:
        nodes.append(Node(op, (nodes[-1],)))
    return Graph(tuple(nodes), (nodes[-1],))


def in_float64(graph, x):
    return [
        y.numpy() for y in TorchProgram(graph, torch.device("cpu"), torch.float64, {})(torch.from_numpy(x).double())
    ]


def normal(*dims, seed=0):
    return np.random.default_rng(seed).normal(size=dims).astype(np.float32)


def run_after_other_values(program, x):
    program(1e3 - x)  # whatever a kernel reads by mistake now shows
    return program(x)
