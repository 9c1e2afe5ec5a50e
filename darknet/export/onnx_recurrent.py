"""One step of a recurrent layer in ONNX. Its state is an input and an output of the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet.backends.onnx.activations import activate
from darknet.backends.onnx.operations import Body
from darknet.backends.onnx.writer import Value
from darknet.common.shape import Shape
from darknet.graph.ir import Graph
from darknet.graph.passes import optimise
from darknet.nn.layers.recurrent import Recurrent

Block = Callable[[str, Value], Value]


def write_block(b: Body, block: Any, x: Value, shape: Shape) -> Value:
    """A part of a layer that has a lowering of its own."""
    graph = Graph(shape)
    graph.outputs = [block.lower(graph, graph.input)]
    return b.write(optimise(graph), x)[0]


def _elman(opt: Any, block: Block, x: Value, state: Value) -> list[Value]:
    new = block("input", x) + block("self", state)
    if opt.shortcut:
        new = new + state
    return [block("output", new), new]


def _gru(opt: Any, block: Block, x: Value, state: Value) -> list[Value]:
    keep, reset = ((block(f"u{gate}", x) + block(f"w{gate}", state)).sigmoid() for gate in "zr")
    candidate = activate("tanh" if opt.tanh else "logistic", block("uh", x) + block("wh", reset * state))
    return [candidate + keep * (state - candidate)] * 2


def _lstm(opt: Any, block: Block, x: Value, output: Value, cell: Value) -> list[Value]:
    squash, peeks = getattr(opt, "lstm_activation", "tanh"), getattr(opt, "peephole", False)
    if getattr(opt, "bottleneck", False):
        narrowed = activate(squash, block("wf", x.w.concat([output, x], 1)))
        f, i, g, o = (block(f"u{gate}", narrowed) for gate in "figo")
    else:
        f, i, g, o = (block(f"u{gate}", x) + block(f"w{gate}", output) for gate in "figo")
    if peeks:
        f, i = f + block("vf", cell), i + block("vi", cell)
    cell = f.sigmoid() * cell + i.sigmoid() * activate(squash, g)
    if peeks:
        o = o + block("vo", cell)
    output = o.sigmoid() * activate(squash, cell)
    return [output, output, cell]


_STEPS: dict[str, Callable[..., list[Value]]] = {
    "rnn": _elman,
    "crnn": _elman,
    "gru": _gru,
    "lstm": _lstm,
    "conv_lstm": _lstm,
}


def state_names(layer: Recurrent) -> list[str]:
    return [f"state_{layer.index}_{number}" for number in range(layer.states)]


def write_step(b: Body, layer: Recurrent, x: Value, shape: Shape) -> Value:
    names = state_names(layer)
    dims = [b.batch, layer._channels]
    if layer.convolves:
        dims += [f"height_{layer.index}", f"width_{layer.index}"] if b.free_size else [shape.h, shape.w]

    def block(name: str, value: Value) -> Value:
        own: Any = layer.blocks[name]
        takes = shape._replace(c=own.weights.shape[1] * own.groups) if layer.convolves else Shape(own.weights.shape[1])
        return write_block(b, own, value, takes)

    states = [b.w.input(name, np.float32, dims).cast(x.dtype) for name in names]
    if not layer.convolves:  # a dense block is a convolution of 1 x 1 pictures here
        states = [state.unsqueeze(2, 3) for state in states]
    y, *states = _STEPS[layer.kind](layer.opt, block, x, *states)
    if limit := getattr(layer, "_limit", 0):
        states[1] = states[1].clip(-limit, limit)
    for name, state in zip(names, states, strict=True):
        given_out = state if layer.convolves else state.reshape(0, -1)
        b.states.append((name, given_out.cast(np.float32), dims))
    return y if layer.convolves else y.reshape(-1, *layer.out_shape.dims)
