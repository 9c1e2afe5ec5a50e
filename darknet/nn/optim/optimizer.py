"""SGD and Adam with their variants, on gradients that are summed over the batch."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd


@dataclass(frozen=True)
class UpdateArgs:
    """What a layer's `update` hook is told."""

    learning_rate: float
    batch: int  # the rows that the gradients are summed over
    momentum: float = 0.9
    decay: float = 0.0
    adam: bool = False
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-6
    nesterov: bool = False
    decoupled: bool = False  # Adam's decay shrinks the weights directly, as in AdamW
    decays_all: bool = True  # Darknet's Adam also decays biases and scales
    bias_rate: float | None = None  # in place of learning_rate
    keeps_zeros: bool = False  # of kernels


@dataclass(frozen=True)
class Slot:
    """A parameter with its settings and its optimiser state, which the layer owns."""

    parameter: Tensor
    state: dict[str, Tensor]
    rate: float  # a multiplier
    clip: float
    is_bias: bool

    @property
    def is_kernel(self) -> bool:
        """Kernels, matrices and the like, as opposed to biases and scales."""
        return self.parameter.dim() > 1

    def moment(self, name: str) -> Tensor:
        known = self.state.get(name)
        self.state[name] = torch.zeros_like(self.parameter) if known is None else _laid_out(known, self.parameter)
        return self.state[name]


def _laid_out(tensor: Tensor, like: Tensor) -> Tensor:
    """The tensor with the strides, device and type of `like`, as fused optimiser steps need it."""
    alike = (tensor.stride(), tensor.device, tensor.dtype) == (like.stride(), like.device, like.dtype)
    return tensor if alike else torch.empty_like(like).copy_(tensor)


def _sgd(slots: list[Slot], gradients: list[Tensor], rate: float, decay: float, args: UpdateArgs) -> None:
    sgd(
        [slot.parameter for slot in slots],
        gradients,
        [slot.moment("momentum") for slot in slots],
        fused=_fuses(slots),
        weight_decay=decay * args.batch,
        momentum=args.momentum,
        lr=rate / args.batch,
        dampening=0.0,
        nesterov=args.nesterov,
        maximize=False,
    )


def _adam(slots: list[Slot], gradients: list[Tensor], rate: float, decay: float, args: UpdateArgs) -> None:
    for slot in slots:
        slot.state["steps"] = slot.state.get("steps", torch.zeros(())).to(slot.parameter.device)
    adam(
        [slot.parameter for slot in slots],
        gradients,
        [slot.moment("mean") for slot in slots],
        [slot.moment("square") for slot in slots],
        [],
        [slot.state["steps"] for slot in slots],
        fused=_fuses(slots),
        amsgrad=False,
        beta1=args.b1,
        beta2=args.b2,
        lr=rate,
        weight_decay=0.0 if args.decoupled else decay * args.batch,
        eps=args.eps,
        maximize=False,
    )


def _fuses(slots: list[Slot]) -> bool:
    return slots[0].parameter.device.type in ("cpu", "cuda")


@torch.no_grad()
def apply_update(slots: Iterable[Slot], args: UpdateArgs) -> None:
    """Step the parameters, in as few calls as their settings allow, and clear their gradients."""
    groups: dict[tuple[float, float], list[Slot]] = {}
    for slot in slots:
        rate = args.bias_rate if slot.is_bias and args.bias_rate is not None else args.learning_rate
        decays = slot.is_kernel or (args.adam and args.decays_all)
        groups.setdefault((rate * slot.rate, args.decay if decays else 0.0), []).append(slot)
    for (rate, decay), group in groups.items():
        parameters = [slot.parameter for slot in group]
        # A parameter that got no gradient still decays and coasts on its momentum.
        gradients = [torch.zeros_like(p) if p.grad is None else _laid_out(p.grad, p) for p in parameters]
        zeros = [(slot.parameter, slot.parameter == 0) for slot in group if args.keeps_zeros and slot.is_kernel]
        if args.adam and args.decoupled and decay:
            torch._foreach_mul_(parameters, 1 - rate * decay)
        step = _adam if args.adam else _sgd
        step(group, gradients, rate, decay, args)
        for parameter, mask in zeros:
            parameter.masked_fill_(mask, 0)
        for slot in group:
            slot.parameter.grad = None
            if slot.clip and slot.is_kernel:
                slot.parameter.clamp_(-slot.clip, slot.clip)
        torch.autograd.graph.increment_version(parameters)  # fused steps do not count their writes
