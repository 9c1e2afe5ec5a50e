"""Replays a torch plan as one CUDA graph, so that a call costs one launch instead of hundreds."""

import threading

import torch
from torch import Tensor

from darknet.backends.torch_plan import TorchPlan

_WARM_UPS = 2  # plain runs, in which cuDNN picks its algorithms; a shape that is seen once is never captured
_CAPTURE_LOCK = threading.Lock()  # a capture starts by waiting for the whole device, which would break another one


class CudaPlan:
    """Only for graphs whose calls are replayable: another may keep state, or wait for the device."""

    def __init__(self, plan: TorchPlan) -> None:
        self.graph = plan.graph
        self._plan = plan
        self._calls = 0
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor, list[Tensor]] | None = None
        self._lock = threading.Lock()  # a replay always uses the same memory
        self._done = torch.cuda.Event()

    def _capture(self, x: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, list[Tensor]]:
        with _CAPTURE_LOCK, torch.inference_mode(False), torch.no_grad():
            staged = x.clone()
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # this thread's cuDNN handle must exist before the capture
                self._plan(staged)
            torch.cuda.current_stream().wait_stream(side)
            recording = torch.cuda.CUDAGraph()
            with torch.cuda.graph(recording, stream=side, capture_error_mode="thread_local"):
                outputs = self._plan(staged)
        return recording, staged, outputs

    def __call__(self, x: Tensor) -> list[Tensor]:
        with self._lock, torch.cuda.device(x.device):
            self._calls += 1
            if self._calls <= _WARM_UPS or torch.cuda.is_current_stream_capturing():
                return self._plan(x)
            if self._captured is None:
                self._captured = self._capture(x)
            recording, staged, outputs = self._captured
            self._done.wait()  # the last caller may have been on another stream
            staged.copy_(x)
            recording.replay()
            results = [output.clone() for output in outputs]
            self._done.record()
            return results
