"""The time and memory of each layer of a network, or of any modules, forward and backward."""

import copy
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from darknet import backprop
from darknet.backends.cpu.native import active_kernels
from darknet.errors import DarknetError
from darknet.layers.base import Layer
from darknet.network import Network


@dataclass(frozen=True)
class Timing:
    name: str
    parameters: int
    forward_ms: float
    backward_ms: float  # 0 where there is no gradient
    memory: int  # bytes of the output, and of what else the backward pass keeps besides inputs and weights
    output: tuple[int, ...]


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _tensors_in(result: object) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, list | tuple) else ()
    return [tensor for part in parts for tensor in _tensors_in(part)]


def _measure(
    name: str, call: Callable[..., object], inputs: Sequence[Tensor], weights: list[Tensor], repeats: int
) -> tuple[Timing, Tensor]:
    device, times, kept = inputs[0].device, [], dict[int, int]()
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.enable_grad():
        fresh = [x.clone() for x in leaves]  # a module may work in place
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            results = [note(y) for y in _tensors_in(call(*fresh))]
        if not results:
            raise DarknetError(f"{name} gives no tensor, so it cannot be profiled")
        for tensor in (*fresh, *weights):
            kept.pop(tensor.untyped_storage().data_ptr(), None)
        for _ in range(repeats + 1):  # the first warms up
            fresh = [x.clone() for x in leaves]
            start = _clock(device)
            outputs = [y for y in _tensors_in(call(*fresh)) if y.requires_grad]
            forward, gradients = _clock(device) - start, [torch.ones_like(y) for y in outputs]
            wanted, start = [one for one in (*leaves, *weights) if one.requires_grad], _clock(device)
            if outputs:
                torch.autograd.grad(outputs, wanted, gradients, allow_unused=True)
            times.append((forward, (_clock(device) - start) * bool(outputs)))
    forward, backward = (1e3 * statistics.median(own) for own in zip(*times[1:], strict=True))
    return Timing(
        name, sum(p.numel() for p in weights), forward, backward, sum(kept.values()), tuple(results[0].shape)
    ), results[0]


def profile(
    modules: Network | Callable[[Tensor], object] | Iterable[Callable[[Tensor], object]],
    x: Tensor | None = None,
    repeats: int = 5,
) -> list[Timing]:
    """Median times. A network's layers run on their real inputs, as in training; other modules each run on `x`.

    Copies are measured, on the device of `x`, so nothing that is passed in changes.
    """
    if repeats < 1:
        raise DarknetError(f"repeats must be at least 1, not {repeats}")
    if isinstance(modules, Network):
        return _profile_layers(copy.deepcopy(modules).train(), x, repeats)
    if x is None:
        raise DarknetError("modules other than a network need an input to be profiled on")
    rows = []
    for module in [modules] if callable(modules) and not isinstance(modules, nn.ModuleList) else modules:
        own = copy.deepcopy(module).to(x.device) if isinstance(module, nn.Module) else module
        weights: list[Tensor] = list(own.parameters()) if isinstance(own, nn.Module) else []
        rows.append(_measure(getattr(own, "__name__", type(own).__name__), own, [x], weights, repeats)[0])
    return rows


def _profile_layers(net: Network, x: Tensor | None, repeats: int) -> list[Timing]:
    x = torch.rand(2 * net.time_steps, *net.input_shape.dims, device=net._device) if x is None else net._checked(x)
    net.to(x.device)
    rows, kernels = [], active_kernels() if x.is_cpu else None

    def run(layer: Layer, inputs: list[Tensor]) -> Tensor:
        name, weights = f"{layer.index} {layer.kind} {layer.describe()}".strip(), list[Tensor](layer.parameters())
        row, y = _measure(name, lambda *own: backprop.call_layer(layer, own, kernels=kernels), inputs, weights, repeats)
        rows.append(row)
        return y

    backprop.walk(net.layers, x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x, run)
    return rows
