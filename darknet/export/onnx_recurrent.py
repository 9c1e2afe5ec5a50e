"""One step of a recurrent layer in ONNX. Its state is an input and an output of the graph."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from darknet.backends.onnx.operations import GraphWriter
from darknet.backends.onnx.writer import Value
from darknet.common.shape import Shape
from darknet.graph.ir import Node
from darknet.graph.passes import optimise
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.recurrent import Recurrent


class _Blocks:
    """Writes a recurrent layer's parts, which lower as any layer does."""

    def __init__(self, writer: GraphWriter, layer: Recurrent, shape: Shape) -> None:
        self._writer, self._layer, self._shape = writer, layer, shape

    def _write(self, lower: Callable[[GraphBuilder, Node], Node], x: Value, channels: int) -> Value:
        g = GraphBuilder(self._shape._replace(c=channels) if self._layer.convolves else Shape(channels))
        g.layer = self._layer.index
        graph = optimise(g.finish([lower(g, g.input)]))
        return self._writer.write(graph, x)[graph.outputs[0]].cast(x.dtype)

    def __call__(self, name: str, x: Value) -> Value:
        block: Any = self._layer.blocks[name]
        return self._write(block.lower, x, block.weights.shape[1] * getattr(block, "groups", 1))

    def activate(self, name: str, x: Value) -> Value:
        return self._write(lambda g, node: g.activate(node, name), x, self._layer.state_channels)


def _elman(opt: Any, block: _Blocks, x: Value, state: Value) -> list[Value]:
    new = block("input", x) + block("self", state)
    if opt.shortcut:
        new = new + state
    return [block("output", new), new]


def _gru(opt: Any, block: _Blocks, x: Value, state: Value) -> list[Value]:
    keep, reset = ((block(f"u{gate}", x) + block(f"w{gate}", state)).sigmoid() for gate in "zr")
    candidate = block.activate("tanh" if opt.tanh else "logistic", block("uh", x) + block("wh", reset * state))
    return [candidate + keep * (state - candidate)] * 2


def _lstm(opt: Any, block: _Blocks, x: Value, output: Value, cell: Value) -> list[Value]:
    squash, peeks = getattr(opt, "lstm_activation", "tanh"), getattr(opt, "peephole", False)
    if getattr(opt, "bottleneck", False):
        narrowed = block.activate(squash, block("wf", x.w.concat([output, x], 1)))
        f, i, g, o = (block(f"u{gate}", narrowed) for gate in "figo")
    else:
        f, i, g, o = (block(f"u{gate}", x) + block(f"w{gate}", output) for gate in "figo")
    if peeks:
        f, i = f + block("vf", cell), i + block("vi", cell)
    cell = f.sigmoid() * cell + i.sigmoid() * block.activate(squash, g)
    if peeks:
        o = o + block("vo", cell)
    output = o.sigmoid() * block.activate(squash, cell)
    return [output, output, cell]


_STEPS: dict[str, Callable[..., list[Value]]] = {
    "rnn": _elman,
    "crnn": _elman,
    "gru": _gru,
    "lstm": _lstm,
    "conv_lstm": _lstm,
}


class State(NamedTuple):
    """A tensor that a recurrent layer carries from one step to the next."""

    name: str  # of the graph's input; its output is next_NAME
    layer: Recurrent
    declared: list[int | str]  # its dimensions; a text names a free one
    next_value: Value

    def dims(self, batch: int, shapes: Mapping[int, Shape]) -> list[int]:
        """For an input that gives the layers these shapes."""
        return [batch, self.layer.state_channels, *(shapes[self.layer.index][1:] if self.layer.convolves else ())]


def write_step(
    writer: GraphWriter, layer: Recurrent, x: Value, shape: Shape, batch: int | str, free_size: bool
) -> tuple[Value, list[State]]:
    """Writes one time step of the layer. Returns its output and its states."""
    names = [f"state_{layer.index}_{number}" for number in range(layer.states)]
    dims: list[int | str] = [batch, layer.state_channels]
    if layer.convolves:
        dims += [f"height_{layer.index}", f"width_{layer.index}"] if free_size else [shape.h, shape.w]

    states = [x.w.input(name, np.float32, dims).cast(x.dtype) for name in names]
    if not layer.convolves:  # a dense block is a convolution of 1 x 1 pictures here
        states = [state.unsqueeze(2, 3) for state in states]
    y, *states = _STEPS[layer.kind](layer.opt, _Blocks(writer, layer, shape), x, *states)
    if limit := getattr(layer, "cell_limit", 0):
        states[1] = states[1].clip(-limit, limit)
    if not layer.convolves:
        y, states = y.reshape(-1, *layer.out_shape.dims), [state.reshape(0, -1) for state in states]
    return y, [State(name, layer, dims, state.cast(np.float32)) for name, state in zip(names, states, strict=True)]
