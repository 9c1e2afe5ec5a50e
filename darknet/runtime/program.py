"""Compiles a graph into kernel calls, and runs them: in one native call, unless a rare operation needs NumPy."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet.common.errors import DarknetError
from darknet.graph import operations as ops
from darknet.graph.arrays import NUMPY
from darknet.graph.attention import Attention
from darknet.graph.composites import Composite, Flatten, PixelShuffle
from darknet.graph.ir import Graph, Node
from darknet.graph.passes import convolve_before_upsampling
from darknet.graph.quantization import moves_bytes
from darknet.graph.values import Floats
from darknet.runtime.bands import find_chains, lay_out_bands
from darknet.runtime.conv_transpose import AddWindows, expand_transposed_convs
from darknet.runtime.convolution import PackedWeights, attach_weights, describe_conv, per_channel
from darknet.runtime.dtypes import Dequantize, Storage, find_bfloat16_maps, hold_as_bytes
from darknet.runtime.inputs import Interleave, as_pixels, reading_planes
from darknet.runtime.lazy_heads import BestChannel, Candidates, SparseConv, raw_thresholds
from darknet.runtime.library import (
    ACTIVATION_CODES,
    NO_VIEW,
    SLACK,
    KernelCall,
    Kernels,
    Kind,
    View,
    address_of,
    new_floats,
)
from darknet.runtime.memory import THRESHOLDS, Layout, separate_outputs
from darknet.runtime.schedule import cut_into_tasks, kernels_for, sparse_form

RunLayer = Callable[[int, Sequence[Floats]], Floats]  # from a layer's index and its inputs, for a LayerCall
_SURELY_AVAILABLE = 1 << 30  # bytes
_MAX_POOLS = {1: Kind.MAX_POOL, 2: Kind.MAX_POOL_BFLOAT16, 4: Kind.MAX_POOL_BYTES}  # by the values in a word


def _runs_in_python(node: Node) -> bool:
    is_plain_copy = isinstance(node.op, Flatten) and node.inputs[0].shape.h * node.inputs[0].shape.w <= 1
    has_kernel = is_plain_copy or isinstance(node.op, Attention | PixelShuffle)
    return isinstance(node.op, Composite | AddWindows | ops.LayerCall) and not has_kernel


def _as_words(view: View, values_per_word: int) -> View:
    """A map of bytes or bfloat16 for the kernels that only move values: several channels at a time."""
    return View(view.base, view.offset, view.h, view.w, -(-view.c // values_per_word), view.pitch)


def _has_slack(x: Floats) -> bool:
    """Whether a kernel may read past the array's end."""
    owner = x.base
    return (
        isinstance(owner, np.ndarray)
        and owner.flags.owndata
        and (address_of(x) + x.nbytes + 4 * SLACK <= address_of(owner) + owner.nbytes)
    )


def _require_memory(floats: int) -> None:
    """Raises DarknetError if the machine has less memory than this.

    Allocating it could succeed, and the system would then kill the process once it is used.
    """
    if 4 * floats > _SURELY_AVAILABLE:
        import psutil

        if 4 * floats > (total := psutil.virtual_memory().total):
            sizes = f"{4 * floats / 1e9:,.0f} GB of memory, and this machine has {total / 1e9:.0f}"
            raise DarknetError(f"running the network needs {sizes}; lower its width and height, or the batch")


class Workspace(NamedTuple):
    """The memory of one run at a time."""

    arena: Floats
    staging: Floats  # for an input that the kernels cannot read where it lies
    scratch: Floats


class _ArrayForm(NamedTuple):
    """How NumPy sees a value in one of a run's buffers. The offset and the strides are in bytes."""

    dims: tuple[int, ...]
    base: int
    offset: int
    strides: tuple[int, ...]


