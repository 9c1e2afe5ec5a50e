"""Seeded graphs with settings that no cfg would have, but that an engine file may: whatever a node accepts must run."""

import random
from contextlib import suppress

import numpy as np

from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.graph import composites
from darknet.graph import operations as ops
from darknet.graph.ir import Graph, Node
from darknet.graph.passes import prune
from darknet.graph.values import Floats

_CHANNELS = (1, 1, 2, 3, 4, 8, 9, 16, 17, 36)
_SIDES = (1, 1, 1, 2, 2, 3, 3, 3, 4, 5, 11, 60)
_STEPS = (*_SIDES, 1, 1, 1, 1, 1, 1, 32768)
_MOST_VALUES = 60_000


def _weights(rng: random.Random, *dims: int) -> Floats:
    values = np.random.default_rng(rng.randrange(1000)).normal(size=dims)
    return (values / np.sqrt(np.prod(dims[1:]))).astype(np.float32)


def _conv(rng: random.Random, x: Shape) -> ops.Conv:
    groups = rng.choice((1, 1, x.c, rng.choice(_CHANNELS)))
    filters, size = groups * rng.choice((1, *_CHANNELS[:6])), rng.choice(_SIDES[:-1])
    kernel = _weights(rng, filters, max(x.c // groups, 1), size, size)
    stride, padding = (rng.choice(_STEPS), rng.choice(_STEPS)), rng.choice((0, 0, size // 2, *_SIDES))
    scale, bias = (rng.choice((None, _weights(rng, filters))) for _ in range(2))
    return ops.Conv(kernel, stride, padding, rng.choice(_STEPS), groups, scale, bias, rng.choice(("linear", "leaky")))


def _operation(rng: random.Random, x: Shape) -> ops.Operation:
    size, step, channels = rng.choice(_SIDES), rng.choice(_STEPS), rng.choice(_CHANNELS)
    window = size, (step, rng.choice(_STEPS)), rng.randrange(2 * size)
    small = min(size, 5)
    others = [
        ops.ConvTranspose(_weights(rng, x.c, channels, small, small), step, rng.randrange(4)),
        ops.Affine(rng.choice((None, _weights(rng, x.c))), _weights(rng, x.c)),
        *(ops.Activate("tanh"), ops.Add(), ops.Multiply(), ops.Concat(), ops.Concat()),
        *(ops.Slice(rng.randrange(x.c), channels), ops.MaxPool(*window), ops.AveragePool(*window)),
        *(ops.Mean(), ops.Upsample(size), composites.Flatten(rng.random() < 0.5), composites.AppendZeros(channels)),
        *(composites.CentreCrop(size, step), composites.Resample(), composites.ChannelMax(channels)),
        composites.Reorg(size, rng.random() < 0.5, rng.choice(("space_to_depth", "yolov2", "channels_last"))),
        *(composites.Softmax(step), composites.LocalResponseNorm(size, 0.1, 0.75, 100.0)),
    ]
    return _conv(rng, x) if rng.random() < 0.4 else rng.choice(others)


def random_graph(rng: random.Random) -> Graph:
    nodes = [Node(ops.Input(Shape(rng.choice(_CHANNELS), rng.choice(_SIDES), rng.choice(_SIDES))))]
    while len(nodes) < 10:
        first = rng.choice(nodes[-3:])
        op = _operation(rng, first.shape)
        others = rng.choices(nodes, k=rng.choice(op.input_counts[:3]) - 1)
        with suppress(ShapeError):
            node = Node(op, (first, *others))
            if node.shape.size <= _MOST_VALUES and node.shape.c <= 200:
                nodes.append(node)
    return prune(Graph(tuple(nodes), (*rng.choices(nodes, k=3), nodes[-1])))
