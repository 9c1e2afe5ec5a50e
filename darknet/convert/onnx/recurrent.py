"""One step of a recurrent layer in ONNX. Its state is an input and an output of the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from darknet.convert.onnx.activations import activate
from darknet.convert.onnx.body import Body
from darknet.convert.onnx.writer import Value
from darknet.graph.ir import Graph
from darknet.graph.passes import optimise
from darknet.layers.recurrent import Recurrent
from darknet.shape import Shape

Block = Callable[[str, Value], Value]


def write_block(b: Body, block: Any, x: Value, shape: Shape) -> Value:
    """A part of a layer that has a lowering of its own."""
    graph = Graph(shape)
    graph.outputs = [block.lower(graph, graph.input)]
    return b.write(optimise(graph), x)[0]


def _logistic(x: Value) -> Value:
    return x.op("Sigmoid")


def _elman(opt: Any, block: Block, x: Value, state: Value) -> list[Value]:
    new = block("input", x) + block("self", state)
    new = new + state if opt.shortcut else new
    return [block("output", new), new]


def _gru(opt: Any, block: Block, x: Value, state: Value) -> list[Value]:
    keep, reset = (_logistic(block(f"u{gate}", x) + block(f"w{gate}", state)) for gate in "zr")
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
    cell = _logistic(f) * cell + _logistic(i) * activate(squash, g)
    output = _logistic(o + block("vo", cell) if peeks else o) * activate(squash, cell)
    return [output, output, cell]


_STEPS: dict[str, Callable[..., list[Value]]] = {
    "rnn": _elman,
    "crnn": _elman,
    "gru": _gru,
    "lstm": _lstm,
    "conv_lstm": _lstm,
}


def write_step(b: Body, layer: Recurrent, x: Value, shape: Shape) -> Value:
    convolves = layer.kind in ("crnn", "conv_lstm")
    names = [f"state_{layer.index}_{number}" for number in range(layer.states)]
    sides: list[int | str] = [f"{side}_{layer.index}" for side in ("height", "width")] if b.free_size else [*shape[1:]]
    dims = [b.batch, layer._channels, *sides * convolves]

    def block(name: str, value: Value) -> Value:
        own: Any = layer.blocks[name]
        takes = shape._replace(c=own.weights.shape[1] * own.groups) if convolves else Shape(own.weights.shape[1])
        return write_block(b, own, value, takes)

    states = [b.w.input(name, np.float32, dims).cast(x.dtype) for name in names]
    y, *states = _STEPS[layer.kind](layer.opt, block, x, *(one if convolves else one.unsqueeze(2, 3) for one in states))
    if limit := getattr(layer, "_limit", 0):
        states[1] = states[1].clip(-limit, limit)
    b.states += [
        (name, (one if convolves else one.reshape(0, -1)).cast(np.float32), dims)
        for name, one in zip(names, states, strict=True)
    ]
    return y if convolves else y.reshape(-1, *layer.out_shape.dims)