class Program:
    """A graph from a map to maps, for one batch size and thread count. Several threads may run it at once.

    With `half`, the larger convolutions multiply 16-bit integers, or bfloat16 on AMX.
    `channels_last` is the memory layout of the inputs that it reads without a copy. Programs may share their
    `packed` weights and their `idle_workspaces`.
    """

    def __init__(
        self,
        graph: Graph,
        batch: int,
        threads: int,
        kernels: Kernels,
        packed: PackedWeights,
        run_layer: RunLayer | None = None,
        half: bool = False,
        channels_last: bool = False,
        idle_workspaces: list[Workspace] | None = None,
    ) -> None:
        if not channels_last:
            graph = reading_planes(graph)
        if any(isinstance(node.op, ops.ConvTranspose) for node in graph.nodes):
            graph = expand_transposed_convs(graph)
        if not (half and kernels.has_amx):  # which keeps its maps as bfloat16, too coarse for a part of a sum
            graph = convolve_before_upsampling(graph)
        graph, self._storages = hold_as_bytes(graph, bool(kernels.int8_arithmetic))
        self.graph = graph = separate_outputs(graph)
        self.batch = batch
        self.threads = threads
        self.constants: list[Floats] = []  # what the calls point at
        self._kernels = kernels
        self._packed = packed
        self._run_layer = run_layer
        self._half = half
        self._channels_last = channels_last
        chains = find_chains(graph, batch, threads, self._works_by_rows)
        if half:
            self._storages |= find_bfloat16_maps(graph, self._storages, self._runs_on_amx)
        self._layout = Layout(graph, batch, chains, self._storages)
        self.idle_workspaces = [] if idle_workspaces is None else idle_workspaces
        self._array_forms: dict[Node, _ArrayForm] = {}
        self._weight_keys = graph.weight_keys()
        self.scratch_floats = 0  # per thread
        calls: list[KernelCall] = []
        self.sources: list[Node] = []  # each call's node
        self._pauses: list[tuple[int, Node]] = []  # the nodes that run in Python, each before that call
        chain_of = {node: chain for chain in chains for node in chain}
        for node in graph.nodes:
            if _runs_in_python(node):
                self._pauses.append((len(calls), node))
            elif node not in chain_of:
                calls += self._prepared(list(self._calls_for(node)))
                self.sources += [node] * (len(calls) - len(self.sources))
            elif node is chain_of[node][-1]:
                calls += self._calls_for_chain(chain_of[node])
                self.sources += [node, *chain_of[node]]
        self.calls = (KernelCall * len(calls))(*calls)
        self._output_floats = [batch * node.shape.size for node in graph.outputs]
        self._workspace_floats = (
            self._layout.arena_floats,
            batch * graph.input.shape.size,
            threads * self.scratch_floats,
        )
        _require_memory(sum(self._workspace_floats) + sum(self._output_floats))

    def _method(self, node: Node) -> int:
        """The kind of call that a convolution will get, such as GEMM, WINOGRAD or AMX."""
        assert isinstance(node.op, ops.Conv)
        x, y = (View(0, 0, shape.h, shape.w, shape.c) for shape in (node.inputs[0].shape, node.shape))
        x.dtype, x.step, x.zero_point = self._storages.get(node.inputs[0], Storage())
        trial = KernelCall(Kind.GEMM, self.batch, x, y)
        describe_conv(trial, node.op, self._kernels, self._half)
        return trial.kind

    def _runs_on_amx(self, node: Node) -> bool:
        return isinstance(node.op, ops.Conv) and not isinstance(node.op, SparseConv) and self._method(node) == Kind.AMX

    def _works_by_rows(self, node: Node) -> bool:
        """Whether its kernel can make any rows on their own. Winograd's makes whole tiles."""
        if isinstance(node.op, ops.Conv):
            return not isinstance(node.op, SparseConv) and self._method(node) != Kind.WINOGRAD
        return isinstance(node.op, ops.Pool | Interleave)

    def _prepare(self, call: KernelCall, threads: int) -> int:
        """Cuts the call into tasks, and returns the floats of scratch that it needs per thread."""
        kernels = kernels_for(call, self._kernels) if call.weights else self._kernels
        cut_into_tasks(call, kernels, threads)
        return kernels.prepare(call)

    def _prepared(self, calls: list[KernelCall]) -> list[KernelCall]:
        self.scratch_floats = max([self.scratch_floats, *(self._prepare(call, self.threads) for call in calls)])
        return calls

    def _calls_for_chain(self, chain: Sequence[Node]) -> list[KernelCall]:
        calls = [call for node in chain for call in self._calls_for(node)]
        own_scratch = max(self._prepare(call, threads=1) for call in calls)
        bands, scratch = lay_out_bands(calls, own_scratch, self.threads)
        self._kernels.prepare(bands)
        self.scratch_floats = max(self.scratch_floats, scratch)
        return [bands, *calls]

    def _calls_for(self, node: Node) -> Iterator[KernelCall]:
        op, y = node.op, self._layout.view(node)
        views = [self._layout.view(source) for source in node.inputs]
        if isinstance(op, ops.Input | ops.Slice):
            return
        per_word = self._layout.values_per_word(node)
        if moves_bytes(node):
            y, *views = (_as_words(view, per_word) for view in (y, *views))
        if isinstance(op, ops.Concat):
            for x in views:
                if (x.base, x.offset) != (y.base, y.offset):
                    yield KernelCall(Kind.ADD, self.batch, x, View(y.base, y.offset, y.h, y.w, x.c, y.pitch), NO_VIEW)
                y.offset += x.c
            return
        if isinstance(op, SparseConv):
            yield from self._sparse_calls(node, op, views[0], y, views[1])
            return
        call = KernelCall(Kind.ADD, self.batch, views[0], y, views[1] if len(views) > 1 else NO_VIEW)
        match op:
            case ops.Add() | Flatten():
                pass
            case ops.Conv():
                describe_conv(call, op, self._kernels, self._half)
                self.constants += attach_weights(call, op, self._kernels, self._packed, self._weight_keys[node])
            case ops.Affine():
                call.kind = Kind.AFFINE
                call.scale = self._keep(per_channel(op.scale, y.c, 1))
                call.bias = self._keep(per_channel(op.bias, y.c, 0))
            case ops.Activate():
                call.activation = ACTIVATION_CODES[op.name]
            case Interleave():
                call.kind = Kind.INTERLEAVE
            case Dequantize():
                call.kind = Kind.DEQUANTIZE
            case ops.Multiply():
                call.kind = Kind.MULTIPLY
            case ops.Pool():
                call.kind = _MAX_POOLS[per_word] if isinstance(op, ops.MaxPool) else Kind.AVERAGE_POOL
                call.size, call.pad, call.dilation = op.size, op.padding // 2, 1
                call.stride_y, call.stride_x = op.stride
            case Attention():
                call.kind, call.groups = Kind.ATTENTION, op.heads
            case BestChannel():
                call.kind = Kind.BEST_CHANNEL
            case Candidates():
                call.kind, call.size, call.other = Kind.CANDIDATES, op.reach, View(THRESHOLDS, op.takes_logits)
            case ops.Mean():
                call.kind = Kind.MEAN
            case ops.Upsample():
                call.kind, call.size = Kind.UPSAMPLE, op.factor
            case PixelShuffle():
                call.kind, call.size = Kind.PIXEL_SHUFFLE, op.factor
            case _:
                raise TypeError(f"{node} has no kernel")
        yield call

    def _sparse_calls(self, node: Node, op: SparseConv, x: View, y: View, cells: View) -> Iterator[KernelCall]:
        """One for few cells and one for many, of which a run makes at most one."""
        dense = KernelCall(Kind.GEMM, self.batch, x, y, NO_VIEW, cells=cells, most_cells=self.batch * y.h * y.w)
        describe_conv(dense, op, self._kernels, self._half)
        sparse = sparse_form(dense, self._kernels, self._half)
        dense.least_cells = sparse.most_cells + 1
        for call in (sparse, dense):
            self.constants += attach_weights(call, op, self._kernels, self._packed, self._weight_keys[node])
            yield call

    def _keep(self, array: Floats) -> int:
        self.constants.append(array)
        return array.ctypes.data

    def take_workspace(self) -> Workspace:
        """An idle one, enlarged where another program's was too small; or else a new one."""
        sizes = self._workspace_floats
        try:
            idle = self.idle_workspaces.pop()
        except IndexError:
            return Workspace(*map(new_floats, sizes))
        return Workspace(
            *(own if len(own) >= size + SLACK else new_floats(size) for own, size in zip(idle, sizes, strict=True))
        )

    def buffers_for(self, x: Floats, workspace: Workspace, thresh: float = 0) -> list[Floats]:
        """A run's buffers. Planes are read exactly, and pixels a vector at a time."""
        values = np.ravel(as_pixels(x) if self._channels_last else x)
        if self._channels_last and not _has_slack(values):
            workspace.staging[: len(values)] = values
            values = workspace.staging
        outputs = map(new_floats, self._output_floats)
        return [workspace.arena, raw_thresholds(thresh), values, *outputs]

    def _array(self, node: Node, buffers: list[Floats]) -> Floats:
        """A NumPy view of the node's value in the run's buffers."""
        if node not in self._array_forms:
            view, dims = self._layout.view(node), (self.batch, *node.shape.dims)
            strides = (4 * view.h * view.w * view.pitch, 4, 4 * view.w * view.pitch, 4 * view.pitch)
            self._array_forms[node] = _ArrayForm(dims, view.base, 4 * view.offset, strides[: len(dims)])
        form = self._array_forms[node]
        return np.ndarray(form.dims, np.float32, buffers[form.base].data, form.offset, form.strides)

    def run_calls(self, start: int, stop: int, buffers: list[Floats], workspace: Workspace) -> None:
        if start < stop:
            first = ctypes.addressof(self.calls) + start * ctypes.sizeof(KernelCall)
            bases = [address_of(buffer) for buffer in buffers]
            scratch = address_of(workspace.scratch)
            self._kernels.run(first, stop - start, bases, scratch, self.scratch_floats, self.threads)

    def _compute(self, node: Node, inputs: list[Floats]) -> Floats:
        if isinstance(node.op, Composite):
            return node.op.compute(NUMPY, inputs, [source.shape for source in node.inputs])
        if isinstance(node.op, AddWindows):
            return node.op.add_up(inputs[0])
        assert self._run_layer, "the graph calls a layer"
        return self._run_layer(node.layer, inputs)

    def __call__(self, x: Floats, thresh: float = 0) -> list[Floats]:
        """Runs a batch in any memory layout, and returns new, channels-last arrays. `thresh` is for lazy heads."""
        if x.shape != (self.batch, *self.graph.input.shape.dims) or x.dtype != np.float32:
            raise ValueError(f"this program cannot take {x.dtype} values of shape {x.shape}")
        workspace = self.take_workspace()
        try:
            buffers, start = self.buffers_for(x, workspace, thresh), 0
            for stop, node in self._pauses:
                self.run_calls(start, stop, buffers, workspace)
                inputs, target = [self._array(source, buffers) for source in node.inputs], self._array(node, buffers)
                with np.errstate(all="ignore"):
                    target[...] = self._compute(node, inputs).reshape(target.shape)
                start = stop
            self.run_calls(start, len(self.calls), buffers, workspace)
        finally:
            self.idle_workspaces.append(workspace)
        return [self._array(node, buffers) for node in self.graph.outputs]
