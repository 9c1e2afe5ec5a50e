"""Replays a function of tensors as one CUDA graph, so that a call costs one launch instead of hundreds."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_WARM_UPS = 2  # plain runs, in which kernels are chosen and loaded; a shape that is seen once is never captured
_CAPTURE_LOCK = threading.Lock()  # a capture starts by waiting for the whole device, which would break another one


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: list[Tensor]


class Replay:
    """Calls a function, and after a few warm-up calls replays it as a CUDA graph.

    The inputs' shapes must be fixed, and the function must keep no state and never wait for the device.
    """

    def __init__(self, function: Callable[..., list[Tensor]]) -> None:
        self._function = function
        self._calls = 0
        self._recording: _Recording | None = None
        self._lock = threading.Lock()  # a replay always uses the same memory
        self._done = torch.cuda.Event()

    def _capture(self, inputs: tuple[Tensor, ...]) -> _Recording:
        with _CAPTURE_LOCK, torch.inference_mode(False), torch.no_grad():
            staged = [x.clone(memory_format=torch.channels_last if x.dim() == 4 else None) for x in inputs]
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # this thread's cuDNN handle must exist before the capture
                self._function(*staged)
            torch.cuda.current_stream().wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                outputs = self._function(*staged)
        return _Recording(graph, staged, outputs)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        with self._lock, torch.cuda.device(inputs[0].device):
            self._calls += 1
            if self._calls <= _WARM_UPS or torch.cuda.is_current_stream_capturing():
                return self._function(*inputs)
            recording = self._recording = self._recording or self._capture(inputs)
            stream = torch.cuda.current_stream()
            self._done.wait(stream)  # the last caller may have been on another stream
            for staged, x in zip(recording.inputs, inputs, strict=True):
                staged.copy_(x)
            recording.graph.replay()
            results = [output.clone() for output in recording.outputs]
            self._done.record(stream)
            return results
