"""Compiles a graph into steps for the C kernels, and runs them: in one native call, unless a layer needs torch."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from darknet.backends.torch.program import evaluate
from darknet.graph import ir
from darknet.runtime.library import ACTIVATION_CODES, NO_VIEW, SLACK, Kernels, Kind, Step, View, new_floats
from darknet.runtime.memory import PLANES, Layout, separate_outputs
from darknet.runtime.schedule import choose_method, cut_into_tasks, groups_to_merge, kernels_for

Floats = NDArray[np.float32]
Packed = dict[tuple[int, int, int, int], Floats]  # by layer, position in it, method and tile; shared between plans


def _floats(tensor: Tensor | None, count: int, default: float) -> Floats:
    array = new_floats(count)
    array[:] = default
    if tensor is not None:
        array[:count] = tensor.numpy()
    return array


def _merged(kernel: Tensor, groups: int, fewer: int) -> Tensor:
    """The same convolution's kernel for fewer, larger groups."""
    if groups == fewer:
        return kernel
    count = groups // fewer
    blocks = kernel.reshape(fewer, count, -1, 1, *kernel.shape[1:])
    return (blocks * torch.eye(count).to(kernel).view(count, 1, count, 1, 1, 1)).flatten(3, 4).flatten(0, 2)


def _pack(conv: Step, op: ir.Conv, kernels: Kernels) -> Floats:
    packed = new_floats(kernels.packed_floats(conv))
    kernel = _merged(op.kernel, op.groups, conv.groups).contiguous()
    scale = _floats(op.scale, conv.y.c, 1)
    step = Step.from_buffer_copy(conv)
    step.kind, step.method = Kind.PACK, conv.kind
    step.scale = scale.ctypes.data
    step.other = NO_VIEW
    step.x.base, step.x.offset = 0, 0
    step.y.base, step.y.offset = 1, 0
    kernels.run_alone(step, kernel.data_ptr(), packed.ctypes.data)
    return packed


def _runs_in_torch(node: ir.Node) -> bool:
    return isinstance(node.op, ir.Call) or (isinstance(node.op, ir.Activate) and node.op.name not in ACTIVATION_CODES)


@dataclass(frozen=True)
class _Workspace:
    """The memory of one run at a time."""

    arena: Tensor
    staging: Tensor  # the input, channels last
    scratch: Tensor


