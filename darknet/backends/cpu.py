"""The backend on the C kernels. No torch."""

import math
import time
from collections.abc import Sequence
from functools import partial
from timeit import timeit

import numpy as np

from darknet.backends import host
from darknet.backends.protocol import GraphFor, Outputs, ProgramCache
from darknet.common.shape import Shape, input_size
from darknet.graph.decoding import Decode
from darknet.graph.model_graph import split_off_decoders
from darknet.graph.stages import Resize
from darknet.graph.values import Floats, Pixels
from darknet.runtime.convolution import PackedWeights
from darknet.runtime.inputs import is_channels_last
from darknet.runtime.lazy_heads import Candidates, listed_cells, with_lazy_heads
from darknet.runtime.library import Kernels
from darknet.runtime.program import Program, RunLayer, Workspace
from darknet.runtime.threads import thread_count


class CpuBackend:
    can_share_threads = True

    def __init__(
        self,
        graph_for: GraphFor,
        kernels: Kernels,
        run_layer: RunLayer | None = None,
        half: bool = False,
        int8: bool = False,
    ) -> None:
        """`int8` says that the graphs are quantised. What they leave wider then runs in half precision."""
        self.programs = ProgramCache[tuple[Program, list[Decode]]]()
        self._graph_for = graph_for
        self._kernels = kernels
        self._run_layer = run_layer
        self._half = half or int8
        self._int8 = int8
        self._packed: PackedWeights = {}
        self._workspaces: list[Workspace] = []
        self.seconds_running = 0.0
        self._latest_call: tuple[tuple[int, ...], float | None] | None = None

    @property
    def description(self) -> str:
        return f"C kernels ({self._kernels.name}), {thread_count()} threads, {self._arithmetic()}"

    def _arithmetic(self) -> str:
        kernels = self._kernels
        if self._int8:
            return "int8 by AMX" if kernels.has_amx else kernels.int8_arithmetic or "int8 simulated in float32"
        return kernels.half_arithmetic if self._half else "float32"

    def program_for(
        self, dims: tuple[int, ...], channels_last: bool = False, is_lazy: bool = False
    ) -> tuple[Program, list[Decode]]:
        """The cached program for a batch of these dimensions, which stops before the decoders, and the decoders."""
        threads = thread_count()

        def compile_program() -> tuple[Program, list[Decode]]:
            graph, decoders = split_off_decoders(self._graph_for(Shape(*dims[1:])))
            graph = with_lazy_heads(graph, decoders) if is_lazy else graph
            options = self._run_layer, self._half, channels_last, self._workspaces
            return Program(graph, dims[0], threads, self._kernels, self._packed, *options), decoders

        return self.programs.get((dims, threads, channels_last, is_lazy), math.prod(dims), compile_program)

    def resize(self, pictures: Sequence[Pixels], op: Resize) -> Floats:
        return host.resize(pictures, op, self._kernels)

    def speed_up_of_half(self) -> float:
        """Times a batch like the latest in float32 and in half precision. Gives 1 where that cannot gain much."""
        if self._half or self._latest_call is None or not (self._kernels.has_vnni or self._kernels.has_amx):
            return 1
        half = CpuBackend(self._graph_for, self._kernels, self._run_layer, half=True)
        dims, thresh = self._latest_call
        calls = [partial(backend.forward, np.full(dims, 0.5, np.float32), thresh) for backend in (self, half)]
        wide, narrow = np.min([[timeit(call, number=1) for call in calls] for _ in range(4)], 0)
        return float(wide / narrow)

    def forward(self, batch: Floats, thresh: float | None = None) -> Outputs:
        start, self._latest_call = time.perf_counter(), (batch.shape, thresh)
        outputs = self._run(batch, thresh)
        self.seconds_running += time.perf_counter() - start
        return outputs

    def _run(self, batch: Floats, thresh: float | None) -> Outputs:
        program, decoders = self.program_for(batch.shape, is_channels_last(batch), is_lazy=thresh is not None)
        if thresh is None:
            return Outputs(program(batch), decoders, input_size(batch.shape))
        results = program(batch, thresh)
        maps, lists = results[: len(decoders)], iter(results[len(decoders) :])
        heads = {node.op.head for node in program.graph.outputs if isinstance(node.op, Candidates)}
        cells = [listed_cells(next(lists)) if head in heads else None for head in range(len(decoders))]
        return Outputs(maps, decoders, input_size(batch.shape), cells)
