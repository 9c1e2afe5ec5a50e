"""Seeded graphs with settings that no cfg would have, but that an engine file may: whatever a node accepts must run."""

import random
from contextlib import suppress
from dataclasses import asdict

import numpy as np

from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.graph import composites
from darknet.graph import operations as ops
from darknet.graph.ir import Graph, Node
from darknet.graph.passes import prune, rewrite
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


def _whole(conv: ops.Conv) -> ops.Int8Conv:
    kernel = conv.scaled_kernel()
    steps = np.abs(kernel).max((1, 2, 3), keepdims=True) / 64
    return ops.Int8Conv(**asdict(conv) | {"kernel": np.rint(kernel / steps).astype(np.int8), "scale": steps.ravel()})


def with_random_rounding(graph: Graph, rng: random.Random) -> Graph:
    """Most maps are rounded, in one of two ways, and most convolutions have whole weights."""
    roundings = [ops.Quantize(step, rng.randrange(256)) for step in (0.0213467, 0.0131171)]

    def replace(node: Node, inputs: tuple[Node, ...]) -> Node:
        op = _whole(node.op) if isinstance(node.op, ops.Conv) and rng.random() < 0.8 else node.op
        new = Node(op, inputs)
        may_tie = isinstance(op, ops.AveragePool | ops.Mean | ops.Add)  # and a tie is rounded either way
        if new.shape.flat or may_tie or rng.random() < 0.3:
            return new
        return Node(roundings[rng.random() < 0.2], (new,))

    return rewrite(graph, replace)


def random_int8_conv_graph(rng: random.Random) -> Graph:
    """One convolution of bytes. Its residual and its result are bytes or floats."""
    groups, size, stride = rng.choice((1, 1, 1, 1, 3)), rng.choice((1, 3, 3, 3, 5)), rng.choice((1, 1, 1, 2))
    inputs, filters = rng.choices((1, 3, 4, 8, 15, 16, 17, 24, 32, 33, 48, 68, 130), k=2)
    has_residual = stride == 1 and rng.random() < 0.4
    filters = groups * (inputs if has_residual else filters)
    activation = rng.choice(("linear", "relu", "leaky", "leaky", "mish", "swish", "tanh"))
    final = rng.choice(("linear", "linear", "leaky")) if has_residual else "linear"
    kernel, bias = _weights(rng, filters, inputs, size, size), _weights(rng, filters)
    conv = _whole(ops.Conv(kernel, (stride, stride), size // 2, 1, groups, None, bias, activation, final))
    nodes = [Node(ops.Input(Shape(groups * inputs, rng.randint(1, 27), rng.randint(1, 27))))]
    nodes.append(Node(ops.Quantize(1 / 64, rng.randrange(256)), (nodes[0],)))
    nodes.append(Node(conv, (nodes[1], rng.choice(nodes)) if has_residual else (nodes[1],)))
    if rng.random() < 0.7:
        nodes.append(Node(ops.Quantize(0.0213467, rng.randrange(256)), (nodes[2],)))
    return Graph(tuple(nodes), (nodes[-1],))
