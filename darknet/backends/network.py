"""The backend of a live Network, which follows its weights and its device."""

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from darknet.backends.cpu import CpuBackend
from darknet.backends.protocol import Outputs
from darknet.backends.torch.backend import TorchBackend
from darknet.backends.weight_watcher import WeightWatcher
from darknet.common.devices import half_name
from darknet.graph.arrays import Array
from darknet.graph.stages import Nms, Resize
from darknet.graph.values import Floats, Indices, Pixels
from darknet.nn.layers.recurrent import Recurrent
from darknet.nn.lowering import lower_network
from darknet.nn.network import Network
from darknet.runtime.library import active_kernels


@torch.no_grad()
def _run_layer(net: Network, index: int, inputs: Sequence[Tensor]) -> Tensor:
    """On copies, since a layer may work in place or keep what it is given."""
    return net.layers[index].forward_in_eval_mode(*(x.clone(memory_format=torch.contiguous_format) for x in inputs))


def _run_layer_on_arrays(net: Network, index: int, inputs: Sequence[Floats]) -> Floats:
    return _run_layer(net, index, [torch.from_numpy(x) for x in inputs]).detach().float().numpy()


class NetworkBackend:
    """It passes each call on to the backend that suits the network as it is now. Several threads may call it."""

    current: CpuBackend | TorchBackend

    def __init__(self, net: Network, half: bool | str = False) -> None:
        self._net = net
        self._half = half_name(half) or False
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Take up the network's weights, type and device anew."""
        net = self._net
        tensors = (*net.parameters(), *net.buffers())
        dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
        device, graph_for = net.weights_device, partial(lower_network, net, host_copies={})
        kernels = active_kernels() if device.type == "cpu" and dtype == torch.float32 else None
        if kernels:
            self.current = CpuBackend(graph_for, kernels, partial(_run_layer_on_arrays, net), bool(self._half))
        else:
            self.current = TorchBackend(graph_for, device, self._half, dtype, partial(_run_layer, net))
        self.device = device
        self._watcher = WeightWatcher(net)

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
        """It takes a tensor on any device too."""
        with self._lock:
            if self._watcher.changed():
                self.refresh()
            backend = self.current
        return backend.forward(self.to_host(batch) if isinstance(backend, CpuBackend) else batch)

    def suppress(self, boxes: Floats, scores: Floats, classes: Indices, thresh: float, op: Nms) -> Indices:
        return self.current.suppress(boxes, scores, classes, thresh, op)
