"""The fast inference path."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from darknet.backends.cuda.choice import program_type
from darknet.backends.cuda.replay import Replay
from darknet.backends.weight_watcher import WeightWatcher
from darknet.common.errors import DarknetError
from darknet.common.shape import Shape
from darknet.graph.ir import Call
from darknet.graph.passes import optimise
from darknet.nn.network import Network
from darknet.nn.train_step import size_of
from darknet.runtime.library import Kernels, active_kernels
from darknet.runtime.program import Program

_PLANS_KEPT = 8
_HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}

Plan = Callable[[Tensor], list[Tensor]]


class Engine:
    """Runs a network as `net.eval()` would, on the C kernels (CPU) or as a replayed graph (CUDA).

    It follows the network: new weights or another device take effect at the next call. Several threads may call it.
    `half` is "fp16" (or True) or "bf16", for CUDA; inputs and results stay float32.
    """

    def __init__(self, net: Network, *, half: bool | str = False) -> None:
        if not isinstance(net, Network):
            raise DarknetError(f"an Engine takes a network from parse_network_cfg, not {type(net).__name__}")
        self.net = net
        self._half = "fp16" if half is True else (half or None)
        if self._half and self._half not in _HALVES:
            raise DarknetError(f"half must be {' or '.join(_HALVES)}, not {half}")
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Take up the weights anew. This is needed only after a write through `.data` that the Engine cannot see."""
        like = next((tensor for tensor in self.net._tensors() if tensor.is_floating_point()), None)
        self.device = self.net._device
        self._dtype = torch.float32 if like is None else like.dtype
        if self._half and self.device.type == "cpu":
            raise DarknetError("half precision needs a CUDA device; on the CPU float32 is faster")
        native = self.device.type == "cpu" and self._dtype == torch.float32
        self._kernels: Kernels | None = active_kernels() if native else None
        self._working_dtype = _HALVES[self._half] if self._half else self._dtype
        self._plan_type = program_type(self.device, self._working_dtype)
        self._plans: dict[tuple[torch.Size, int], Plan] = {}
        self._prepared: dict[Any, Any] = {}  # packed or folded weights
        self._watch = WeightWatcher(self.net)

    @property
    def backend(self) -> str:
        """What runs the network, in words."""
        if self._kernels:
            return f"C kernels ({self._kernels.name}), {torch.get_num_threads()} threads"
        return f"{self._plan_type.name} on {self.device}" + (f", {self._half}" if self._half else "")

    def _build(self, dims: torch.Size, threads: int) -> Plan:
        graph = optimise(self.net._lower(Shape(*dims[1:])))
        if self._kernels:
            return Program(graph, dims[0], threads, self._kernels, self._prepared)
        plan = self._plan_type(graph, self._working_dtype, self._prepared)
        capturable = self.device.type == "cuda" and all(n.op.replayable for n in graph.nodes if isinstance(n.op, Call))
        return Replay(plan) if capturable else plan

    def _plan(self, dims: torch.Size) -> Plan:
        key = dims, torch.get_num_threads()
        with self._lock:
            if self._watch.changed():
                self.refresh()
            plan = self._plans.pop(key) if key in self._plans else self._build(*key)
            self._plans[key] = plan  # the latest used comes last
            if len(self._plans) > _PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
            return plan

    def _run(self, x: Tensor) -> list[Tensor]:
        plan = self._plan(x.shape)
        return plan(x.to(self.device, self._dtype))

    @torch.no_grad()
    def heads(self, x: Tensor) -> list[Tensor]:
        """The inputs of the detection layers, in order, each (batch, c, h, w)."""
        if not self.net._head_indices:
            return []
        return [y if y.dim() == 4 else y[:, :, None, None] for y in self._run(self.net._checked(x))]

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        x = self.net._checked(x)
        outputs = self._run(x)
        heads = self.net._heads
        if not heads:
            return self.net._result(outputs[0])
        return self.net._decode([head.forward(y) for head, y in zip(heads, outputs, strict=True)], size_of(x))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.net, self._half)


def _restore(net: Network, half: str | None) -> Engine:
    return Engine(net, half=half or False)
