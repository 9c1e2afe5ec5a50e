"""Replays a function of tensors as one CUDA graph, so that a call costs one launch instead of hundreds."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from darknet.backends.protocol import WARM_UP_CALLS
from darknet.common.errors import warn

# Held by a capture, and by whatever might wait for the whole device, which would break a capture in another thread.
_CAPTURE_LOCK = threading.Lock()


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """An old graph that is collected during a capture breaks it."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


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
        staged = [x.clone(memory_format=torch.channels_last if x.dim() == 4 else None) for x in inputs]
        own, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(own)
        with torch.cuda.stream(side):  # restores the stream, which torch.cuda.graph does not after a failure
            self._function(*staged)  # this thread's cuDNN handle must exist before the capture
            own.wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            with _no_garbage_collection(), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                outputs = self._function(*staged)
        return _Recording(graph, staged, outputs)

    def _try_to_capture(self, inputs: tuple[Tensor, ...]) -> None:
        try:
            with _CAPTURE_LOCK, torch.inference_mode(False), torch.no_grad():
                self._recording = self._capture(inputs)
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            warn(f"no CUDA graph could be captured ({cause}), so the network runs more slowly, with the same results")

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        with self._lock, torch.cuda.device(inputs[0].device):
            if torch.cuda.is_current_stream_capturing():
                return self._function(*inputs)
            self._calls += 1
            if self._calls == WARM_UP_CALLS:
                self._try_to_capture(inputs)
            if (recording := self._recording) is None:
                with _CAPTURE_LOCK:
                    return self._function(*inputs)
            stream = torch.cuda.current_stream()
            self._done.wait(stream)  # the last caller may have been on another stream
            for staged, x in zip(recording.inputs, inputs, strict=True):
                staged.copy_(x)
            recording.graph.replay()
            results = [output.clone() for output in recording.outputs]
            self._done.record(stream)
            return results
