"""The backend of a live Network, which follows its weights and its device."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from darknet.backends.cpu import CpuBackend
from darknet.backends.int8 import INT8_IS_SIMULATED, calibrated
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
from darknet.graph.stages import Nms, Resize
from darknet.graph.values import Floats, Indices, Pixels
from darknet.nn.layers.recurrent import Recurrent
from darknet.nn.lowering import lower_network
from darknet.nn.network import Network
from darknet.runtime.library import active_kernels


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


class NetworkBackend:
    """Passes each call on to the backend that suits the network as it is now. Several threads may call it."""

    current: CpuBackend | TorchBackend

    def __init__(
        self, net: Network, half: bool | str = False, int8: Sequence[Floats] | None = None, watches_weights: bool = True
    ) -> None:
        """`int8` has the (c, h, w) pictures to calibrate on, again whenever the weights change."""
        self._net = net
        self._int8 = int8
        self._watches_weights = watches_weights
        self._half = half_name(half) or False
        self._lock = ForkSafeLock()
        self.refresh()

    def refresh(self) -> None:
        """Rebuilds the backend from the network's current weights, type and device."""
        net = self._net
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
        self._watcher = WeightWatcher(net) if self._watches_weights else None

    @property
    def description(self) -> str:
        return self.current.description

    @property
    def can_share_threads(self) -> bool:
        return self.current.can_share_threads and not any(isinstance(layer, Recurrent) for layer in self._net.layers)

    def resize(self, pictures: Sequence[Pixels], op: Resize) -> Array:
        return self.current.resize(pictures, op)

    def to_host(self, batch: Array) -> Floats:
        return batch if isinstance(batch, np.ndarray) else batch.detach().to("cpu", torch.float32).numpy()

    def forward(self, batch: Array) -> Outputs:
        """Runs a batch, which may also be a tensor on any device. If the weights have changed, it refreshes first."""
        refuse_forked_cuda(self.device)
        with self._lock:
            if self._watcher and self._watcher.changed():
                self.refresh()
            backend = self.current
        return backend.forward(self.to_host(batch) if isinstance(backend, CpuBackend) else batch)

    def suppress(self, boxes: Floats, scores: Floats, classes: Indices, thresh: float, op: Nms) -> Indices:
        return self.current.suppress(boxes, scores, classes, thresh, op)