class Program:
    def __init__(self, graph: ir.Graph, batch: int, threads: int, kernels: Kernels, packed: Packed) -> None:
        separate_outputs(graph)
        self.graph = graph
        self._batch = batch
        self._threads = threads
        self._kernels = kernels
        self._packed = packed
        self._layout = Layout(graph, batch)
        self._constants: list[Floats] = []  # what the steps point at
        self._idle: list[_Workspace] = []
        self._conv_names = graph.conv_names()
        whole = self._layout.view(graph.input)
        steps = [Step(kind=Kind.INTERLEAVE, batch=batch, x=View(base=PLANES), y=whole, other=NO_VIEW)]
        self.sources = [graph.input]  # each step's node
        self._pauses: list[tuple[int, ir.Node]] = []  # the nodes that torch runs, each before that step
        for node in graph.nodes:
            if _runs_in_torch(node):
                self._pauses.append((len(steps), node))
            else:
                steps += self._steps(node)
                self.sources += [node] * (len(steps) - len(self.sources))
        self._scratch_floats = 0
        for step in steps:
            own = kernels_for(step, kernels) if step.weights else kernels
            cut_into_tasks(step, own, threads)
            self._scratch_floats = max(self._scratch_floats, own.prepare(step))
        self.steps = (Step * len(steps))(*steps)

    def _steps(self, node: ir.Node) -> Iterator[Step]:
        op, y = node.op, self._layout.view(node)
        views = [self._layout.view(source) for source in node.inputs]
        if isinstance(op, ir.Input | ir.Slice):
            return
        if isinstance(op, ir.Concat):
            for x in views:
                if (x.base, x.offset) != (y.base, y.offset):
                    yield Step(Kind.ADD, self._batch, x, View(y.base, y.offset, y.h, y.w, x.c, y.pitch), NO_VIEW)
                y.offset += x.c
            return
        step = Step(Kind.ADD, self._batch, views[0], y, views[1] if len(views) > 1 else NO_VIEW)
        match op:
            case ir.Conv():
                self._fill_conv(step, op, self._conv_names[node])
            case ir.Affine():
                step.kind = Kind.AFFINE
                step.scale = self._keep(op.scale, y.c, 1)
                step.bias = self._keep(op.bias, y.c, 0)
            case ir.Activate():
                step.activation = ACTIVATION_CODES[op.name]
            case ir.Multiply():
                step.kind = Kind.MULTIPLY
            case ir.MaxPool():
                step.kind, step.size, step.pad = Kind.MAX_POOL, op.size, op.padding // 2
                step.stride_y, step.stride_x = op.stride
            case ir.Mean():
                step.kind = Kind.MEAN
            case ir.Upsample():
                step.kind, step.size = Kind.UPSAMPLE, op.factor
        yield step

    def _keep(self, tensor: Tensor | None, count: int, default: float) -> int:
        self._constants.append(_floats(tensor, count, default))
        return self._constants[-1].ctypes.data

    def _fill_conv(self, step: Step, op: ir.Conv, name: tuple[int, int]) -> None:
        step.size, step.pad, step.dilation, step.groups = op.kernel.shape[2], op.padding, op.dilation, op.groups
        step.stride_y, step.stride_x = op.stride
        step.activation, step.final = ACTIVATION_CODES[op.activation], ACTIVATION_CODES[op.final]
        step.groups //= groups_to_merge(op.groups, step.x.c, step.y.c, self._kernels)
        kernels = kernels_for(step, self._kernels)
        choose_method(step, kernels)
        key = (*name, step.kind, step.tile)
        if key not in self._packed:
            self._packed[key] = _pack(step, op, kernels)
        self._constants.append(self._packed[key])
        step.weights = self._packed[key].ctypes.data
        step.bias = self._keep(op.bias, step.y.c, 0)

    def _new_workspace(self) -> _Workspace:
        sizes = (
            self._layout.arena_floats,
            self._batch * self.graph.input.shape.size,
            self._scratch_floats * self._threads,
        )
        with torch.inference_mode(False):
            return _Workspace(*(torch.from_numpy(new_floats(size)) for size in sizes))

    def _tensor(self, node: ir.Node, buffers: list[Tensor]) -> Tensor:
        view, shape = self._layout.view(node), node.shape
        buffer = buffers[view.base]
        strides = (view.h * view.w * view.pitch, 1, view.w * view.pitch, view.pitch)
        dims = (self._batch, *shape.dims)
        return buffer.as_strided(dims, strides[: len(dims)], buffer.storage_offset() + view.offset)

    def buffers_for(self, x: Tensor, workspace: _Workspace) -> tuple[list[Tensor], int]:
        """A run's buffers, and its first step: an input that is channels-last and has slack is read where it lies."""
        spare = x.untyped_storage().nbytes() // 4 - x.storage_offset() - x.numel()
        ready = spare >= SLACK and x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last)
        sizes = (self._batch * node.shape.size + SLACK for node in self.graph.outputs)
        outputs = [torch.empty(size, dtype=torch.float32, device="cpu") for size in sizes]
        inputs = [x, x] if ready else [x.contiguous(), workspace.staging]
        return [workspace.arena, *inputs, *outputs], int(ready)

    def run_steps(self, start: int, stop: int, buffers: list[Tensor], workspace: _Workspace) -> None:
        if start < stop:
            first = ctypes.addressof(self.steps) + start * ctypes.sizeof(Step)
            bases = [buffer.data_ptr() for buffer in buffers]
            scratch = workspace.scratch.data_ptr()
            self._kernels.run(first, stop - start, bases, scratch, self._scratch_floats, self._threads)

    def __call__(self, x: Tensor) -> list[Tensor]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        try:
            buffers, start = self.buffers_for(x, workspace)
            for stop, node in self._pauses:
                self.run_steps(start, stop, buffers, workspace)
                # Copies, since a layer may work in place or keep what it is given.
                inputs = [self._tensor(s, buffers).clone(memory_format=torch.contiguous_format) for s in node.inputs]
                target = self._tensor(node, buffers)
                target.copy_(evaluate(node, inputs).reshape(target.shape))
                start = stop
            self.run_steps(start, len(self.steps), buffers, workspace)
        finally:
            self._idle.append(workspace)
        return [self._tensor(node, buffers) for node in self.graph.outputs]
