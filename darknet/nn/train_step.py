"""One update from one batch: its mini-batches, mixed precision, gradient clipping, and the way back from a failure."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from darknet.common.shape import input_size
from darknet.formats.net_options import NetOptions
from darknet.nn import backprop
from darknet.nn.backprop import Accelerator
from darknet.nn.half_precision import forward_under_autocast, half_type
from darknet.nn.heads.base import Head
from darknet.nn.heads.task_branch import TaskBranch
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.base import Layer
from darknet.nn.layers.loss_layer import Target
from darknet.nn.optim.lr_schedule import update_args
from darknet.nn.optim.optimizer import UpdateArgs

_FIRST_SCALE, _STEPS_TO_DOUBLE = 1024.0, 1000  # of the deltas in fp16, whose small values would round to zero


class Trained(Protocol):
    """What a stepper reads of a `Network`."""

    layers: Sequence[Layer]
    options: NetOptions
    accelerator: Accelerator
    seen: int  # rows before this batch
    time_steps: int  # rows of a sequence


class Stepper:
    """Makes a network's updates, and holds the state between them, apart from the optimiser's moments.

    This class works in one process. `ParallelStepper` overrides its last four methods for several.
    """

    processes, rank = 1, 0

    def __init__(self, options: NetOptions) -> None:
        self.parts = options.subdivisions * options.accumulated  # of the rows that this process gets
        self._accumulated, self._batch = options.accumulated, options.update_batch // options.accumulated
        self.loss_scale, self.clean_steps = _FIRST_SCALE, 0
        self.most_rows = 0  # of a mini-batch, once memory has been short
        self.rate = 0.0  # of the last update
        self.loss_parts: dict[str, Tensor] = {}  # of the last update, in proportion to each other

    def state_dict(self) -> dict[str, float]:
        return {
            "loss_scale": self.loss_scale,
            "clean_steps": self.clean_steps,
            "rate": self.rate,
            "most_rows": self.most_rows,
        }

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.loss_scale, self.clean_steps = state["loss_scale"], int(state["clean_steps"])
        self.rate, self.most_rows = state["rate"], int(state["most_rows"])

    @torch.enable_grad()
    def __call__(self, network: Trained, x: Tensor, truth: Tensor, by_layer: bool) -> float:
        """Makes one update, and returns the mean loss. An error, or a loss of NaN or infinity, changes nothing."""
        layers, net, seen = list(network.layers), network.options, network.seen
        modules = list(nn.ModuleList(layers).modules())
        parameters = list(dict.fromkeys(p for m in modules for p in m._parameters.values() if p is not None))
        norms = [m for m in modules if isinstance(m, Affine) and m.measures_batch]
        statistics = [tensor for norm in norms for tensor in (norm.rolling_mean, norm.rolling_variance)]
        before = [tensor.clone() for tensor in statistics]
        counts = [norm.batches for norm in norms]
        rows = len(x) * self.processes
        iteration = (seen + rows) // (net.update_batch * network.time_steps)
        like = parameters[0] if parameters else x  # gives the device and the type
        half = half_type(net.amp, like.device)
        scale = self.loss_scale if half == torch.float16 else 1.0
        target = Target(truth, input_size(x.shape), seen, scale)
        loss = math.nan
        try:
            cost = self._accumulate(network, x, target, like, half, by_layer)
            loss, args = self._agree(cost / rows, update_args(net, iteration, rows))
            if math.isfinite(loss):
                self.rate = args.learning_rate
                self._merge_statistics(norms, before, counts)
                if self._unscale_and_clip(parameters, net.clip_norm * args.batch, scale, half):
                    backprop.step(layers, net, args, max(iteration, 1), by_layer)
            return loss
        finally:
            for parameter in parameters:
                parameter.grad = None
            if statistics and not math.isfinite(loss):
                torch._foreach_copy_(statistics, before)

    def loss(self, network: Trained, x: Tensor, truth: Tensor) -> Tensor:
        """The mean loss of a call, with the gradient that its update would take. Nothing is updated."""
        layers, net, seen, steps = list(network.layers), network.options, network.seen, network.time_steps
        wants_gradient = torch.is_grad_enabled()
        like = next(nn.ModuleList(layers).parameters(), x)
        iteration = seen // (net.update_batch * steps)
        live = [passes and wants_gradient for passes in backprop.passes_gradient(layers, net, iteration)]
        rows, total = self._mini_batch_rows(len(x), steps), like.new_zeros(())
        with torch.inference_mode(False), torch.set_grad_enabled(wants_gradient):  # some losses use autograd inside
            whole = Target(truth.clone(), input_size(x.shape), seen)
            for part, target, _ in self._mini_batches(x, whole, rows, like):
                with network.accelerator.mini_batch(
                    layers, like, (rows, x.shape[1:]), net.amp == "bf16"
                ) as fast_forward:
                    cost, zero = backprop.differentiable_cost(layers, part, target, live, fast_forward)
                total = total + cost / len(x) + zero / (1 if net.sum_gradients else len(x))
        return total

    def _mini_batch_rows(self, rows: int, steps: int) -> int:
        """The rows of each mini-batch, for a call with `rows` in all.

        `nominal_batch` joins several batches into an update; only as many of them count as these rows fill.
        """
        sequences = max(rows // steps, 1)
        batches = min(math.ceil(sequences * self.processes / self._batch), self._accumulated)
        return math.ceil(sequences / math.ceil(self.parts * batches / self._accumulated)) * steps

    def _mini_batches(self, x: Tensor, whole: Target, rows: int, like: Tensor) -> Iterator[tuple[Tensor, Target, bool]]:
        """Yields each mini-batch on the weights' device, with its target and whether it is the last."""
        for start in range(0, len(x), rows):
            part, truth = (one[start : start + rows].to(like, non_blocking=like.is_cuda) for one in (x, whole.truth))
            seen = whole.seen + self.rank * len(x) + start + len(part)
            yield part, Target(truth, whole.size, seen, whole.scale), start + rows >= len(x)

    def _accumulate(
        self, network: Trained, x: Tensor, whole: Target, like: Tensor, half: torch.dtype | None, by_layer: bool
    ) -> Tensor:
        """Runs every mini-batch forward and backward, summing the gradients. Returns the summed cost."""
        layers, net, steps = list(network.layers), network.options, network.time_steps
        live = backprop.passes_gradient(layers, net, network.seen // (net.update_batch * steps))
        cost, rows = like.new_zeros(()), self._mini_batch_rows(len(x), steps)
        parts = self.loss_parts = dict[str, Tensor]()
        for part, target, is_last in self._mini_batches(x, whole, rows, like):
            with (
                self._summing(is_last),
                network.accelerator.mini_batch(layers, like, (rows, x.shape[1:]), net.amp == "bf16") as accelerated,
            ):
                fast_forward = forward_under_autocast if half else accelerated
                with torch.autocast(like.device.type, half) if half else nullcontext():
                    outputs, own = self._forward(layers, part, target, live, fast_forward, by_layer)
                if by_layer:
                    backprop.backward_by_layer(layers, live, outputs)
                else:
                    backprop.backward_fused(outputs)
            cost = cost + own
            for head in (layer for layer in layers if isinstance(layer, Head | TaskBranch)):
                for name, value in zip(head.loss_part_names, head.loss_parts, strict=False):
                    parts[name] = value + parts.get(name, 0)
        return cost

    def _unscale_and_clip(
        self, parameters: Sequence[Tensor], limit: float, scale: float, half: torch.dtype | None
    ) -> bool:
        """Undo the loss scale, and clip. False if fp16 overflowed, so that this update must be left out."""
        gradients = [p.grad for p in parameters if p.grad is not None]
        if not gradients or not (limit or half == torch.float16):
            return True
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))) / scale
        if half == torch.float16:
            if not norm.isfinite():
                self.loss_scale, self.clean_steps = scale / 2, 0
                return False
            self.clean_steps += 1
            if self.clean_steps % _STEPS_TO_DOUBLE == 0:
                self.loss_scale *= 2
        factor = (limit / (norm + 1e-6)).clamp_max(1) if limit else torch.ones_like(norm)
        torch._foreach_mul_(gradients, factor / scale)
        return True

    def _forward(self, *arguments: Any) -> tuple[dict[int, Tensor], Tensor]:
        """One mini-batch's forward pass."""
        return backprop.forward_with_losses(*arguments)

    def _summing(self, last: bool) -> AbstractContextManager[object]:
        """A context around each mini-batch's passes. Several processes use it to sync gradients only on the last."""
        return nullcontext()

    def _agree(self, loss: Tensor, args: UpdateArgs) -> tuple[float, UpdateArgs]:
        """The whole batch's loss from this process's part, and the update that all will make."""
        return float(loss), args

    def _merge_statistics(self, norms: list[Affine], before: list[Tensor], counts: list[int]) -> None:
        """Merges batch norm's rolling statistics across processes, so here it does nothing.

        `before` and `counts` are the statistics and the counts of batches from before this update.
        """
