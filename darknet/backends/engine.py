"""The fast inference path of a live Network, which follows its weights and its device."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet.backends import host
from darknet.backends.cpu import CpuBackend
from darknet.backends.int8 import INT8_IS_SIMULATED, CalibrationPictures, calibrated
from darknet.backends.protocol import GraphFor, Outputs
from darknet.backends.torch.backend import TorchBackend
from darknet.backends.torch.devices import refuse_forked_cuda
from darknet.backends.weight_watcher import WeightWatcher
from darknet.common.devices import half_name, require_int8_options
from darknet.common.errors import DarknetError, warn
from darknet.common.locks import ForkSafeLock
from darknet.common.shape import Shape
from darknet.graph.arrays import Array
from darknet.graph.ir import Graph
from darknet.graph.mixed_precision import has_int8
from darknet.graph.model_graph import graph_for_shape
from darknet.graph.stages import Resize
from darknet.graph.task_decoding import rows_of_all
from darknet.graph.values import Floats, Pixels
from darknet.nn.layers.recurrent import Recurrent
from darknet.nn.lowering import lower_network
from darknet.nn.network import Network
from darknet.nn.ops.arrays import TORCH
from darknet.runtime.library import active_kernels

Calibration = Tensor | CalibrationPictures | None


@torch.no_grad()
def _run_layer(net: Network, index: int, inputs: Sequence[Tensor]) -> Tensor:
    """Runs one layer in eval mode, on copies of the inputs: it may work in place, or keep what it is given."""
    return net.layers[index].forward_in_eval_mode(*(x.clone(memory_format=torch.contiguous_format) for x in inputs))


def _run_layer_on_arrays(net: Network, index: int, inputs: Sequence[Floats]) -> Floats:
    return _run_layer(net, index, [torch.from_numpy(x) for x in inputs]).detach().float().numpy()


def calibrated_network(net: Network, pictures: Sequence[Floats], for_onnx: bool = False) -> Graph:
    """The network's INT8 graph, for inputs of the pictures' shape."""
    if any(isinstance(layer, Recurrent) for layer in net.layers):
        raise DarknetError("a recurrent network cannot be calibrated on single pictures; leave int8 out", net.path)
    if any(parameter.dtype != torch.float32 for parameter in net.parameters()):
        raise DarknetError("int8 starts from a float32 network; call net.float() first", net.path)
    return calibrated(
        lower_network(net, Shape(*pictures[0].shape)), pictures, partial(_run_layer_on_arrays, net), for_onnx
    )


class Engine:
    """Runs a network as `net.eval()` would, on the C kernels (CPU) or as a replayed graph (CUDA).

        rows = darknet.Engine(net)(x)

    It follows the network: any write to its weights, or another device, takes effect at the next call. That costs a
    pass over the weights each time. With `frozen`, it takes a copy of them as they are, and never looks again.

    `half` asks for 16-bit arithmetic: on a CPU integers or bfloat16, and on CUDA "fp16" (or True) or "bf16".
    `int8` is a (n, c, h, w) batch of typical inputs, on which 8-bit arithmetic for the CPU is calibrated.
    Inputs and results stay float32. Several threads may call it.
    """

    current: CpuBackend | TorchBackend  # the backend that suits the network as it is now

    def __init__(
        self, net: Network, *, half: bool | str = False, int8: Calibration = None, frozen: bool = False
    ) -> None:
        if not isinstance(net, Network):
            raise DarknetError(f"an Engine takes a network from parse_network_cfg, not {type(net).__name__}")
        self._start(copy.deepcopy(net) if frozen else net, half, int8, frozen)

    @classmethod
    def owning(cls, net: Network, *, half: bool | str = False, int8: Calibration = None) -> "Engine":
        """A frozen Engine on a network that no one else holds, and that therefore need not be copied."""
        engine = cls.__new__(cls)
        engine._start(net, half, int8, frozen=True)  # noqa: SLF001
        return engine

    def _start(self, net: Network, half: bool | str, int8: Calibration, frozen: bool) -> None:
        if not (int8 is None or isinstance(int8, CalibrationPictures)):
            self._int8: Sequence[Floats] | None = list(
                net.as_batch(int8).detach().to("cpu", torch.float32, copy=True).numpy()
            )
        else:
            self._int8 = int8
        self.net, self._half, self._frozen = net, half_name(half) or False, frozen
        self._lock = ForkSafeLock()
        self.refresh()

    def __repr__(self) -> str:
        return f"<Engine of {self.net.path}, on {self.backend}>"

    def refresh(self) -> None:
        """Compiles the network anew, which it otherwise does by itself when the weights have changed."""
        net = self.net
        tensors = (*net.parameters(), *net.buffers())
        dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
        device = net.weights_device
        graph_for: GraphFor = partial(lower_network, net, host_copies={})
        kernels = active_kernels() if device.type == "cpu" and dtype == torch.float32 else None
        is_int8 = False
        if self._int8 is not None:
            require_int8_options(self._half, device)
            network = calibrated_network(net, self._int8)
            graph_for, is_int8 = partial(graph_for_shape, network, net.path), has_int8(network)
        if kernels:
            self.current = CpuBackend(graph_for, kernels, partial(_run_layer_on_arrays, net), bool(self._half), is_int8)
        else:
            if is_int8:
                warn(INT8_IS_SIMULATED)
            self.current = TorchBackend(graph_for, device, self._half, dtype, partial(_run_layer, net))
        self.device = device
        self._watcher = WeightWatcher(net) if not self._frozen else None

    @property
    def backend(self) -> str:
        """What runs the network, in words."""
        return self.current.description

    description = backend

    @property
    def can_share_threads(self) -> bool:
        """Whether two pictures may run side by side."""
        return self.current.can_share_threads and not any(isinstance(layer, Recurrent) for layer in self.net.layers)

    def resize(self, pictures: Sequence[Pixels], op: Resize) -> Array:
        """Resizes pictures into a batch that `forward` takes."""
        return self.current.resize(pictures, op)

    def forward(self, batch: Array, thresh: float | None = None) -> Outputs:
        """Runs a batch, which may also be a tensor on any device. If the weights have changed, it refreshes first."""
        refuse_forked_cuda(self.device)
        with self._lock:
            if self._watcher and self._watcher.changed():
                self.refresh()
            backend = self.current
        return backend.forward(host.as_array(batch) if isinstance(backend, CpuBackend) else batch, thresh)

    def heads(self, x: Tensor) -> list[Tensor]:
        """The inputs of the detection layers, in order, each (batch, c, h, w)."""
        if not self.net.head_layers:
            return []
        maps = map(torch.as_tensor, self.forward(self.net.as_batch(x)).maps)
        return [y if y.dim() == 4 else y[:, :, None, None] for y in maps]

    def __call__(self, x: Tensor) -> Tensor:
        outputs = self.forward(self.net.as_batch(x))
        maps = [torch.as_tensor(y) for y in outputs.maps]
        if not outputs.decoders:
            return self.net.as_result(maps[0])
        return rows_of_all(TORCH, outputs.decoders, maps, outputs.input_size)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.net, self._half, self._int8, self._frozen)


def _restore(net: Network, half: bool | str, int8: CalibrationPictures | list[Floats] | None, frozen: bool) -> Engine:
    make_engine = Engine.owning if frozen else Engine
    return make_engine(net, half=half, int8=torch.from_numpy(np.stack(int8)) if isinstance(int8, list) else int8)
