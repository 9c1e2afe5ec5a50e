"""The time and memory of each layer of a network, or of any modules, forward and backward."""

import copy
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from darknet.common.errors import DarknetError
from darknet.nn import backprop
from darknet.nn.layers.base import Layer
from darknet.nn.network import Network

_Call = Callable[..., object]


@dataclass(frozen=True)
class Timing:
    name: str
    parameters: int
    forward_ms: float
    backward_ms: float  # 0 where there is no gradient
    memory: int  # bytes of the output, and of what else the backward pass keeps besides inputs and weights
    output: tuple[int, ...]


def _clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def _tensors_in(result: object) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in _tensors_in(part)]
    return []


def _fresh(leaves: list[Tensor]) -> list[Tensor]:
    return [x.clone() for x in leaves]  # a module may work in place


def _run_for_memory(call: _Call, leaves: list[Tensor], weights: list[Tensor]) -> tuple[list[Tensor], int]:
    """The outputs, and `Timing.memory`."""
    sizes: dict[int, int] = {}  # by address, so that views count once

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    inputs = _fresh(leaves)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        outputs = [note(y) for y in _tensors_in(call(*inputs))]
    for tensor in (*inputs, *weights):
        sizes.pop(tensor.untyped_storage().data_ptr(), None)
    return outputs, sum(sizes.values())


def _run_for_time(call: _Call, leaves: list[Tensor], weights: list[Tensor]) -> tuple[float, float]:
    """The seconds forward and backward."""
    device, inputs = leaves[0].device, _fresh(leaves)
    start = _clock(device)
    outputs = [y for y in _tensors_in(call(*inputs)) if y.requires_grad]
    forward = _clock(device) - start
    if not outputs:
        return forward, 0.0
    gradients = [torch.ones_like(y) for y in outputs]
    wanted = [tensor for tensor in (*leaves, *weights) if tensor.requires_grad]
    start = _clock(device)
    torch.autograd.grad(outputs, wanted, gradients, allow_unused=True)
    return forward, _clock(device) - start


@torch.enable_grad()
def _measure(
    name: str, call: _Call, inputs: Sequence[Tensor], weights: list[Tensor], repeats: int
) -> tuple[Timing, Tensor]:
    """Also returns the first output."""
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs, memory = _run_for_memory(call, leaves, weights)
    if not outputs:
        raise DarknetError(f"{name} gives no tensor, so it cannot be profiled")
    _run_for_time(call, leaves, weights)  # warms up
    times = [_run_for_time(call, leaves, weights) for _ in range(repeats)]
    forward_ms, backward_ms = (1e3 * statistics.median(own) for own in zip(*times, strict=True))
    parameters = sum(p.numel() for p in weights)
    return Timing(name, parameters, forward_ms, backward_ms, memory, tuple(outputs[0].shape)), outputs[0]


def profile(
    modules: Network | Callable[[Tensor], object] | Iterable[Callable[[Tensor], object]],
    x: Tensor | None = None,
    repeats: int = 5,
) -> list[Timing]:
    """Median times. A network's layers run on their real inputs, as in training; other modules each run on `x`.

        slowest = max(darknet.profile(net), key=lambda row: row.forward_ms)

    Copies are measured, on the device of `x`, so nothing that is passed in changes.
    Each time is the median of `repeats` runs.
    """
    if repeats < 1:
        raise DarknetError(f"repeats must be at least 1, not {repeats}")
    if isinstance(modules, Network):
        return _profile_layers(copy.deepcopy(modules).train(), x, repeats)
    if x is None:
        raise DarknetError("modules other than a network need an input to be profiled on")
    if callable(modules) and not isinstance(modules, nn.ModuleList):
        return [_profile_module(modules, x, repeats)]
    return [_profile_module(module, x, repeats) for module in modules]


def _profile_module(module: _Call, x: Tensor, repeats: int) -> Timing:
    weights: list[Tensor] = []
    if isinstance(module, nn.Module):
        module = copy.deepcopy(module).to(x.device)
        weights += module.parameters()
    name = getattr(module, "__name__", type(module).__name__)
    return _measure(name, module, [x], weights, repeats)[0]


def _profile_layers(net: Network, x: Tensor | None, repeats: int) -> list[Timing]:
    if x is None:
        x = torch.rand(2 * net.time_steps, *net.input_shape.dims, device=net.weights_device)
    else:
        x = net.as_batch(x)
    net.to(x.device)
    rows = []

    def run(layer: Layer, inputs: list[Tensor]) -> Tensor:
        name = f"{layer.index} {layer.kind} {layer.describe()}".strip()
        weights: list[Tensor] = list(layer.parameters())
        row, y = _measure(name, lambda *own: backprop.call_layer(layer, own, False, fast), inputs, weights, repeats)
        rows.append(row)
        return y

    with net.accelerator.mini_batch((), x, x.shape) as fast:  # each layer is timed alone, so none shares a map
        backprop.walk(net.layers, x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x, run)
    return rows
